"""Scores on any scale become relevance that can be traded against similarity."""

import math

from slatewise.engine.policy import NORMALIZATIONS
from slatewise.jit.arena import Arena, flags, floats, indices, zeroed
from slatewise.jit.bits import higher, lower
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Floats, Indices, InFloats, InInts

MIN_MAX, Z_SCORE, RANK, NONE = map(NORMALIZATIONS.index, ("min_max", "z_score", "rank", "none"))

_GAP = 1000  # a sentinel is this many spreads away
_CROWD = 10  # and the scores that set the scale are at least this many
_FARTHEST = 1e300  # a sentinel's relevance stops here, so that gains stay finite


@inline
def _spread(low: float, high: float) -> float:
    """Half of high - low, which is finite even for ±1e308."""
    return high / 2 - low / 2


@inline
def _stands_apart(gap: float, one: float, other: float) -> bool:
    return gap / _GAP >= max(one, other)


@kernel
def _without_sentinels(scores: InFloats, pool: Indices, low: float, high: float) -> tuple[float, float]:
    """The range of the ordinary scores between `low` and `high`, which is that range if all are ordinary.

    A group that stands apart spans at most a thousandth of the range, so one pass without sorting
    finds the groups: one at each end and, when there are both masks and boosts, one between.
    """
    reach = _spread(low, high) / _GAP
    low_end, middle_start, middle_end, high_start = low, high, low, high
    lows = middles = highs = 0
    for item in pool:
        score = scores[item]
        if not low <= score <= high:
            continue
        if _spread(low, score) <= reach:
            low_end, lows = max(low_end, score), lows + 1
        elif _spread(score, high) <= reach:
            high_start, highs = min(high_start, score), highs + 1
        else:
            middle_start, middle_end, middles = min(middle_start, score), max(middle_end, score), middles + 1
            if _spread(middle_start, middle_end) > reach:
                return low, high
    below, above = _spread(low, low_end), _spread(high_start, high)
    if middles:
        between = _spread(middle_start, middle_end)
        if (
            middles >= _CROWD
            and between > 0
            and _stands_apart(_spread(low_end, middle_start), below, between)
            and _stands_apart(_spread(middle_end, high_start), between, above)
        ):
            return middle_start, middle_end
    elif _stands_apart(_spread(low_end, high_start), below, above):
        if below > 0 and below >= above and lows >= _CROWD:
            return low, low_end
        if above > 0 and above >= below and highs >= _CROWD:
            return high_start, high
    return low, high


@kernel
def min_max(arena: Arena, scores: InFloats, pool: Indices) -> Floats:
    """Scores scaled so that the pool's ordinary ones span [0, 1]. Sentinels fall outside."""
    low, high = math.inf, -math.inf
    for item in pool:
        low, high = lower(scores[item], low), higher(scores[item], high)
    wider = (-math.inf, math.inf)
    while (low, high) != wider:
        wider = (low, high)
        low, high = _without_sentinels(scores, pool, low, high)
    relevance = floats(arena, len(scores))
    shrink = 1.0 if high - low < math.inf else 0.5
    start, span = low * shrink, high * shrink - low * shrink
    for item in range(len(scores)):
        scaled = (scores[item] * shrink - start) / span if span > 0 else 1.0
        relevance[item] = lower(higher(scaled, -_FARTHEST), _FARTHEST)
    return relevance


@kernel
def _z_scores(scaled: Floats, ordinary: Indices, relevance: Floats) -> None:
    mean = variance = 0.0
    for item in ordinary:
        mean += scaled[item]
    mean /= len(ordinary)
    for item in ordinary:
        variance += (scaled[item] - mean) ** 2
    deviation = math.sqrt(variance / len(ordinary))
    if deviation > 0:
        for item in range(len(scaled)):
            relevance[item] = (scaled[item] - mean) / deviation


@kernel
def _ranks(arena: Arena, scores: InFloats, ordinary: Indices, ascending: InInts, relevance: Floats) -> None:
    """Equal scores share the best of their ranks."""
    is_ordinary = zeroed(flags(arena, len(scores)))
    for item in ordinary:
        is_ordinary[item] = 1
    rank, better, last_score = 0, 0, math.inf
    for place in range(len(ascending) - 1, -1, -1):
        item = ascending[place]
        if is_ordinary[item]:
            better, last_score = rank if scores[item] < last_score else better, scores[item]
            relevance[item], rank = 1 - better / max(len(ordinary) - 1, 1), rank + 1


@kernel
def normalize(
    arena: Arena, scores: InFloats, pool: Indices, scaled: Floats, normalization: int, ascending: InInts
) -> Floats:
    """Each candidate's relevance, given its `min_max` score. Ranks need the `ascending` order too."""
    if normalization == MIN_MAX:
        return scaled
    relevance = floats(arena, len(scores))
    for item in range(len(scores)):
        relevance[item] = scores[item] if normalization == NONE else scaled[item]
    if normalization != NONE:
        ordinary, count = indices(arena, len(pool)), 0
        for item in pool:
            ordinary[count] = item
            count += 0 <= scaled[item] <= 1
        if normalization == Z_SCORE:
            _z_scores(scaled, ordinary[:count], relevance)
        else:
            _ranks(arena, scores, ordinary[:count], ascending, relevance)
    return relevance


@inline
def as_weight(scaled: float) -> float:
    """A `min_max` score cut to [0, 1], for whatever needs a weight that is not negative."""
    return float(lower(higher(scaled, 0.0), 1.0))
