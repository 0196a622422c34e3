"""Each candidate's highest similarity to the part of S that it has seen."""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.pair_batch import PairBatch, lay_out_tiles, new_pair_batch, split_by_lag
from slatewise.engine.kernels.sign_sketch import FIRST_GUESS, SignSketch, guess, new_sign_sketch
from slatewise.engine.kernels.space import compare, compare_with, first_pick_similarities
from slatewise.engine.kernels.strategy import Run
from slatewise.jit.arena import filled, floats, indices, new, zeroed
from slatewise.jit.bits import either, higher
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Floats, Indices


class Nearest(Struct):
    max_similarity: Floats  # By candidate. It is 0 while S is empty.
    closest: Indices  # By candidate, under a lookback: 1 + the position in `shown` of that maximum, or 0.
    first: int  # Where S began at the last `sync_with_shown`, or -1 if it was empty.
    batch: PairBatch
    sketch: SignSketch  # Unset without vectors, and under a lookback.


@kernel
def new_nearest(run: Run) -> Nearest:
    """No candidate has seen any of S yet."""
    nearest = new(run.arena, Nearest)
    nearest.max_similarity = floats(run.arena, len(run.gain))
    nearest.closest = zeroed(indices(run.arena, len(run.gain)))
    nearest.first, nearest.batch = -1, new_pair_batch(run)
    if location(run.space.rows) and not run.lookback and len(run.shown) > FIRST_GUESS:
        nearest.sketch = new_sign_sketch(run)
    return nearest


@kernel
def sync_with_shown(run: Run, nearest: Nearest) -> bool:
    """Take note of the present S. A candidate whose closest item has left it starts again.

    Returns whether any maximum may have fallen, which is when S was empty or has lost its oldest item.
    """
    first, last, only_grew = run.first, run.last, nearest.first == run.first
    if first < last:  # The newest item pads the last tile, since a repeat changes no maximum.
        for position in range(last - 1 if only_grew else first, last + TILE - 1):
            nearest.batch.operands[position] = run.shown[min(position, last - 1)]
    if only_grew:
        return False
    nearest.first, unseen = (first, run.space.lowest) if first < last else (-1, 0.0)
    if last == first + 1 and location(run.space.rows) and run.shown[first] == run.space.rows.first_pick:
        filled(run.seen, last if first_pick_similarities(run.space, nearest.max_similarity) else first)
        filled(nearest.closest, last)
        return True
    max_similarity, closest, seen = nearest.max_similarity, nearest.closest, run.seen
    for item in range(len(closest)):
        restart = closest[item] <= first
        max_similarity[item] = either(restart, unseen, max_similarity[item])
        seen[item] = either(restart, first, seen[item])
    return True


@inline
def _compare_with_newest(run: Run, nearest: Nearest, items: Indices) -> None:
    similarity, last, sliding = nearest.batch.values, run.last, run.lookback > 0
    compare_with(run.space, items, run.shown[last - 1], similarity)
    max_similarity, closest, seen = nearest.max_similarity, nearest.closest, run.seen
    for index in range(len(items)):
        item, most = items[index], similarity[index]
        if sliding:
            closest[item] = either(most >= max_similarity[item], last, closest[item])
        max_similarity[item], seen[item] = higher(most, max_similarity[item]), last


@inline
def _compare_with_next_tile(run: Run, nearest: Nearest, items: Indices) -> None:
    similarity, last, sliding = nearest.batch.values, run.last, run.lookback > 0
    operands, right = nearest.batch.operands, lay_out_tiles(run, nearest.batch, items)
    if last >= FIRST_GUESS and location(nearest.sketch):
        guess(run, nearest.sketch, nearest.batch, items)
    compare(run.space, items, right, similarity)
    max_similarity, closest, seen = nearest.max_similarity, nearest.closest, run.seen
    for tile in range(len(items)):
        item, at = items[tile], TILE * tile
        w, x, y, z = similarity[at], similarity[at + 1], similarity[at + 2], similarity[at + 3]
        most = higher(higher(w, x), higher(y, z))
        if sliding:
            position = seen[item] + either(z == most, 3, either(y == most, 2, either(x == most, 1, 0)))
            closest[item] = either(most >= max_similarity[item], min(position + 1, last), closest[item])
        step = TILE - (right[at + TILE - 1] != operands[seen[item] + TILE - 1])  # A guess is out of turn.
        max_similarity[item], seen[item] = higher(most, max_similarity[item]), min(seen[item] + step, last)


@inline
def compare_further(run: Run, nearest: Nearest, items: Indices) -> None:
    """Compare some candidates with the next few items of S that they have not seen."""
    nearly_done, behind = split_by_lag(run, nearest.batch, items)
    if len(nearly_done):
        _compare_with_newest(run, nearest, nearly_done)
    if len(behind):
        _compare_with_next_tile(run, nearest, behind)
