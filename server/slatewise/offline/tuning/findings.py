"""What a sweep measured, and the policy that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slatewise.engine.policy import Policy
from slatewise.offline.tuning.examples import Example
from slatewise.offline.tuning.intervals import Estimate, estimate
from slatewise.offline.tuning.plan import CHOOSING, HELD_OUT, Plan
from slatewise.offline.tuning.tally import LABEL_MEASURES, MEASURES, Tally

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
    notes: Sequence[str] = ()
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
    def strategies(self) -> list[str]:
        return list(dict.fromkeys(trial.policy.strategy for trial in self.trials))


def trials_of(plan: Plan, tally: Tally, catalog_items: int | None) -> list[Trial]:
    """Every policy's figures, top-k's first."""
    liked = tally.sums[:, 0, MEASURES.index("ndcg"), 0].any()
    measures = [name for name in MEASURES if liked or name not in LABEL_MEASURES]

    def parts(part: int) -> list[Part]:
        candidates, shown = tally.coverage[part].counts(len(plan.policies))
        return [
            Part(
                {name: found for name in measures if (found := estimate(sums[MEASURES.index(name)]))},
                count,
                count / (catalog_items or candidates),
            )
            for sums, count in zip(tally.sums[part], shown, strict=True)
        ]

    return list(map(Trial, plan.policies, parts(CHOOSING), parts(HELD_OUT)))
