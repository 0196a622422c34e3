"""What a sweep measured, and the policy that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from slatewise.catalog import OpenCatalog
from slatewise.engine.policy import Policy
from slatewise.offline.tuning.examples import Example
from slatewise.offline.tuning.intervals import Estimate, estimate
from slatewise.offline.tuning.plan import CHOOSING, HELD_OUT, Plan
from slatewise.offline.tuning.tally import LABEL_MEASURES, MEASURES, Tally

AIMS = (0.8, 0.93)
"""The shares of the budget that a second pass aims to spend."""
ROUNDING = 1e-6
"""Differences below this come from the order of float32 sums."""


class Part(NamedTuple):
    """One policy on one part of the log. A measure that does not apply is absent."""

    measures: Mapping[str, Estimate]
    items_shown: int
    coverage: float

    @property
    def cost(self) -> float:
        """The relevance that it gives up against top-k."""
        return 0 - self.measures["relevance_retained"].change

    @property
    def rise(self) -> float:
        """The diversity that it adds to top-k's."""
        return self.measures["diversity"].change

    @property
    def beats_top_k(self) -> bool:
        return self.measures["diversity"].low > ROUNDING


class Trial(NamedTuple):
    """One policy on both parts."""

    policy: Policy
    choosing: Part
    held_out: Part
    notes: Sequence[str]


class LogFacts(NamedTuple):
    """What was swept."""

    name: str
    generated: bool
    rows: int
    choosing_requests: int
    held_out_requests: int
    items: int
    """What held-out coverage is a share of: the catalog's items, or else the distinct candidates."""
    items_from_catalog: bool


@dataclass(frozen=True)
class Findings:
    """All that the outputs say."""

    plan: Plan
    budget: float
    log: LogFacts
    top_k: Trial
    trials: Sequence[Trial]
    log_notes: Sequence[str] = ()
    examples: Sequence[Example] = ()

    def best(self, strategy: str | None = None) -> Trial | None:
        """The most diverse policy within the budget, by the choosing part alone."""
        allowed = [
            trial
            for trial in self.trials
            if strategy in (None, trial.policy.strategy) and trial.choosing.cost <= self.budget
        ]
        return max(allowed, key=lambda trial: (trial.choosing.rise, -trial.choosing.cost), default=None)

    @cached_property
    def recommended(self) -> Trial | None:
        """The best policy, if it is clearly more diverse than top-k on both parts."""
        best = self.best()
        return best if best and best.choosing.beats_top_k and best.held_out.beats_top_k else None

    @property
    def notes(self) -> list[str]:
        """Those on the log, and those on the slates of the policy to serve."""
        return [*self.log_notes, *(self.recommended or self.top_k).notes]

    @property
    def strategies(self) -> list[str]:
        return list(dict.fromkeys(trial.policy.strategy for trial in self.trials))

    def with_trials(self, more: Sequence[Trial]) -> Self:
        """With more trials, each in its place by strategy and falling λ."""
        order = self.strategies
        trials = sorted(
            [*self.trials, *more],
            key=lambda trial: (order.index(trial.policy.strategy), -trial.policy.relevance_weight),
        )
        return replace(self, trials=trials)

    def line(self, strategy: str) -> list[Trial]:
        """Top-k, and then a strategy's trials by falling λ."""
        return [self.top_k, *(trial for trial in self.trials if trial.policy.strategy == strategy)]


def near_budget(findings: Findings) -> list[Policy]:
    """Policies in the gap where each strategy crosses the budget, judged by the choosing part alone.

    Cost grows about as the square of 1 - λ, so λ is interpolated on its square root.
    """
    policies: list[Policy] = []
    for strategy in findings.strategies:
        for within, beyond in pairwise(findings.line(strategy)):
            if within.choosing.cost <= findings.budget < beyond.choosing.cost:
                roots = [sqrt(max(trial.choosing.cost, 0)) for trial in (within, beyond)]
                ends = [trial.policy.relevance_weight for trial in (within, beyond)]
                aimed = np.interp([sqrt(share * findings.budget) for share in AIMS], roots, ends)
                weights = {round(1 - float(f"{1 - weight:.2g}"), 9) for weight in aimed} - set(ends)
                policies += [
                    beyond.policy.override({"relevance_weight": weight}) for weight in sorted(weights)
                ]
    return policies


def trials_of(plan: Plan, tally: Tally, catalog: OpenCatalog | None) -> list[Trial]:
    """Every policy's figures, top-k's first. Coverage is of the `catalog`, if that knows its size."""
    catalog_items = catalog.info().items if catalog else None
    liked = tally.sums[:, 0, MEASURES.index("ndcg"), 0].any()
    measures = [name for name in MEASURES if liked or name not in LABEL_MEASURES]

    def parts(part: int) -> list[Part]:
        candidates, shown = tally.coverage[part].counts(
            len(plan.policies), catalog if catalog_items else None
        )
        return [
            Part(
                {name: found for name in measures if (found := estimate(sums[MEASURES.index(name)]))},
                count,
                count / (catalog_items or candidates),
            )
            for sums, count in zip(tally.sums[part], shown, strict=True)
        ]

    return list(map(Trial, plan.policies, parts(CHOOSING), parts(HELD_OUT), map(tuple, tally.notes)))
