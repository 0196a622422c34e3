"""Score order: the higher score first, then the earlier candidate."""

import math

from slatewise.jit.arena import Arena, floats, indices, zeroed
from slatewise.jit.bits import higher, lower
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Floats, Indices, InFloats

LEADERS = 200
"""How many of the best scores set the scale. A slate is nearly always drawn from these."""

_RARELY_LEADERS = 20 * LEADERS  # From here on so few items qualify that a branch is well predicted.


@inline
def outranks(scores: InFloats, one: int, other: int) -> bool:
    """Whether `one` comes before `other` in score order."""
    return bool((scores[one] > scores[other]) | ((scores[one] == scores[other]) & (one < other)))


@inline
def _sift_down(scores: InFloats, heap: Indices, size: int, at: int, item: int) -> None:
    """Put `item` at or below `at`, in a heap that has its worst item on top."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += outranks(scores, heap[child], heap[min(child + 1, size - 1)])
        if outranks(scores, heap[child], item):
            break
        heap[at], at = heap[child], child
    heap[at] = item


@kernel
def best_by_score(arena: Arena, scores: InFloats, items: Indices, count: int) -> Indices:
    """The first `count` of `items` in score order. `items` ascend, and there are at least `count`."""
    heap = indices(arena, count)
    if count == 0:
        return heap
    # Nothing below the lowest of the last `count` can win. Skipping those keeps ascending scores quick.
    floor = math.inf
    for item in items[len(items) - count :]:
        floor = lower(scores[item], floor)
    size = taken = 0
    while size < count:
        heap[size] = items[taken]
        size, taken = size + (scores[items[taken]] >= floor), taken + 1
    for at in range(count - 1, -1, -1):
        _sift_down(scores, heap, count, at, heap[at])
    worst = scores[heap[0]]
    for item in items[taken:]:
        if scores[item] > worst:
            _sift_down(scores, heap, count, 0, item)
            worst = scores[heap[0]]
    for size in range(count - 1, 0, -1):
        item, heap[size] = heap[size], heap[0]
        _sift_down(scores, heap, size, 0, item)
    return heap


@kernel
def _nth_highest(values: Floats, rank: int) -> float:
    """The value with this rank, counted from 1, by quickselect. It overwrites `values`."""
    while True:
        first, middle, last = values[0], values[len(values) // 2], values[len(values) - 1]
        pivot = higher(lower(first, middle), lower(higher(first, middle), last))
        above = tied = 0
        for value in values:
            above += value > pivot
            tied += value == pivot
        if above < rank <= above + tied:
            return float(pivot)
        side = 1.0 if rank <= above else -1.0
        if rank > above:
            rank -= above + tied
        kept = 0
        for value in values:
            values[kept] = value
            kept += side * value > side * pivot
        values = values[:kept]


@kernel
def _keep_leaders(items: Indices, values: Floats, scratch: Floats) -> float:
    """Move the best LEADERS of `items` and their `values` to the front. Returns the lowest value kept."""
    for place in range(len(values)):
        scratch[place] = values[place]
    cutoff = _nth_highest(scratch[: len(values)], LEADERS)
    ties_left = LEADERS
    for value in values:
        ties_left -= value > cutoff
    kept = 0
    for place in range(len(values)):
        value = values[place]
        items[kept], values[kept] = items[place], value
        ties_left -= value == cutoff
        kept += (value > cutoff) | ((value == cutoff) & (ties_left >= 0))
    return cutoff


@inline
def _descend(scores: InFloats, items: Indices) -> bool:
    for place in range(1, len(items)):  # noqa: SIM110 (kernels have no generators)
        if scores[items[place]] > scores[items[place - 1]]:
            return False
    return True


@kernel
def leaders(arena: Arena, scores: InFloats, items: Indices, low: float, high: float) -> Indices:
    """The first LEADERS in score order of those `items` that score from `low` to `high`. `items` ascend.

    Every call needs these, so this avoids branching on scores: a heap would take three times as long.
    """
    if _descend(scores, items):  # Most retrievers give their candidates in score order.
        first, count = indices(arena, LEADERS), 0
        for item in items:
            first[count] = item
            count += (scores[item] > -math.inf) & (low <= scores[item]) & (scores[item] <= high)
            if count == LEADERS:
                break
        return first[:count]
    room = min(len(items) + 1, 4 * LEADERS)
    found, values, scratch = indices(arena, room), floats(arena, room), floats(arena, room)
    count, cutoff = 0, -math.inf
    for place, item in enumerate(items):
        score = scores[item]
        if place >= _RARELY_LEADERS and score <= cutoff:
            continue
        found[count], values[count] = item, score
        count += (score > cutoff) & (low <= score) & (score <= high)
        if count == room:
            count, cutoff = LEADERS, _keep_leaders(found, values, scratch)
    if count > LEADERS:
        _keep_leaders(found[:count], values[:count], scratch)
        count = LEADERS
    values, ordered, ties = values[:count], indices(arena, count), zeroed(indices(arena, count))
    for place in range(count):  # An item's rank is how many beat it. This inner loop vectorises.
        rank, own = 0, values[place]
        for value in values:
            rank += value > own
        ordered[rank + ties[rank]] = found[place]
        ties[rank] += 1
    return ordered
