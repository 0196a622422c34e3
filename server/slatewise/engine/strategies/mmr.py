"""Maximal marginal relevance (Carbonell and Goldstein 1998).

    gain(i) = λ r(i) - (1 - λ) max over s in S of sim(i, s)

The maximum over part of S is no larger than the maximum over all of it, so a gain that has seen
only part of S is an upper bound. Most candidates never need to see the rest.
"""

from slatewise.engine.compiled.arena import filled, floats, ints, new
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Floats, Indices, Ints
from slatewise.engine.shape import Shape, slides, window
from slatewise.engine.similarity.space import compare
from slatewise.engine.strategies.run import Pairs, Run, new_pairs, next_pairs


@inline
def gain(relevance_weight: float, relevance: float, max_similarity: float) -> float:
    return relevance_weight * relevance - (1 - relevance_weight) * max_similarity


class State(Struct):
    max_similarity: Floats  # by candidate, over the part of S that it has seen
    closest: Ints  # by candidate: the position in `shown` that gave it, or -1
    first: int  # where S began when the bounds were written, or -1 if it was empty
    pairs: Pairs


@kernel
def start(run: Run) -> State:
    state, count = new(run.arena, State), len(run.relevance)
    state.max_similarity, state.closest = floats(run.arena, count), filled(ints(run.arena, count), -1)
    state.first, state.pairs = -1, new_pairs(run.arena)
    return state


@kernel
def advance(run: Run, state: State) -> bool:
    """While S only grows, the bounds hold. A candidate whose closest item has left S starts again."""
    if state.first == run.first:
        return False
    first, empty, weight = run.first, run.first == run.last, run.relevance_weight
    state.first = -1 if empty else first
    unseen = 0.0 if empty else run.space.lowest
    relevance, gains, seen = run.relevance, run.gain, run.seen
    max_similarity, closest = state.max_similarity, state.closest
    for item in range(len(relevance)):
        again = closest[item] < first
        max_similarity[item] = unseen if again else max_similarity[item]
        seen[item] = first if again else seen[item]
        gains[item] = gain(weight, relevance[item], max_similarity[item])
    return True


@kernel
def refine(run: Run, state: State, items: Indices) -> None:
    pairs, max_similarity, closest = state.pairs, state.max_similarity, state.closest
    count = next_pairs(run, pairs, items)
    candidates, positions, similarities = pairs.items[:count], pairs.positions, pairs.values
    for pair in range(count):
        pairs.earlier[pair] = run.shown[positions[pair]]
    compare(run.space, candidates, pairs.earlier, similarities)
    for pair in range(count):
        item = candidates[pair]
        closest[item] = positions[pair] if similarities[pair] >= max_similarity[item] else closest[item]
        max_similarity[item] = max(max_similarity[item], similarities[pair])
    for item in items:
        run.gain[item] = gain(run.relevance_weight, run.relevance[item], max_similarity[item])


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    comparisons = window(shape) * (1 + slides(shape))
    return shape.candidates * comparisons * (pair + 4), 16 * shape.candidates
