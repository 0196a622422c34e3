"""An experiment's statistics. Users are randomised and slates are not, so the user is the unit."""

import math
from collections.abc import Callable, Iterable, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.offline.tuning.intervals import student_t

ALPHA = 0.05
"""How often a winner may be declared among arms that are alike."""
POWER = 0.8
MISMATCH_ALPHA = 0.001
"""The usual threshold for a sample-ratio mismatch, at which false alarms are rare."""

_NORMAL = NormalDist()

UserTotals = Callable[[], Iterable[NDArray[np.float64]]]
"""Gives arrays with a row per user: the total of a measure, and the number of slates that it is over."""


class Mean(NamedTuple):
    """An estimate, its variance, and that variance's degrees of freedom."""

    value: float
    variance: float
    freedom: float

    def margin(self, comparisons: int = 1) -> float:
        """Half the width of a 95% interval, widened by Bonferroni's rule so that so many hold together."""
        return student_t(self.freedom, 1 - ALPHA / 2 / comparisons) * math.sqrt(self.variance)

    def minus(self, other: "Mean") -> "Mean":
        """The difference from an independent mean, with Welch's degrees of freedom."""
        variance = self.variance + other.variance
        spread = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        freedom = variance**2 / spread if spread else self.freedom + other.freedom
        return Mean(self.value - other.value, variance, freedom)


def mean_per_slate(users: UserTotals) -> Mean | None:
    """The mean over slates, with the variance of a jackknife that leaves out one user at a time.

    Unlike the delta method, this stays wide when one user, such as a crawler, has many of the slates.
    It reads the users twice, and holds none. None if fewer than two users have the measure.
    """
    total = slates = count = 0.0
    for rows in users():
        total, slates = total + rows[:, 0].sum(), slates + rows[:, 1].sum()
        count += np.count_nonzero(rows[:, 1])
    if count < 2:
        return None
    mean, squares = total / slates, 0.0
    for rows in users():
        shifts = (mean * rows[:, 1] - rows[:, 0]) / (slates - rows[:, 1])  # without that user, less with all
        squares += float(shifts @ shifts)
    return Mean(float(mean), float(squares * (count - 1) / count), float(count - 1))


def mean_of_groups(values: list[float]) -> Mean:
    """The mean of a figure that was taken on each of several random groups of users."""
    return Mean(float(np.mean(values)), float(np.var(values, ddof=1)) / len(values), len(values) - 1)


def clear_winner(means: Mapping[str, Mean]) -> str | None:
    """The arm that is above each other arm by more than the margin, if there is one.

    Of m equal arms, each wins with a probability of at most 2.5% / (m - 1), so some arm does with at most 5%.
    """
    best = max(means, key=lambda arm: means[arm].value)
    leads = [means[best].minus(mean) for arm, mean in means.items() if arm != best]
    return best if all(lead.value > lead.margin(len(leads)) for lead in leads) else None


def detectable(difference: Mean, comparisons: int) -> float:
    """The true difference that this much traffic finds four times in five. It falls as 1 / √traffic."""
    return difference.margin(comparisons) + _NORMAL.inv_cdf(POWER) * math.sqrt(difference.variance)


def split_p_value(users: Mapping[str, int], shares: Mapping[str, float]) -> float:
    """How often chance alone puts some arm this far from its share of the users.

    Each arm gets a binomial test by the normal approximation, with Bonferroni's correction.
    With two arms, that is one test: the chi-squared one, with Yates's correction.
    """
    total = sum(users.values())
    largest = max(
        max(abs(users[arm] - total * share) - 0.5, 0) / math.sqrt(total * share * (1 - share))
        for arm, share in shares.items()
        if share < 1
    )
    return min(math.erfc(largest / math.sqrt(2)) * (len(shares) if len(shares) > 2 else 1), 1.0)
