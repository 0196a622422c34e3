"""Max-sum diversification (Borodin, Lee and Ye 2012).

    gain(i) = λ r(i) + (1 - λ) Σ over s in S of (1 - sim(i, s))

Gains rise as S grows, so a stale one bounds nothing: every candidate meets every pick.
"""

from slatewise.engine.compiled.arena import floats, new, zeroed
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Floats
from slatewise.engine.shape import Shape, slides, window
from slatewise.engine.similarity.space import compare_with
from slatewise.engine.strategies.run import Run


class State(Struct):
    distance: Floats  # by place in the pool: the sum over shown[first:last]
    similarity: Floats
    first: int
    last: int


@kernel
def start(run: Run) -> State:
    state = new(run.arena, State)
    state.distance = zeroed(floats(run.arena, len(run.pool)))
    state.similarity = floats(run.arena, len(run.pool))
    return state


@inline
def _add_distances(run: Run, state: State, first: int, last: int, sign: float) -> None:
    distance, similarity = state.distance, state.similarity
    for earlier in run.shown[first:last]:
        compare_with(run.space, run.pool, earlier, similarity)
        for place in range(len(distance)):
            distance[place] += sign * (1 - similarity[place])


@kernel
def advance(run: Run, state: State) -> bool:
    _add_distances(run, state, state.first, min(run.first, state.last), -1.0)
    _add_distances(run, state, max(run.first, state.last), run.last, 1.0)
    state.first, state.last = run.first, run.last
    weight, pool, relevance, gain, distance = (
        run.relevance_weight,
        run.pool,
        run.relevance,
        run.gain,
        state.distance,
    )
    for place in range(len(pool)):
        gain[pool[place]] = weight * relevance[pool[place]] + (1 - weight) * distance[place]
    return True


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    return shape.candidates * (window(shape) + 2 * slides(shape)) * (pair + 2), 16 * shape.candidates
