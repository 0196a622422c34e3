"""Each candidate's highest similarity to the part of S that it has seen."""

from slatewise.engine.similarity.dots import FAN
from slatewise.engine.similarity.space import compare, compare_with, recall_anchor
from slatewise.engine.strategies.fans import Fans, new_fans, split_by_lag, spread_fans
from slatewise.engine.strategies.guesses import FIRST_GUESS, Guesses, guess, new_guesses
from slatewise.engine.strategies.run import Run
from slatewise.jit.arena import filled, floats, indices, new, zeroed
from slatewise.jit.bits import either, higher
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Floats, Indices


class Nearest(Struct):
    max_similarity: Floats  # by candidate; 0 while S is empty
    closest: Indices  # by candidate, under a lookback: 1 + the position in `shown` that gave it, or 0
    first: int  # where S began at the last `follow`, or -1 if it was empty
    fans: Fans
    guesses: Guesses  # unset without vectors, and under a lookback


@kernel
def new_nearest(run: Run) -> Nearest:
    """Nothing seen yet."""
    nearest = new(run.arena, Nearest)
    nearest.max_similarity = floats(run.arena, len(run.gain))
    nearest.closest = zeroed(indices(run.arena, len(run.gain)))
    nearest.first, nearest.fans = -1, new_fans(run)
    if location(run.space.rows) and not run.lookback and len(run.shown) > FIRST_GUESS:
        nearest.guesses = new_guesses(run)
    return nearest


@kernel
def follow(run: Run, nearest: Nearest) -> bool:
    """Take note of the present S. A candidate whose closest item is not in it starts again.

    Returns whether any may have, which is when S was empty or has lost its oldest item.
    """
    first, last, only_grew = run.first, run.last, nearest.first == run.first
    for position in range(last - 1 if only_grew else first, last + FAN - 1 if first < last else 0):
        nearest.fans.numbers[position] = run.shown[min(position, last - 1)]  # twice does no harm
    if only_grew:
        return False
    nearest.first, unseen = (first, run.space.lowest) if first < last else (-1, 0.0)
    if last == first + 1 and location(run.space.rows) and run.shown[first] == run.space.rows.anchor:
        filled(run.seen, last if recall_anchor(run.space, nearest.max_similarity) else first)
        filled(nearest.closest, last)
        return True
    max_similarity, closest, seen = nearest.max_similarity, nearest.closest, run.seen
    for item in range(len(closest)):
        again = closest[item] <= first
        max_similarity[item] = either(again, unseen, max_similarity[item])
        seen[item] = either(again, first, seen[item])
    return True


@inline
def _meet_newest(run: Run, nearest: Nearest, items: Indices) -> None:
    similarity, last, sliding = nearest.fans.values, run.last, run.lookback > 0
    compare_with(run.space, items, run.shown[last - 1], similarity)
    max_similarity, closest, seen = nearest.max_similarity, nearest.closest, run.seen
    for index in range(len(items)):
        item, most = items[index], similarity[index]
        if sliding:
            closest[item] = either(most >= max_similarity[item], last, closest[item])
        max_similarity[item], seen[item] = higher(most, max_similarity[item]), last


@inline
def _meet_next_four(run: Run, nearest: Nearest, items: Indices) -> None:
    similarity, last, sliding = nearest.fans.values, run.last, run.lookback > 0
    numbers, right = nearest.fans.numbers, spread_fans(run, nearest.fans, items)
    if last >= FIRST_GUESS and location(nearest.guesses):
        guess(run, nearest.guesses, nearest.fans, items)
    compare(run.space, items, right, similarity)
    max_similarity, closest, seen = nearest.max_similarity, nearest.closest, run.seen
    for fan in range(len(items)):
        item, at = items[fan], FAN * fan
        w, x, y, z = similarity[at], similarity[at + 1], similarity[at + 2], similarity[at + 3]
        most = higher(higher(w, x), higher(y, z))
        if sliding:
            position = seen[item] + either(z == most, 3, either(y == most, 2, either(x == most, 1, 0)))
            closest[item] = either(most >= max_similarity[item], min(position + 1, last), closest[item])
        step = FAN - (right[at + FAN - 1] != numbers[seen[item] + FAN - 1])  # a guess will be met again
        max_similarity[item], seen[item] = higher(most, max_similarity[item]), min(seen[item] + step, last)


@inline
def look_further(run: Run, nearest: Nearest, items: Indices) -> None:
    """Compare some candidates with the next few items of S that they have not seen."""
    nearly_done, behind = split_by_lag(run, nearest.fans, items)
    if len(nearly_done):
        _meet_newest(run, nearest, nearly_done)
    if len(behind):
        _meet_next_four(run, nearest, behind)
