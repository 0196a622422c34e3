"""A plug-in written from the manual of version 0.1.0, with every name that it offered. Do not update it.

The strategy is MMR with `refine`, and the similarity is Jaccard's.
"""

from slatewise.plugin import (
    FAN,
    Floats,
    Indices,
    Ints,
    Reads,
    Run,
    Shape,
    SimilarityKind,
    Singles,
    Space,
    Strategy,
    Struct,
    column_of,
    compare_with,
    filled,
    floats,
    inline,
    ints,
    kernel,
    new,
    slides,
    values_of,
    vectors_of,  # noqa: F401
    window,
    zeroed,
)

STRATEGY = Strategy("released_plugin", over_intents=False, similarities=("old_jaccard",))
SIMILARITY = SimilarityKind("released_plugin", reads=Reads.ATTRIBUTE, lowest=0, zero_is_missing=False)


class State(Struct):
    similarity: Floats
    closest: Floats
    unused_ints: Ints
    unused_singles: Singles


@kernel
def start(run: Run) -> State:
    state = new(run.arena, State)
    state.similarity, state.closest = floats(run.arena, len(run.pool)), floats(run.arena, len(run.pool))
    state.unused_ints = zeroed(ints(run.arena, 1))
    return state


@kernel
def advance(run: Run, state: State) -> bool:
    for item in run.pool:
        run.gain[item] = run.relevance_weight * run.relevance[item]
    return True


@kernel
def refine(run: Run, state: State, items: Indices) -> None:
    closest, weight = filled(state.closest, 0.0), run.relevance_weight
    for earlier in run.shown[run.first : run.last]:
        compare_with(run.space, items, earlier, state.similarity)
        for place in range(len(items)):
            closest[place] = max(closest[place], state.similarity[place])
    for place in range(len(items)):
        item = items[place]
        run.gain[item] = weight * run.relevance[item] - (1 - weight) * closest[place]
        run.seen[item] = run.last


@inline
def _shared(column, one, other):
    shared = 0
    for position in values_of(column, one):
        for other_position in values_of(column, other):
            shared += column.codes[position] == column.codes[other_position]
    return shared


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    column = column_of(space, attribute)
    for pair in range(len(right)):
        one, other = left[pair // FAN], right[pair]
        shared = _shared(column, one, other)
        out[pair] = shared / max(len(values_of(column, one)) + len(values_of(column, other)) - shared, 1)


def cost(shape: Shape, pair: float | None = None):
    if pair is None:
        return shape.dim + shape.dot + shape.widest**2
    rest = shape.history + shape.lookback + shape.types + shape.capacity + slides(shape)
    return shape.candidates * shape.slots + rest, 16 * shape.candidates


def refine_cost(shape: Shape, pair: float) -> float:
    return window(shape) * pair
