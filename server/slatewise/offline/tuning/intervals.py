"""Means and paired intervals from running sums, which take the same memory for any number of requests."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Z_95 = 1.959963984540054
_SMALL_T = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764}


class Estimate(NamedTuple):
    """A policy's mean, and its mean difference from top-k on the same requests, with a 95% interval."""

    mean: float
    change: float
    low: float
    high: float
    requests: int

    @property
    def baseline(self) -> float:
        """Top-k's mean on those requests."""
        return self.mean - self.change


def paired_sums(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sum `values`, a requests x policies array, over requests, comparing each policy with the first.

    A new last axis holds the count, the total, the total change and the total squared change.
    A NaN on either side leaves that request out of the pair.
    """
    changes = values - values[:, :1]
    paired = ~np.isnan(changes)
    terms = (paired, values, changes, changes**2)
    return np.stack([np.sum(term, axis=0, where=paired, dtype=np.float64) for term in terms], axis=-1)


def estimate(sums: NDArray[np.float64]) -> Estimate | None:
    """Student's paired interval, from one entry of `paired_sums`. None with fewer than two requests."""
    count, total, changes, squares = sums.tolist()
    if count < 2:
        return None
    change = changes / count
    variance = max(squares - changes * change, 0) / (count - 1)
    margin = student_t(int(count) - 1) * math.sqrt(variance / count)
    return Estimate(total / count, change, change - margin, change + margin, int(count))


def student_t(freedom: float, level: float = 0.975) -> float:
    """A quantile of Student's t, by Fisher's expansion about the normal's. The default is right to 0.001."""
    if level == 0.975 and int(freedom) in _SMALL_T:
        return _SMALL_T[int(freedom)]
    z = NormalDist().inv_cdf(level)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
