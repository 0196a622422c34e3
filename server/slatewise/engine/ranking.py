"""Score order: the higher score first, then the earlier candidate."""

import math

from slatewise.jit.arena import Arena, indices
from slatewise.jit.bits import lower
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Indices, InFloats


@inline
def outranks(scores: InFloats, one: int, other: int) -> bool:
    """Whether `one` comes before `other` in score order."""
    return bool((scores[one] > scores[other]) | ((scores[one] == scores[other]) & (one < other)))


@inline
def _sink(scores: InFloats, heap: Indices, size: int, at: int, item: int) -> None:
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
    floor = math.inf  # the last `count` all reach it. Without it, ascending scores would each enter the heap
    for item in items[len(items) - count :]:
        floor = lower(scores[item], floor)
    size = taken = 0
    while size < count:
        heap[size] = items[taken]
        size, taken = size + (scores[items[taken]] >= floor), taken + 1
    for at in range(count - 1, -1, -1):
        _sink(scores, heap, count, at, heap[at])
    worst = scores[heap[0]]
    for item in items[taken:]:
        if scores[item] > worst:
            _sink(scores, heap, count, 0, item)
            worst = scores[heap[0]]
    for size in range(count - 1, 0, -1):
        item, heap[size] = heap[size], heap[0]
        _sink(scores, heap, size, 0, item)
    return heap
