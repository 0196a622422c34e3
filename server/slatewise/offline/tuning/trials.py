"""What one policy did on the log and on each half of it, and how much of a budget that spends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatewise.engine.policy import Policy
from slatewise.offline.tuning.exposure import Exposure
from slatewise.offline.tuning.intervals import Z_95, Estimate
from slatewise.offline.tuning.plan import BudgetOn

POOLING_FACTOR = 4
"""A trial pools its labels with the trials that give up between a quarter and four times as much score."""
SAFETY_MARGIN = 1.28
"""In standard errors. The true loss is below an estimate plus this margin nine times in ten."""
ROUNDING = 1e-6
"""Differences below this come from the order of float32 sums."""


class Loss(NamedTuple):
    """A share of top-k's quality that a policy gives up, with its 95% interval. A gain is negative."""

    mean: float
    low: float
    high: float

    @property
    def standard_error(self) -> float:
        return (self.high - self.mean) / Z_95


@dataclass(frozen=True)
class Result:
    """One policy on some of the log's requests. A measure that does not apply is absent."""

    measures: Mapping[str, Estimate]

    def loss(self, budget_on: BudgetOn) -> Loss:
        """What a budget on labels, or on scores, limits."""
        if budget_on is BudgetOn.SCORES:
            found, whole = self.measures["relevance_retained"], 1.0
        elif "ndcg" in self.measures and self.measures["ndcg"].baseline > ROUNDING:
            found, whole = self.measures["ndcg"], self.measures["ndcg"].baseline
        else:  # Top-k shows no liked item, so there is nothing to lose.
            return Loss(0.0, 0.0, 0.0)
        return Loss(-found.change / whole, -found.high / whole, -found.low / whole)

    @property
    def score_loss(self) -> float:
        return self.loss(BudgetOn.SCORES).mean


@dataclass(frozen=True)
class HalfResult(Result):
    """One policy on one half of the log."""

    exposure: Exposure


class Trial(NamedTuple):
    """One policy on each half, and on both together."""

    policy: Policy
    choosing: HalfResult
    held_out: HalfResult
    whole: Result
    notes: Sequence[str]


class Spending(NamedTuple):
    """How much of top-k's quality a trial gives up, as far as some of the log can tell."""

    likely: float
    at_most: float
    """What the budget is compared with."""


def spending(curve: Sequence[Result], budget_on: BudgetOn) -> list[Spending]:
    """What each trial of one strategy spends. The `curve` is in order of falling λ."""
    if budget_on is BudgetOn.SCORES:  # Every request measures this, so it has little noise.
        return [Spending(result.score_loss, result.score_loss) for result in curve]
    pooled = [_pooled_label_loss(result, curve) for result in curve]
    # A lower λ is taken to lose no less than a higher one, so a lucky dip in the curve is not believed.
    return [Spending(*row) for row in np.maximum.accumulate(pooled).tolist()]


def _pooled_label_loss(result: Result, curve: Sequence[Result]) -> Spending:
    """Estimate a trial's loss in nDCG from its own labels and those of its neighbours on the curve.

    The loss in nDCG rests on a few clicks, while the loss in score is known almost exactly. Over a short
    stretch of the curve one is nearly proportional to the other. So the neighbours together give a rate of
    nDCG lost per score lost, and the trial is charged at that rate.
    """
    own_cost = max(result.score_loss, ROUNDING)
    costs = np.array([max(other.score_loss, ROUNDING) for other in curve])
    near = (costs >= own_cost / POOLING_FACTOR) & (costs <= own_cost * POOLING_FACTOR)
    losses = [other.loss(BudgetOn.LABELS) for other, is_near in zip(curve, near, strict=True) if is_near]
    share = own_cost / costs[near].sum()
    likely = share * sum(loss.mean for loss in losses)
    # Neighbours see the same requests, so their errors add up instead of cancelling.
    margin = SAFETY_MARGIN * share * sum(loss.standard_error for loss in losses)

    # On a large log the trial's own interval is narrow, and overrules a rate that does not fit it.
    own = result.loss(BudgetOn.LABELS)
    likely, at_most = np.clip([likely, likely + margin], own.low, own.high)
    # Where no liked item happened to move, the errors are 0. Always allow for the loss of one more hit.
    hit_rate = result.measures["hit_rate"]
    hits = max(hit_rate.baseline * hit_rate.requests, 1)
    return Spending(likely, max(at_most, likely + 1 / hits))
