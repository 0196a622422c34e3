"""An experiment's statistics. Users are randomised and slates are not, so the user is the unit."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

ALPHA = 0.05
"""How often any arm may be said to win or lose among arms that are alike."""
POWER = 0.8
MISMATCH_ALPHA = 0.001
"""The usual threshold for a sample-ratio mismatch, at which false alarms are rare."""
TIGHTEST_USERS = 5000
"""A confidence sequence must be tuned in advance to one sample size. It widens only slowly on either side."""

UserTotals = Callable[[], Iterable[NDArray[np.float64]]]
"""Gives arrays with a row per user: the user's part of a ratio's numerator, and of its denominator."""


class Mean(NamedTuple):
    """An estimate, its variance, that variance's degrees of freedom, and the users behind it."""

    value: float
    variance: float
    freedom: float
    users: int
    largest_fall: float = 0
    largest_rise: float = 0
    """The most that leaving out one user lowers the estimate, and raises it."""
    scale_error: float = 0
    """The relative standard error of a factor that all arms share. It has no bearing on which arm leads."""

    def minus(self, other: "Mean") -> "Mean":
        """The difference from another arm's mean, with the larger of Welch's and the pooled variance.

        Welch's alone is too small when a small arm happens to lack the rare big spenders that a large arm
        has. The pooled one alone is too small when the small arm happens to have one.
        """
        welch = self.variance + other.variance
        sizes = (self.freedom + 1, other.freedom + 1)
        squares = self.variance * sizes[0] * self.freedom + other.variance * sizes[1] * other.freedom
        pooled = squares / (self.freedom + other.freedom) * (1 / sizes[0] + 1 / sizes[1])
        share = self.variance / welch if welch else 0.5
        return Mean(
            self.value - other.value,
            max(welch, pooled),
            1 / (share**2 / self.freedom + (1 - share) ** 2 / other.freedom),
            self.users + other.users,
            max(self.largest_fall, other.largest_rise),
            max(self.largest_rise, other.largest_fall),
        )


class Confidence(NamedTuple):
    """How 95% intervals are drawn. By Bonferroni's rule, so many `comparisons` hold together."""

    fixed_horizon: bool
    """Classic intervals, which hold for one look. The others hold for all looks together."""
    comparisons: int = 1

    def margin(self, mean: Mean) -> float:
        """Half the width of the interval."""
        student = float(special.stdtrit(mean.freedom, 1 - self._alpha / 2))
        error = math.hypot(math.sqrt(mean.variance), mean.scale_error * mean.value)
        return student * self.widening(mean.users) * error

    def widening(self, users: float) -> float:
        """How many times as wide as the classic interval it is.

        This is the asymptotic confidence sequence of Waudby-Smith et al., "Time-uniform central limit theory
        and asymptotic confidence sequences" (2021). SciPy has none.
        """
        if self.fixed_horizon:
            return 1
        surprise = -2 * math.log(self._alpha)
        time = users * (surprise + math.log(surprise + 1)) / TIGHTEST_USERS
        deviations = math.sqrt(2 * (time + 1) / time * math.log(math.sqrt(time + 1) / self._alpha))
        return deviations / float(special.ndtri(1 - self._alpha / 2))

    def shows_gain(self, lead: Mean, doubt: float = 0) -> bool:
        """Whether a lead is above 0 beyond chance, even without any one user, and with `doubt` taken off."""
        return lead.value - lead.largest_fall - doubt > self.margin(lead)

    def growth_to_find(self, gap: float, lead: Mean) -> float:
        """By what factor the users must grow for a true `gap` to be found four times in five. At least 1."""

        def shortfall(log_growth: float) -> float:
            growth = math.exp(log_growth)
            grown = Mean(0, lead.variance / growth, lead.freedom * growth, round(lead.users * growth))
            return self.margin(grown) + float(special.ndtri(POWER)) * math.sqrt(grown.variance) - gap

        most = math.log(1e30)
        if shortfall(0) <= 0:
            return 1
        return math.exp(optimize.brentq(shortfall, 0, most) if shortfall(most) < 0 else most)

    @property
    def _alpha(self) -> float:
        return ALPHA / self.comparisons


def ratio_of_sums(users: UserTotals) -> Mean | None:
    """A mean per user or per slate, with the variance of a jackknife that leaves out one user at a time.

    Unlike the delta method, this stays wide when one user, such as a crawler, has many of the slates.
    It reads the users twice, and holds none. None if fewer than two users have the measure.
    """
    numerator, denominator, count = 0.0, 0.0, 0
    for rows in users():
        numerator, denominator = numerator + rows[:, 0].sum(), denominator + rows[:, 1].sum()
        count += int(np.count_nonzero(rows[:, 1]))
    if count < 2:
        return None
    mean, squares, fall, rise = numerator / denominator, 0.0, 0.0, 0.0
    for rows in users():
        shifts = (mean * rows[:, 1] - rows[:, 0]) / (denominator - rows[:, 1])  # without each user
        squares += float(shifts @ shifts)
        fall, rise = -float(shifts.min(initial=-fall)), float(shifts.max(initial=rise))
    return Mean(float(mean), squares * (count - 1) / count, count - 1, count, fall, rise)


def total_over(users: float, known: UserTotals) -> Mean:
    """An arm's total, divided by the number of `users` that its share gives it. `known` has their amounts.

    The divisor does not follow chance, so the variance is that of a Horvitz-Thompson estimate: it has the
    amounts' squares, and not those of their distances from the mean.
    """
    total, squares, highest, lowest = 0.0, 0.0, 0.0, 0.0
    for rows in known():
        amounts = rows[:, 0] / users
        total, squares = total + float(amounts.sum()), squares + float(amounts @ amounts)
        highest, lowest = float(amounts.max(initial=highest)), float(amounts.min(initial=lowest))
    return Mean(total, squares, max(users - 1, 1), math.ceil(users), highest, -lowest)


def mean_of_groups(values: list[float], users: int) -> Mean:
    """The mean of a figure that was taken on each of several random groups, of so many users in all."""
    return Mean(float(np.mean(values)), float(np.var(values, ddof=1)) / len(values), len(values) - 1, users)


def split_p_value(users: Mapping[str, int], shares: Mapping[str, float]) -> float:
    """How often chance alone puts some arm this far from its share of the users.

    Each arm gets an exact binomial test, with Bonferroni's correction. With two arms, that is one test.
    """
    total = sum(users.values())
    smallest = min(stats.binomtest(users[arm], total, share).pvalue for arm, share in shares.items())
    return min(float(smallest) * (len(shares) if len(shares) > 2 else 1), 1.0)
