"""How good slates are by the log's own labels."""

import numpy as np
from numpy.typing import NDArray


def by_item(
    labels: NDArray[np.float64], picks: NDArray[np.int64], words: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Labels and picks as if each id, whose key is in `words`, had one row, with the best of its labels."""
    _, items = np.unique(words, axis=0, return_inverse=True)
    best = np.zeros(len(labels))
    np.maximum.at(best, items.ravel(), labels)
    return best, np.append(items, -1)[picks]


def label_measures(
    labels: NDArray[np.float64], picks: NDArray[np.int64], capacity: int
) -> NDArray[np.float64]:
    """The nDCG, hit and value of each row of `picks`, which index one request's `labels`; -1 is no pick.

    nDCG has linear gains, and is NaN if no candidate has a label above 0. The value is the sum of
    the best `capacity` labels: what a user gets who will use only so many items (Peng et al. 2023).
    """
    shown = np.append(labels, 0.0)[picks]
    discounts = 1 / np.log2(np.arange(picks.shape[1]) + 2)
    ideal = np.sort(labels)[::-1][: len(discounts)] @ discounts
    ndcg = shown @ discounts / ideal if ideal > 0 else np.full(len(picks), np.nan)
    value = np.sort(shown, axis=1)[:, -capacity:].sum(axis=1)
    return np.column_stack([ndcg, (shown > 0).any(axis=1), value])
