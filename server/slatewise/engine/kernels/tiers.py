"""The `robust` scale, which gives each tier of scores a scale of its own.

A slate can run past the tier that sets the scale. Below a dozen items that were multiplied by 100, or below
a scorer's few real scores, lies a crowd whose differences would vanish on that scale, and picks among it
would be nearly random. So a crowd that is cut off by a wide gap is scaled as if it were alone, and placed
beneath the tier above. Most requests have a single tier.
"""

import math

from slatewise.engine.kernels.outliers import (
    FEWEST_ORDINARY,
    SHORT_LIST,
    TIGHT,
    WIDE,
    OrdinaryScores,
    find_ordinary,
    half_gap,
)
from slatewise.engine.kernels.ranking import leaders
from slatewise.engine.kernels.relevance import Scale, as_weight, min_max_scale, scaled
from slatewise.jit.arena import Arena, indices, new
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Indices, InFloats

_STANDOUTS = 2  # At least so many scores at each end are left out of the spread.
_UNIT_PER_SPREAD = 1.5  # A typical scorer's best score is about so many spreads above its 200th.
_MOST_UNIT_PER_RANGE = 1.15  # Scores with no peak at the top get a unit of little more than their range.
_MOST_LOWER_TIERS = 3
_WIDEST_GAP = 1e6  # Tiers are placed no further apart than this, so that relevance keeps its digits.


class Tier(Struct):
    low: float  # The range of its ordinary scores.
    high: float
    min_max: Scale
    robust: Scale
    offset: float  # This is added to a score on the robust scale.
    lower: int  # The address of the next tier, or 0.
    lower_start: float  # That tier's highest score, and its relevance.
    lower_relevance: float


@kernel
def _count_levels(scores: InFloats, ordered: Indices) -> int:
    levels = 1
    for place in range(1, len(ordered)):
        levels += scores[ordered[place]] < scores[ordered[place - 1]]
    return levels


@kernel
def _above_any_crowd(scores: InFloats, best: Indices) -> Indices:
    """The leaders, without a crowd at their end that lies far closer together than to the rest."""
    for place in range(FEWEST_ORDINARY, len(best) - SHORT_LIST):
        above, top, bottom = scores[best[place - 1]], scores[best[place]], scores[best[len(best) - 1]]
        if (
            half_gap(above, top) / WIDE > half_gap(top, bottom)
            and _count_levels(scores, best[:place]) >= FEWEST_ORDINARY
            and _count_levels(scores, best[place:]) > SHORT_LIST
        ):
            return best[:place]
    return best


@kernel
def _new_tier(arena: Arena, scores: InFloats, ordinary: OrdinaryScores) -> Tier:
    """The robust unit comes from the spread of the leading scores, without a twentieth at each end.

    The top of a list is where scorers differ most. Sparse models give a few scores that tower over the
    rest, and those would otherwise flatten all the others.
    """
    tier, best = new(arena, Tier), _above_any_crowd(scores, ordinary.leaders)
    last = len(best) - 1
    tier.low, tier.high = (
        scores[best[last]] if len(best) < len(ordinary.leaders) else ordinary.low,
        ordinary.high,
    )
    tier.min_max = tier.robust = min_max_scale(arena, tier.low, tier.high)
    if len(best) > SHORT_LIST and scores[best[0]] > scores[best[last]]:
        tier.robust, trimmed = (
            min_max_scale(arena, scores[best[last]], tier.high),
            max(_STANDOUTS, last // 20),
        )
        spread = half_gap(scores[best[trimmed]], scores[best[last - trimmed]])
        share = spread / half_gap(tier.high, scores[best[last]])
        if share > 1 / TIGHT:  # Otherwise little but ties is left.
            tier.robust.unit *= min(_UNIT_PER_SPREAD * share, _MOST_UNIT_PER_RANGE)
    return tier


@kernel
def split_into_tiers(arena: Arena, scores: InFloats, items: Indices, ordinary: OrdinaryScores) -> Tier:
    """The tier of the `ordinary` scores among `items`, with any lower tiers linked to it."""
    first = tier = _new_tier(arena, scores, ordinary)
    for _ in range(_MOST_LOWER_TIERS):
        if not ordinary.any_outliers and tier.low == ordinary.low:
            break
        rest, count = indices(arena, len(items)), 0
        for item in items:
            rest[count] = item
            count += scores[item] < tier.low
        if count <= SHORT_LIST:
            break
        items = rest[:count]
        best = leaders(arena, scores, items, -math.inf, math.inf)
        ordinary = find_ordinary(arena, scores, items, best)
        if ordinary.low == ordinary.high:
            break
        lower, tier.lower_start = _new_tier(arena, scores, ordinary), scores[best[0]]
        gap = max(scaled(tier.robust, tier.lower_start), scaled(tier.robust, tier.low) - _WIDEST_GAP)
        tier.lower, tier.lower_relevance = location(lower), tier.offset + gap
        lower.offset = tier.lower_relevance - scaled(lower.robust, tier.lower_start)
        tier = lower
    return first


@inline
def _tier_of(tier: Tier, score: float) -> Tier:
    while tier.lower and score <= tier.lower_start:
        tier = at(tier.lower, Tier)
    return tier


@kernel
def robust_relevance(first: Tier, score: float) -> float:
    """Any score's relevance. It never falls as the score rises."""
    tier = _tier_of(first, score)
    relevance = tier.offset + scaled(tier.robust, score)
    return max(relevance, tier.lower_relevance) if tier.lower else relevance


@inline
def worth_in_place_of(first: Tier, score: float, ideal: float) -> float:
    """What a score is worth, from 0 to 1, in a slot that score order would give to the `ideal` score.

    It is the min-max score within the ideal's tier. Only a boost can stand in for a boost.
    """
    if ideal > first.high:
        return 1.0 if score > first.high else 0.0
    return as_weight(_tier_of(first, ideal).min_max, score)
