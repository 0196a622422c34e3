"""What a strategy sees of one run of the selection loop, and what it must supply.

A strategy is a module with these kernels, where `State` is a `Struct` of its own:

    def start(run: Run) -> State
    def advance(run: Run, state: State) -> bool
    def refine(run: Run, state: State, items: Indices) -> None      # optional

`advance` is called before each slot, once S is `run.shown[run.first : run.last]`. Afterwards
`run.gain[i]` must be candidate i's gain, and `advance` returns whether it changed any.

A strategy with `refine` may leave an upper bound there instead, with `run.seen[i] < run.last`. The
loop then has it refine only the candidates whose bound could still win: each call lowers their
bounds and raises their `seen`, and at `run.last` a gain is exact. The slate is the same either way.

The module also has `cost(shape, pair) -> (nanoseconds, bytes)`, its worst case for a request of that
`Shape` when one similarity takes `pair` nanoseconds.
"""

from slatewise.engine.compiled.arena import Arena, floats, indices, new
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Floats, Indices, Ints
from slatewise.engine.intents.model import Intents
from slatewise.engine.similarity.dots import FAN
from slatewise.engine.similarity.space import BATCH, Space

MOST_REFINED = BATCH // FAN
"""`refine` gets at most this many candidates at a time, and may reorder them."""


class Run(Struct):
    arena: Arena
    space: Space
    intents: Intents
    relevance_weight: float
    relevance: Floats  # by candidate
    gain: Floats  # by candidate
    seen: Indices  # by candidate
    pool: Indices  # the candidates that were not filtered out and can be compared, shown ones included
    shown: Indices  # history, then the slate: those that can be compared. It is as long as it can get
    lookback: int  # S is never longer than this, unless it is 0
    first: int
    last: int
    reach: Ints  # by position in `shown`: what `first` was when that item was chosen
    long_rows: bool  # a few of them fill the first-level cache
    logarithmic: bool  # set by a strategy whose `gain` holds logarithms


class Fans(Struct):
    """A batch of comparisons: each candidate against the next FAN items of S that it has not seen."""

    numbers: Indices  # by position in `Run.shown`: what stands for that item, with FAN - 1 to spare
    right: Indices  # FAN of those for each candidate
    values: Floats
    sorted: Indices  # scratch for `split_by_lag`


@kernel
def new_fans(run: Run) -> Fans:
    """Room for the comparisons of one call of `refine`."""
    fans = new(run.arena, Fans)
    fans.numbers = indices(run.arena, len(run.shown) + FAN)
    fans.right, fans.values = indices(run.arena, MOST_REFINED * FAN), floats(run.arena, MOST_REFINED * FAN)
    fans.sorted = indices(run.arena, 2 * MOST_REFINED)
    return fans


@inline
def split_by_lag(run: Run, fans: Fans, items: Indices) -> tuple[Indices, Indices]:
    """The candidates that lack only the newest item of S, four of which can share a fan; and the others."""
    seen, newest, near, far = run.seen, run.last - 1, fans.sorted, fans.sorted[MOST_REFINED:]
    count = 0
    for index in range(len(items)):
        near[count] = far[index - count] = items[index]
        count += seen[items[index]] == newest
    return near[:count], far[: len(items) - count]


@kernel
def _sort_by_seen(run: Run, items: Indices) -> None:
    seen = run.seen
    for index in range(1, len(items)):
        item, at = items[index], index
        while at > 0 and seen[items[at - 1]] > seen[item]:
            items[at], at = items[at - 1], at - 1
        items[at] = item


@inline
def spread_fans(run: Run, fans: Fans, items: Indices) -> Indices:
    """What each candidate meets next. Long rows are taken in an order that keeps those of S in the cache."""
    if run.long_rows:
        _sort_by_seen(run, items)
    seen, numbers, right = run.seen, fans.numbers, fans.right
    for fan in range(len(items)):
        start, at = seen[items[fan]], FAN * fan
        w, x, y, z = numbers[start], numbers[start + 1], numbers[start + 2], numbers[start + 3]
        right[at], right[at + 1], right[at + 2], right[at + 3] = w, x, y, z
    return right[: FAN * len(items)]
