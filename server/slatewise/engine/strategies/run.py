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
from slatewise.engine.similarity.space import Space

MOST_REFINED = 64
"""`refine` gets at most this many candidates at a time."""

_STRIDE = 4


class Run(Struct):
    arena: Arena
    space: Space
    intents: Intents
    relevance_weight: float
    relevance: Floats  # by candidate
    gain: Floats  # by candidate
    seen: Ints  # by candidate
    pool: Indices  # the candidates that were not filtered out and can be compared, shown ones included
    shown: Indices  # history, then the slate: those that can be compared. It is as long as it can get
    first: int
    last: int
    reach: Ints  # by position in `shown`: what `first` was when that item was chosen
    logarithmic: bool  # set by a strategy whose `gain` holds logarithms


class Pairs(Struct):
    """A batch of comparisons, each of a candidate with a position in `Run.shown`."""

    items: Indices
    positions: Indices
    earlier: Indices  # free for what the positions stand for
    values: Floats


@kernel
def new_pairs(arena: Arena) -> Pairs:
    """Room for the comparisons of one call of `refine`."""
    pairs, most = new(arena, Pairs), MOST_REFINED * _STRIDE
    pairs.items, pairs.positions = indices(arena, most), indices(arena, most)
    pairs.earlier, pairs.values = indices(arena, most), floats(arena, most)
    return pairs


@inline
def next_pairs(run: Run, pairs: Pairs, items: Indices) -> int:
    """List the next few items of S that each candidate has not seen, mark them seen, and count the pairs."""
    seen, last, left, positions = run.seen, run.last, pairs.items, pairs.positions
    count = 0
    for item in items:
        start = seen[item]
        for step in range(_STRIDE):  # writing too many is quicker than a branch that cannot be predicted
            left[count + step], positions[count + step] = item, start + step
        seen[item] = min(start + _STRIDE, last)
        count += seen[item] - start
    return count
