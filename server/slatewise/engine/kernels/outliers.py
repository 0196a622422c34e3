"""Tells a scorer's ordinary scores from its masks, boosts and buried items.

The largest gaps between neighbouring scores split them into tiers when each of those gaps is many times
the sum of all the smaller ones. For example 2e9 | 1e9 | 0.9 0.8 0.7 | -999 has four tiers. One tier is
ordinary, and the scores in the others are outliers.

Only the leading scores are sorted. Below them, a score is an outlier if a wide gap cuts it off.
"""

import math

from slatewise.engine.kernels.ranking import LEADERS, leaders
from slatewise.jit.arena import Arena, floats, new, zeroed
from slatewise.jit.bits import either, lower
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices, InFloats

# A wide gap is so many times the sum of the smaller gaps. Among few scores, chance makes wider ones.
WIDE, _WIDE_AMONG_FEW, _FEW_GAPS = 5, 10, 20
_MOST_CUTS = 8
_MOST_TIERS_ABOVE = 5  # More levels than this are a scorer's own scores above a cold-start cluster.
FEWEST_ORDINARY = 3  # A tier with fewer distinct scores has no spread to speak of.
_CROWD = 25  # A tier with so many distinct scores fills most slates, whatever lies below it.

SHORT_LIST = 10
"""So many scores are too few to tell what is typical, so `robust` is `min_max` on them."""

TIGHT = 1000
"""Cold-start scores lie so many times closer to each other than to the scorer's own."""


class OrdinaryScores(Struct):
    low: float
    high: float
    any_outliers: bool
    leaders: Indices  # The best-scored ordinary candidates, in score order.


@inline
def half_gap(high: float, low: float) -> float:
    """Half of `high - low`, which is finite even for ±1e308."""
    return high / 2 - low / 2


@inline
def _tier_end(levels: Floats, start: int, cut: float) -> int:
    """Where the tier that begins at `start` ends, when gaps of `cut` or more part the tiers."""
    end = start + 1
    while end < len(levels) and half_gap(levels[end - 1], levels[end]) < cut:
        end += 1
    return end


@inline
def _is_cold_start(levels: Floats, start: int, end: int) -> bool:
    """Whether a tier is a tight cluster below a few scores that lie together, such as 0.9 0.85 0.8."""
    if start < FEWEST_ORDINARY:
        return False
    gap, above = half_gap(levels[start - 1], levels[start]), half_gap(levels[0], levels[start - 1])
    is_tight = gap / TIGHT > half_gap(levels[start], levels[end - 1])
    return bool(is_tight and gap / _WIDE_AMONG_FEW < above < gap)


@kernel
def _ordinary_tier(levels: Floats, cut: float, fewest: int) -> Floats:
    """The fullest tier, unless a higher one is a crowd or is far wider. Empty if none will do."""
    fullest, start = levels[:0], 0
    while start < len(levels):
        end = _tier_end(levels, start, cut)
        if end - start > len(fullest):
            fullest = levels[start:end]
        start = end
    usual_spread, start = half_gap(fullest[0], fullest[len(fullest) - 1]), 0
    if len(fullest) < fewest:
        return levels[:0]
    for _ in range(_MOST_TIERS_ABOVE + 1):
        end = _tier_end(levels, start, cut)
        is_wide = half_gap(levels[start], levels[end - 1]) / _WIDE_AMONG_FEW > usual_spread
        if end - start >= min(_CROWD, len(fullest)) or (is_wide and end - start >= FEWEST_ORDINARY):
            return levels[:0] if _is_cold_start(levels, start, end) else levels[start:end]
        start = end
    return levels[:0]


@kernel
def _ordinary_levels(arena: Arena, levels: Floats, fewest: int) -> Floats:
    """The ordinary tier of some distinct scores, which descend. As many gaps are cut as can be."""
    largest, smaller = zeroed(floats(arena, _MOST_CUTS)), 0.0
    for place in range(1, len(levels)):
        gap = half_gap(levels[place - 1], levels[place])
        if gap > largest[_MOST_CUTS - 1]:
            for rank in range(_MOST_CUTS):
                largest[rank], gap = max(largest[rank], gap), min(largest[rank], gap)
        smaller += gap
    for cuts in range(_MOST_CUTS, 0, -1):
        cut, uncut = largest[cuts - 1], len(levels) - 1 - cuts
        if uncut >= cuts and cut / (_WIDE_AMONG_FEW if uncut < _FEW_GAPS else WIDE) > smaller:
            tier = _ordinary_tier(levels, cut, fewest)
            if len(tier):
                return tier
        smaller += cut
    return levels


@kernel
def _leading_levels(arena: Arena, scores: InFloats, items: Indices, best: Indices, low: float) -> Floats:
    """The distinct scores of `best`. Where ties leave too few to judge by, lower ones are added."""
    levels, count = floats(arena, LEADERS + FEWEST_ORDINARY), 0
    previous = math.inf
    while True:
        for item in best:
            levels[count] = scores[item]
            count += scores[item] < previous
            previous = scores[item]
        if count >= FEWEST_ORDINARY or len(best) < LEADERS:
            return levels[:count]
        best = leaders(arena, scores, items, low, math.nextafter(previous, -math.inf))


@kernel
def _extend_downward(scores: InFloats, items: Indices, ordinary: OrdinaryScores) -> None:
    """Lower `ordinary.low` until a wide gap or the last score ends the range."""
    while True:
        low = lowest = ordinary.low
        reach, beyond = low - WIDE * (ordinary.high - low), 0
        for item in items:
            lowest = lower(either(scores[item] >= reach, scores[item], low), lowest)
            beyond += scores[item] < reach
        ordinary.low = lowest
        if lowest == low or not beyond:
            ordinary.any_outliers |= beyond > 0
            return


@kernel
def find_ordinary(arena: Arena, scores: InFloats, items: Indices, best: Indices) -> OrdinaryScores:
    """The range of the ordinary scores among `items`, whose `leaders` are `best`."""
    ordinary = new(arena, OrdinaryScores)
    low, high = -math.inf, math.inf
    while len(best):
        levels = _leading_levels(arena, scores, items, best, low)
        # On a longer list, two levels beside one other are a scorer's matches and misses beside a mask.
        fewest = 2 if len(levels) == 3 and len(best) > SHORT_LIST else FEWEST_ORDINARY
        tier = _ordinary_levels(arena, levels, fewest)
        high, last = tier[0], tier[len(tier) - 1]
        if len(tier) == len(levels):
            ordinary.low, ordinary.high, ordinary.leaders = last if low == -math.inf else low, high, best
            if low == -math.inf and len(best) < len(items):
                _extend_downward(scores, items, ordinary)
            break
        ordinary.any_outliers = True
        if last > levels[len(levels) - 1]:
            low = last
        best = leaders(arena, scores, items, low, high)  # Look again, as if the outliers were not there.
    return ordinary
