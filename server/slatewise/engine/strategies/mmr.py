"""Maximal marginal relevance (Carbonell and Goldstein 1998).

    gain(i) = λ r(i) - (1 - λ) max over s in S of sim(i, s)

The maximum over part of S is no larger than the maximum over all of it, so a gain that has seen
only part of S is an upper bound. Most candidates never need to see the rest.
"""

from slatewise.engine.compiled.arena import indices, new, zeroed
from slatewise.engine.compiled.bits import either, higher, lower
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Indices
from slatewise.engine.shape import Shape, slides, window
from slatewise.engine.similarity.dots import FAN
from slatewise.engine.similarity.space import compare, compare_with
from slatewise.engine.strategies.run import Fans, Run, new_fans, split_by_lag, spread_fans


@inline
def gain(relevance_weight: float, relevance: float, max_similarity: float) -> float:
    return relevance_weight * relevance - (1 - relevance_weight) * max_similarity


class State(Struct):
    closest: Indices  # by candidate: 1 + its closest item's position in `shown`, or 0. For a lookback
    first: int  # where S began when the bounds were written, or -1 if it was empty
    fans: Fans


@kernel
def start(run: Run) -> State:
    state = new(run.arena, State)
    state.closest, state.first, state.fans = zeroed(indices(run.arena, len(run.gain))), -1, new_fans(run)
    return state


@kernel
def advance(run: Run, state: State) -> bool:
    """While S only grows, the bounds hold. A candidate whose closest item has left S starts again."""
    first, last, known = run.first, run.last, state.first == run.first
    for position in range(last - 1 if known else first, last + FAN - 1 if first < last else 0):
        state.fans.numbers[position] = run.shown[min(position, last - 1)]  # meeting one twice does no harm
    if known:
        return False
    state.first = first if first < last else -1
    weight, unseen = run.relevance_weight, run.space.lowest if first < last else 0.0
    relevance, gains, seen, closest = run.relevance, run.gain, run.seen, state.closest
    for item in range(len(gains)):
        bound, again = gain(weight, relevance[item], unseen), closest[item] <= first
        gains[item], seen[item] = either(again, bound, gains[item]), either(again, first, seen[item])
    return True


@inline
def _meet_newest(run: Run, state: State, items: Indices) -> None:
    similarity, last = state.fans.values, run.last
    compare_with(run.space, items, run.shown[last - 1], similarity)
    weight, relevance, gains, seen, closest = (
        run.relevance_weight,
        run.relevance,
        run.gain,
        run.seen,
        state.closest,
    )
    for index in range(len(items)):
        item = items[index]
        bound = gain(weight, relevance[item], similarity[index])
        closest[item] = either(bound < gains[item], last, closest[item])
        gains[item], seen[item] = lower(bound, gains[item]), last


@inline
def _meet_next_four(run: Run, state: State, items: Indices) -> None:
    similarity, last, sliding = state.fans.values, run.last, run.lookback > 0
    compare(run.space, items, spread_fans(run, state.fans, items), similarity)
    weight, relevance, gains, seen, closest = (
        run.relevance_weight,
        run.relevance,
        run.gain,
        run.seen,
        state.closest,
    )
    for fan in range(len(items)):
        item, at = items[fan], FAN * fan
        w, x, y, z = similarity[at], similarity[at + 1], similarity[at + 2], similarity[at + 3]
        most = higher(higher(w, x), higher(y, z))
        bound = gain(weight, relevance[item], most)
        if sliding:
            position = seen[item] + either(z == most, 3, either(y == most, 2, either(x == most, 1, 0)))
            closest[item] = either(bound < gains[item], min(position + 1, last), closest[item])
        gains[item], seen[item] = lower(bound, gains[item]), min(seen[item] + FAN, last)


@kernel
def refine(run: Run, state: State, items: Indices) -> None:
    nearly_done, behind = split_by_lag(run, state.fans, items)
    if len(nearly_done):
        _meet_newest(run, state, nearly_done)
    if len(behind):
        _meet_next_four(run, state, behind)


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    comparisons = window(shape) * (1 + slides(shape)) + shape.slots / 2
    return (shape.candidates - shape.slots / 2) * comparisons * (pair + 4), 16 * shape.candidates
