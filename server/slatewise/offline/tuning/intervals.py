"""Means and paired intervals from running sums, which take the same memory for any number of requests."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Z_95 = 1.959963984540054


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
    """A quantile of Student's t."""
    return float(stdtrit(freedom, level))
