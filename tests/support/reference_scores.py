"""Outliers and normalisation, slowly and in float64. Scores are sorted whole, and gaps summed exactly."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

LEADERS = 200


def ordinary_range(scores):
    """The lowest and the highest of the scores that are no outliers."""
    ordered = sorted(map(Fraction, scores), reverse=True)
    levels = sorted(set(ordered[:LEADERS]), reverse=True)
    while len(levels) < 3 and (below := [score for score in ordered if score < levels[-1]]):
        levels += sorted(set(below[:LEADERS]), reverse=True)
    tier = _ordinary_tier(levels, 2 if len(levels) == 3 and len(ordered) > 10 else 3)
    if tier != levels:
        floor = tier[-1] if tier[-1] > levels[-1] else ordered[-1]
        return ordinary_range([score for score in ordered if floor <= score <= tier[0]])
    low = levels[-1]
    for score in ordered:
        if low - 5 * (levels[0] - low) <= score < low:
            low = score
    return float(low), float(levels[0])


def _ordinary_tier(levels, fewest):
    gaps = sorted((high - low for high, low in pairwise(levels)), reverse=True)
    for cuts in range(min(8, len(gaps) // 2), 0, -1):
        if gaps[cuts - 1] <= (10 if len(gaps) - cuts < 20 else 5) * sum(gaps[cuts:]):
            continue
        tiers = [[levels[0]]]
        for high, low in pairwise(levels):
            if high - low >= gaps[cuts - 1]:
                tiers.append([])
            tiers[-1].append(low)
        fullest = max(tiers, key=len)
        fit = [
            tier
            for tier in tiers[:6]
            if len(tier) >= max(fewest, min(25, len(fullest)))
            or (len(tier) >= 3 and _spread(tier) > 10 * _spread(fullest))
        ]
        if fit and not _is_cold_start(fit[0], [level for level in levels if level > fit[0][0]]):
            return fit[0]
    return levels


def _spread(levels):
    return levels[0] - levels[-1]


def _is_cold_start(tier, above):
    gap = above[-1] - tier[0] if len(above) >= 3 else 0
    return gap > 1000 * _spread(tier) and gap / 10 < _spread(above) < gap


class Tier:
    """The ordinary ones of some scores, without any crowd at their foot; and the tiers below them."""

    def __init__(self, scores, depth=0):
        self.low, self.high = ordinary_range(scores) if len(scores) else (0, 0)
        best = np.sort([score for score in scores if self.low <= score <= self.high])[::-1][:LEADERS]
        for place in range(1, len(best)):
            above, crowd = best[:place], best[place:]
            if above[-1] - crowd[0] > 5 * np.ptp(crowd) and len(set(above)) >= 3 and len(set(crowd)) > 10:
                best, self.low = above, above[-1]
                break
        self.zero, self.unit = self.low, self.high - self.low
        if len(best) > 10 and best[0] > best[-1]:
            trimmed = max(2, (len(best) - 1) // 20)
            spread, whole = np.ptp(best[trimmed:-trimmed]), np.ptp(best)
            self.zero, self.unit = (
                best[-1],
                min(1.5 * spread, 1.15 * whole) if spread > whole / 1000 else whole,
            )
        rest, self.lower = [score for score in scores if score < self.low], None
        if depth < 3 and len(rest) > 10 and len(set(rest)) > 1:
            self.lower, self.lower_start = Tier(rest, depth + 1), max(rest)

    def linear(self, score):
        return (score - self.zero) / self.unit if self.unit else 1.0

    def relevance(self, score):
        if self.lower is None:
            return self.linear(score)
        start = max(self.linear(self.lower_start), self.linear(self.low) - 1e6)
        if score > self.lower_start:
            return max(self.linear(score), start)
        return start + self.lower.relevance(score) - self.lower.linear(self.lower_start)

    def worth(self, score, ideal, is_first=True):
        if is_first and ideal > self.high:
            return float(score > self.high)
        if self.lower is not None and ideal <= self.lower_start:
            return self.lower.worth(score, ideal, False)
        return min(max((score - self.low) / (self.high - self.low), 0), 1) if self.high > self.low else 1.0


def normalise(scores, kind, ordinary, tiers):
    """Every candidate's relevance, on the scale that the `ordinary` ones set."""
    if kind == "none":
        return scores
    if kind == "robust":
        return np.array([tiers.relevance(score) for score in scores])
    core = np.sort(scores[ordinary])[::-1]
    if len(set(core)) < 2:
        return np.ones(len(scores))
    if kind == "z_score":
        return (scores - core[-1] - np.mean(core - core[-1])) / np.std(core - core[-1])
    relevance = (scores - core[-1]) / np.ptp(core)
    if kind == "rank":
        relevance[ordinary] = [1 - np.sum(core > score) / (len(core) - 1) for score in scores[ordinary]]
    return relevance


def cone(scene):
    """How many times closer than well-spread vectors the leaders lie, and their mean similarity."""
    items = [item for item in scene.ordinary[:LEADERS] if scene.comparable[item]]
    if (
        scene.get("normalization") != "robust"
        or scene.over_intents
        or len(scene.ordinary) <= 10
        or len(items) < 10
    ):
        return 1, 0
    places = [2 * (sample * (len(items) // 2) // 16) for sample in range(16)]
    sampled = [
        scene.similarity_to(items[places[(sample + step) % 16] + 1])[items[places[sample]]]
        for sample in range(16)
        for step in (1, 4, 7, 10)
    ]
    mean, deviation = np.mean(sampled), np.std(sampled)
    if not 0 < mean < 0.9999:
        return 1, 0
    return max(1, min(0.18 / max(deviation, 1e-9), 2 * mean / (1 - mean), 10)), mean
