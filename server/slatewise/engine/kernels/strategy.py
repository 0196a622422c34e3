"""What a strategy sees of one run of the selection loop, and what it must supply.

A strategy is a module with these kernels, where `State` is a `Struct` of its own:

    def start(run: Run) -> State
    def advance(run: Run, state: State) -> bool
    def refine(run: Run, state: State, items: Indices) -> None      # optional

`advance` is called before each slot, once S is `run.shown[run.first : run.last]`. Afterwards
`run.gain[i]` must be candidate i's gain, and `advance` returns whether it changed any.

A strategy with `refine` may leave an upper bound there instead, with `run.seen[i] < run.last`. The
loop then has it refine only the candidates whose bound could still win, again and again until each has
lost or has `seen[i] == run.last`, when its gain is exact. The slate is the same either way.

The module also has `cost(shape, pair) -> (nanoseconds, bytes)`, its worst case for a request of that
`Shape` when one similarity takes `pair` nanoseconds. With `refine_cost(shape, pair)`, the nanoseconds
that refining one candidate takes, `cost` leaves refining out, and the loop charges what it really uses.
"""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.intents import Intents
from slatewise.engine.kernels.space import BATCH, Space
from slatewise.jit.arena import Arena
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, InBytes, Indices, Ints

MOST_REFINED = BATCH // TILE
"""`refine` gets at most this many candidates at a time, and may reorder them."""


class Kept(Struct):
    """Where a strategy may keep work that no λ changes, for its later runs on the same candidates."""

    arena: Arena  # Its memory outlives the run.
    state: int  # The address of what was kept, or 0.


class Run(Struct):
    arena: Arena
    space: Space
    intents: Intents
    relevance_weight: float
    relevance: Floats  # By candidate. It may change between slots, so read it whenever a gain is written.
    unrelated: float  # The similarity of two unrelated items: 0, or more in a narrow cone.
    gain: Floats  # By candidate.
    seen: Indices  # By candidate: its gain takes account of the items of S before this position.
    pool: Indices  # The candidates that were not filtered out and can be compared, shown ones included.
    ordinary: Indices  # The candidates that set the scale of relevance, so no pins and no outliers.
    shown: Indices  # The history and then the slate, without items that cannot be compared. Filled to `last`.
    lookback: int  # S is never longer than this, unless it is 0.
    first: int
    last: int
    reach: Ints  # By position in `shown`: what `first` was when that item was chosen.
    long_rows: bool  # Whether a few vectors fill the first-level cache.
    cancelled: InBytes  # empty, or one byte: once it is set, `start` may leave its work unfinished
    unplanned: (
        int  # `advance` adds any work that `cost` left out, in candidates refined. The loop charges it.
    )
    common_gain: float  # A term of every gain that a strategy has left out of `gain`, to keep bounds valid.
    logarithmic: bool  # A strategy sets this if its `gain` holds logarithms.
    kept: Kept  # Unset unless many values of λ are being tried.
