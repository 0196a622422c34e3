"""Normalisation, slowly and in float64."""

import numpy as np


def core_of(scores):
    """The scores that set the scale: all of them, less sentinels."""
    ordered = np.sort(scores)
    for split in range(1, len(ordered)):
        low, high = ordered[:split], ordered[split:]
        wider = max(low, high, key=lambda side: side[-1] - side[0])
        spread = wider[-1] - wider[0]
        if len(wider) >= 10 and spread > 0 and high[0] - low[-1] >= 1000 * spread:
            return core_of(wider)
    return ordered


def normalise(scores, kind, pool):
    """Every candidate's relevance, on the scale that the `pool` sets."""
    if kind == "none" or not pool:
        return scores
    core = core_of(scores[pool])
    if core[0] == core[-1]:
        return np.ones(len(scores))
    if kind == "z_score":
        return (scores - core.mean()) / core.std()
    min_max = (scores - core[0]) / (core[-1] - core[0])
    if kind == "min_max":
        return min_max
    ranks = [1 - np.sum(core > score) / (len(core) - 1) for score in scores]
    return np.where((core[0] <= scores) & (scores <= core[-1]), ranks, min_max)
