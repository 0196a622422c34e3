"""Each candidate's highest similarity to the part of S that it has seen."""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.pair_batch import PairBatch, lay_out_tiles, new_pair_batch
from slatewise.engine.kernels.sign_sketch import FIRST_GUESS, SignSketch, guess, new_sign_sketch
from slatewise.engine.kernels.space import compare, compare_with, first_pick_similarities
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.engine.kernels.witnesses import (
    Witnesses,
    enrol,
    new_witnesses,
    offer_newest,
    slide,
    start_witnesses,
)
from slatewise.jit.arena import filled, floats, new
from slatewise.jit.bits import either, higher
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Floats, Indices


class Nearest(Struct):
    max_similarity: Floats  # By candidate. It is 0 while S is empty.
    first: int  # Where S began at the last `sync_with_shown`, or -1 if it was empty.
    batch: PairBatch
    witnesses: Witnesses  # Set under a lookback.
    sketch: SignSketch  # Unset without vectors, and under a lookback.


@kernel
def new_nearest(run: Run) -> Nearest:
    """No candidate has seen any of S yet."""
    nearest = new(run.arena, Nearest)
    nearest.max_similarity = floats(run.arena, len(run.gain))
    nearest.first, nearest.batch = -1, new_pair_batch(run)
    if run.lookback:
        nearest.witnesses = new_witnesses(run, nearest.max_similarity, nearest.batch)
    elif location(run.space.rows) and len(run.shown) > FIRST_GUESS:
        nearest.sketch = new_sign_sketch(run)
    return nearest


@kernel
def _restart_all(run: Run, nearest: Nearest) -> None:
    """S is empty, or was until now. Similarities to the first pick may be known from reading the vectors."""
    first, last, rows = run.first, run.last, run.space.rows
    known = last == first + 1 and location(rows) != 0 and run.shown[first] == rows.first_pick
    if known:
        filled(run.seen, last if first_pick_similarities(run.space, nearest.max_similarity) else first)
    else:
        filled(run.seen, first)
        filled(nearest.max_similarity, run.space.lowest if first < last else 0.0)
    if run.lookback and first < last:
        start_witnesses(run, nearest.witnesses, known)


@kernel
def sync_with_shown(run: Run, nearest: Nearest) -> tuple[bool, Indices]:
    """Take note of the present S. Returns whether any maximum may have changed, or else those that have."""
    first, last, before = run.first, run.last, nearest.first
    nearest.first = first if first < last else -1
    if first < last:  # The newest item pads the last tile, since a repeat changes no maximum.
        for position in range(last - 1 if before >= 0 else first, last + TILE - 1):
            nearest.batch.operands[position] = run.shown[min(position, last - 1)]
    if before < 0 or first == last:
        _restart_all(run, nearest)
        return True, run.pool[:0]
    return (False, run.pool[:0]) if before == first else slide(run, nearest.witnesses)


@inline
def _compare_with_newest(run: Run, nearest: Nearest, items: Indices) -> None:
    similarity, max_similarity, seen, last = nearest.batch.values, nearest.max_similarity, run.seen, run.last
    compare_with(run.space, items, run.shown[last - 1], similarity)
    if run.lookback:
        offer_newest(run, nearest.witnesses, items, similarity)
    else:
        for index, item in enumerate(items):
            max_similarity[item], seen[item] = higher(similarity[index], max_similarity[item]), last


@inline
def _compare_with_next_tile(run: Run, nearest: Nearest, items: Indices) -> None:
    similarity, last, sliding = nearest.batch.values, run.last, run.lookback > 0
    operands, right = nearest.batch.operands, lay_out_tiles(run, nearest.batch, items)
    if last >= FIRST_GUESS and location(nearest.sketch):
        guess(run, nearest.sketch, nearest.batch, items)
    compare(run.space, items, right, similarity)
    max_similarity, seen = nearest.max_similarity, run.seen
    for tile in range(len(items)):
        item, at = items[tile], TILE * tile
        w, x, y, z = similarity[at], similarity[at + 1], similarity[at + 2], similarity[at + 3]
        most = higher(higher(w, x), higher(y, z))
        if sliding:
            position = seen[item] + either(z == most, 3, either(y == most, 2, either(x == most, 1, 0)))
            until = nearest.witnesses.until
            until[item] = either(most > max_similarity[item], min(position + 1, last), until[item])
        step = TILE - (right[at + TILE - 1] != operands[seen[item] + TILE - 1])  # A guess is out of turn.
        max_similarity[item], seen[item] = higher(most, max_similarity[item]), min(seen[item] + step, last)


@inline
def _split(run: Run, nearest: Nearest, items: Indices) -> tuple[Indices, Indices]:
    """The candidates to compare with the newest item alone, four of which share a tile; and the others."""
    near, far, count = nearest.batch.sorted, nearest.batch.sorted[MOST_REFINED:], 0
    seen, first, newest, sliding = run.seen, run.first, run.last - 1, run.lookback > 0
    for index, item in enumerate(items):
        near[count] = far[index - count] = item
        if sliding:
            count += (seen[item] == newest) | (nearest.witnesses.until[item] <= first)
        else:
            count += seen[item] == newest
    return near[:count], far[: len(items) - count]


@inline
def compare_further(run: Run, nearest: Nearest, items: Indices) -> None:
    """Compare some candidates with a few more items of S."""
    if run.lookback:
        enrol(run, nearest.witnesses, items)
    with_newest, behind = _split(run, nearest, items)
    if len(with_newest):
        _compare_with_newest(run, nearest, with_newest)
    if len(behind):
        _compare_with_next_tile(run, nearest, behind)
