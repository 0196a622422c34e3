"""Differ from the item just before: gain = λr - (1 - λ) sim(i, the newest of S)."""

from slatewise.plugin import Floats, Run, Shape, Struct, compare_with, floats, kernel, new, zeroed


class State(Struct):
    similarity: Floats  # by place in the pool


@kernel
def start(run: Run) -> State:
    state = new(run.arena, State)
    state.similarity = floats(run.arena, len(run.pool))
    return state


@kernel
def advance(run: Run, state: State) -> bool:
    similarity, weight = zeroed(state.similarity), run.relevance_weight
    if run.last > run.first:
        compare_with(run.space, run.pool, run.shown[run.last - 1], similarity)
    for place in range(len(run.pool)):
        item = run.pool[place]
        run.gain[item] = weight * run.relevance[item] - (1 - weight) * similarity[place]
    return True


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    return shape.candidates * shape.slots * (pair + 2), 8 * shape.candidates
