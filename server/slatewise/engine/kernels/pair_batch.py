"""Lays out the comparisons that candidates have yet to make, in the shape that similarities take."""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.jit.arena import floats, indices, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices

_BUCKETS = 128


class PairBatch(Struct):
    """A batch of comparisons: each candidate against the next TILE items of S that it has not seen."""

    operands: Indices  # By position in `Run.shown`: what to compare with. It is padded to fill a last tile.
    right: Indices  # TILE operands for each candidate.
    values: Floats
    sorted: Indices  # Scratch, with room for two batches of candidates.
    starts: Indices  # Scratch for `_group_by_seen`.


@kernel
def new_pair_batch(run: Run) -> PairBatch:
    """Room for the comparisons of one call of `refine`."""
    batch = new(run.arena, PairBatch)
    batch.operands = indices(run.arena, len(run.shown) + TILE)
    batch.right = indices(run.arena, MOST_REFINED * TILE)
    batch.values = floats(run.arena, MOST_REFINED * TILE)
    batch.sorted, batch.starts = indices(run.arena, 2 * MOST_REFINED), indices(run.arena, _BUCKETS + 1)
    return batch


@kernel
def _group_by_seen(run: Run, batch: PairBatch, items: Indices) -> None:
    """Put candidates with equal `seen` side by side, by a counting sort on its low bits."""
    seen, starts, copy = run.seen, zeroed(batch.starts), batch.right
    for index in range(len(items)):
        copy[index] = items[index]
        starts[seen[items[index]] % _BUCKETS + 1] += 1
    for bucket in range(_BUCKETS):
        starts[bucket + 1] += starts[bucket]
    for item in copy[: len(items)]:
        bucket = seen[item] % _BUCKETS
        items[starts[bucket]] = item
        starts[bucket] += 1


@inline
def lay_out_tiles(run: Run, batch: PairBatch, items: Indices) -> Indices:
    """Each candidate's next TILE operands. Long rows are reordered, so that those of S stay in the cache."""
    if run.long_rows and len(items) > TILE:
        _group_by_seen(run, batch, items)
    seen, operands, right = run.seen, batch.operands, batch.right
    for tile in range(len(items)):
        start, at = seen[items[tile]], TILE * tile
        w, x, y, z = operands[start], operands[start + 1], operands[start + 2], operands[start + 3]
        right[at], right[at + 1], right[at + 2], right[at + 3] = w, x, y, z
    return right[: TILE * len(items)]
