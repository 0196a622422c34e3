"""Max-sum diversification (Borodin, Lee and Ye 2012).

    gain(i) = λ r(i) + (1 - λ) Σ over s in S of (1 - sim(i, s))

Gains rise as S grows, so a stale one bounds nothing: every candidate meets every pick.
"""

from slatewise.engine.kernels.space import compare_with
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides, window
from slatewise.jit.arena import floats, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats


@inline
def _gain(relevance_weight: float, relevance: float, distance: float) -> float:
    return relevance_weight * relevance + (1 - relevance_weight) * distance


class State(Struct):
    distance: Floats  # by place in the pool: the sum over shown[first:last]
    columns: Floats  # a ring of `kept` columns of similarities
    kept: int
    first: int
    last: int


@kernel
def start(run: Run) -> State:
    state = new(run.arena, State)
    state.kept = run.lookback if 0 < run.lookback < len(run.shown) else 1
    state.distance = zeroed(floats(run.arena, len(run.pool)))
    state.columns = floats(run.arena, state.kept * len(run.pool))
    return state


@inline
def _column(state: State, position: int) -> Floats:
    return state.columns[position % state.kept * len(state.distance) :]


@kernel
def advance(run: Run, state: State) -> bool:
    """When an item leaves S the kept columns are summed again. Subtracting a huge one would lose the rest."""
    distance, pool = state.distance, run.pool
    if state.first != run.first:
        zeroed(distance)
    for position in range(state.last if state.first == run.first else run.first, run.last):
        similarity = _column(state, position)
        if position >= state.last:
            compare_with(run.space, pool, run.shown[position], similarity)
        for place in range(len(distance)):
            distance[place] += 1 - similarity[place]
    state.first, state.last = run.first, run.last
    weight, relevance, gain = run.relevance_weight, run.relevance, run.gain
    if len(pool) == len(gain):  # then an item's place is its number, and this loop vectorises
        for item in range(len(gain)):
            gain[item] = _gain(weight, relevance[item], distance[item])
    else:
        for place in range(len(pool)):
            gain[pool[place]] = _gain(weight, relevance[pool[place]], distance[place])
    return True


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    kept = window(shape) if slides(shape) else 1
    work = (window(shape) + slides(shape)) * (pair + 2) + slides(shape) * kept
    return shape.candidates * work, 8 * shape.candidates * (1 + kept)
