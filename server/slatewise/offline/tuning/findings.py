"""What a sweep measured, and the policy that follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from slatewise.engine.policy import Policy
from slatewise.offline.tuning.examples import Example
from slatewise.offline.tuning.plan import BudgetOn, Objective, SweepPlan
from slatewise.offline.tuning.trials import ROUNDING, Result, Spending, Trial, spending

SECOND_PASS_AIMS = (0.8, 0.93)
"""The shares of the budget that a second pass aims to spend."""
_NOTHING = Spending(0, 0)  # This is what top-k gives up.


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
    """Everything that the outputs say. The choosing half ranks the policies; the whole log may reject any."""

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
        return best if best and self.beats_top_k(best) else None

    @cached_property
    def ranked(self) -> list[Trial]:
        """The trials within the budget, best first, by the choosing half alone."""
        within = (trial for trial in self.trials if self.spent(trial).at_most <= self.budget)
        return sorted(within, key=lambda trial: (-self._objective_gain(trial), trial.choosing.score_loss))

    @property
    def rejected(self) -> Trial | None:
        """The first choice, if the held-out requests have overruled it."""
        return self.ranked[0] if self.ranked and not self.fits(self.ranked[0]) else None

    def best(self, strategy: str | None = None) -> Trial | None:
        """The first of `ranked` that fits, or the first such of a given strategy."""
        fitting = filter(self.fits, self.ranked)
        return next((trial for trial in fitting if strategy in (None, trial.policy.strategy)), None)

    def spent(self, trial: Trial) -> Spending:
        """What a trial gives up, by the choosing half."""
        return self._choosing_spending.get(trial.policy, _NOTHING)

    def spent_in_all(self, trial: Trial) -> Spending:
        """What a trial gives up, by the whole log. Pooling never excuses a loss that was measured there."""
        likely, at_most = self._whole_spending.get(trial.policy, _NOTHING)
        return Spending(likely, max(at_most, trial.whole.loss(self.budget_on).mean))

    def fits(self, trial: Trial) -> bool:
        """Whether it may be advised: the choosing half and the whole log both put it within the budget."""
        at_most = max(self.spent(trial).at_most, self.spent_in_all(trial).at_most)
        return at_most <= self.budget and not self.is_over_budget(trial)

    def is_over_budget(self, trial: Trial) -> bool:
        """Whether it loses too much on the whole log, or clearly too much on the held-out half."""
        whole, held_out = trial.whole.loss(self.budget_on), trial.held_out.loss(self.budget_on)
        return max(whole.mean, held_out.low) > self.budget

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
            not self.fits(trial)
            and max(each.loss(self.budget_on).low for each in (trial.choosing, trial.held_out, trial.whole))
            <= self.budget
            and self.beats_top_k(trial)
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

        The choosing half says where that is. If the whole log crosses it sooner, it adds substitutes.
        """
        policies: list[Policy] = []
        for strategy in self.strategies:
            curve = self.curve(strategy)
            weights = self._weights_near_budget(curve, self.spent)
            careful = self._weights_near_budget(curve, self.spent_in_all)
            weights |= {each for each in careful if each > max(weights, default=0)}
            policies += [curve[1].policy.override({"relevance_weight": each}) for each in sorted(weights)]
        return policies

    def _weights_near_budget(self, curve: Sequence[Trial], spent: Callable[[Trial], Spending]) -> set[float]:
        """The loss grows roughly as the square of 1 - λ, so λ is interpolated on its square root."""
        aims = [sqrt(share * self.budget) for share in SECOND_PASS_AIMS]
        weights: set[float] = set()
        for pair in pairwise(curve):
            within, beyond = (max(spent(trial).at_most, 0) for trial in pair)
            if within <= self.budget < beyond:
                tried = [trial.policy.relevance_weight for trial in pair]
                between = np.interp(aims, [sqrt(within), sqrt(beyond)], tried)
                weights |= set(map(_short_weight, between)) - set(tried)
        return weights

    @cached_property
    def _choosing_spending(self) -> dict[Policy, Spending]:
        return self._spending(lambda trial: trial.choosing)

    @cached_property
    def _whole_spending(self) -> dict[Policy, Spending]:
        return self._spending(lambda trial: trial.whole)

    def _spending(self, result_of: Callable[[Trial], Result]) -> dict[Policy, Spending]:
        spent: dict[Policy, Spending] = {}
        for strategy in self.strategies:
            trials = self.curve(strategy)[1:]
            amounts = spending(list(map(result_of, trials)), self.budget_on)
            spent.update(zip((trial.policy for trial in trials), amounts, strict=True))
        return spent

    def _objective_gain(self, trial: Trial) -> float:
        if self.objective is Objective.CATALOG_COVERAGE:
            return trial.choosing.exposure.coverage - self.top_k.choosing.exposure.coverage
        return trial.choosing.measures[self.objective].change


def _short_weight(weight: float) -> float:
    """Round λ so that 1 - λ has two significant digits: 0.98765 becomes 0.988."""
    return round(1 - float(f"{1 - weight:.2g}"), 9)
