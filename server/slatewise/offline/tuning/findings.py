"""What a sweep measured, and the policy that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from slatewise.engine.policy import Policy
from slatewise.offline.tuning.examples import Example
from slatewise.offline.tuning.plan import BudgetOn, Objective, SweepPlan
from slatewise.offline.tuning.trials import ROUNDING, Spending, Trial, spending

SECOND_PASS_AIMS = (0.8, 0.93)
"""The shares of the budget that a second pass aims to spend."""


class LogFacts(NamedTuple):
    """What was swept."""

    name: str
    generated: bool
    rows: int
    choosing_requests: int
    held_out_requests: int
    requests_with_choice: int
    """How many requests have more candidates than slots."""
    items: int
    """What held-out coverage is a share of: the catalog's items, or else the distinct candidates."""
    items_from_catalog: bool

    @property
    def requests(self) -> int:
        return self.choosing_requests + self.held_out_requests


@dataclass(frozen=True)
class Findings:
    """Everything that the outputs say. The choosing half picks a policy; the held-out half may reject it."""

    plan: SweepPlan
    budget: float
    budget_on: BudgetOn
    objective: Objective
    log: LogFacts
    top_k: Trial
    trials: Sequence[Trial]
    """By strategy, and then by falling λ."""
    log_notes: Sequence[str] = ()
    examples: Sequence[Example] = ()

    @cached_property
    def recommended(self) -> Trial | None:
        """The policy to serve, or None to keep top-k."""
        best = self.best()
        if best and self.is_rejected(best):
            # The choosing half has just proved too hopeful, so a substitute must fit the budget on both.
            fitting = (each for each in self.ranked if each.held_out.loss(self.budget_on).mean <= self.budget)
            best = next(fitting, None)
        return best if best and self.beats_top_k(best) else None

    @cached_property
    def ranked(self) -> list[Trial]:
        """The trials within the budget, best first, by the choosing half alone."""
        within = filter(self.is_within_budget, self.trials)
        return sorted(within, key=lambda trial: (-self._objective_gain(trial), trial.choosing.score_loss))

    def best(self, strategy: str | None = None) -> Trial | None:
        """The first of `ranked`, or the first that has a given strategy."""
        return next((trial for trial in self.ranked if strategy in (None, trial.policy.strategy)), None)

    def spent(self, trial: Trial) -> Spending:
        """What a trial gives up, by the choosing half."""
        return self._spending.get(trial.policy, Spending(0, 0))  # Top-k gives up nothing.

    def is_within_budget(self, trial: Trial) -> bool:
        return self.spent(trial).at_most <= self.budget

    def is_rejected(self, trial: Trial) -> bool:
        """Whether the held-out half shows it to be clearly over budget."""
        return trial.held_out.loss(self.budget_on).low > self.budget

    def beats_top_k(self, trial: Trial) -> bool:
        """Whether it clearly raises the objective on both halves."""
        if self.objective is Objective.CATALOG_COVERAGE:  # A count over a whole half has no interval.
            gain = trial.held_out.exposure.coverage - self.top_k.held_out.exposure.coverage
            return min(gain, self._objective_gain(trial)) > 0
        return all(half.measures[self.objective].low > ROUNDING for half in (trial.choosing, trial.held_out))

    @property
    def too_few_labels(self) -> bool:
        """Whether nothing is recommended only because the labels leave too much doubt."""
        if self.recommended or self.budget_on is BudgetOn.SCORES:
            return False
        return any(
            trial.choosing.loss(self.budget_on).low <= self.budget < self.spent(trial).at_most
            and self.beats_top_k(trial)
            and not self.is_rejected(trial)
            for trial in self.trials
        )

    @property
    def notes(self) -> list[str]:
        """The notes on the log, and then those on the slates of the policy to serve."""
        return [*self.log_notes, *(self.recommended or self.top_k).notes]

    @property
    def strategies(self) -> list[str]:
        return list(dict.fromkeys(trial.policy.strategy for trial in self.trials))

    def curve(self, strategy: str) -> list[Trial]:
        """Top-k, and then a strategy's trials by falling λ."""
        return [self.top_k, *(trial for trial in self.trials if trial.policy.strategy == strategy)]

    def with_trials(self, more: Sequence[Trial]) -> Self:
        """These findings with more trials, each in its place."""
        order = self.strategies
        trials = sorted(
            [*self.trials, *more],
            key=lambda trial: (order.index(trial.policy.strategy), -trial.policy.relevance_weight),
        )
        return replace(self, trials=trials)

    def policies_near_budget(self) -> list[Policy]:
        """Untried policies in the gap where each strategy's curve crosses the budget.

        The loss grows roughly as the square of 1 - λ, so λ is interpolated on its square root.
        """
        aims = [sqrt(share * self.budget) for share in SECOND_PASS_AIMS]
        policies: list[Policy] = []
        for strategy in self.strategies:
            for within, beyond in pairwise(self.curve(strategy)):
                if self.is_within_budget(within) and not self.is_within_budget(beyond):
                    roots = [sqrt(max(self.spent(trial).at_most, 0)) for trial in (within, beyond)]
                    tried = [trial.policy.relevance_weight for trial in (within, beyond)]
                    weights = sorted(set(map(_short_weight, np.interp(aims, roots, tried))) - set(tried))
                    policies += [beyond.policy.override({"relevance_weight": each}) for each in weights]
        return policies

    @cached_property
    def _spending(self) -> dict[Policy, Spending]:
        spent: dict[Policy, Spending] = {}
        for strategy in self.strategies:
            trials = self.curve(strategy)[1:]
            amounts = spending([trial.choosing for trial in trials], self.budget_on)
            spent.update(zip((trial.policy for trial in trials), amounts, strict=True))
        return spent

    def _objective_gain(self, trial: Trial) -> float:
        if self.objective is Objective.CATALOG_COVERAGE:
            return trial.choosing.exposure.coverage - self.top_k.choosing.exposure.coverage
        return trial.choosing.measures[self.objective].change


def _short_weight(weight: float) -> float:
    """Round λ so that 1 - λ has two significant digits: 0.98765 becomes 0.988."""
    return round(1 - float(f"{1 - weight:.2g}"), 9)
