"""Each candidate's sum of distances to S, under any similarity: every candidate meets every pick."""

from slatewise.engine.kernels.space import compare_with
from slatewise.engine.kernels.strategy import Run
from slatewise.jit.arena import floats, new, zeroed
from slatewise.jit.kernel import kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats


class PairwiseSums(Struct):
    distance: Floats  # By place in the pool: the sum of 1 - similarity over shown[first:last].
    columns: Floats  # A ring buffer of the pool's similarities to each of the last `kept` items.
    kept: int
    first: int
    last: int


@kernel
def new_pairwise_sums(run: Run) -> PairwiseSums:
    """The sums for an empty S."""
    sums = new(run.arena, PairwiseSums)
    sums.kept = run.lookback if 0 < run.lookback < len(run.shown) else 1
    sums.distance = zeroed(floats(run.arena, len(run.pool)))
    sums.columns = floats(run.arena, sums.kept * len(run.pool))
    return sums


@kernel
def update_pairwise(run: Run, sums: PairwiseSums) -> None:
    """When an item leaves S the kept columns are summed again. Subtracting a huge one would lose the rest."""
    distance, only_grew = sums.distance, sums.first == run.first
    if not only_grew:
        zeroed(distance)
    for position in range(sums.last if only_grew else run.first, run.last):
        similarity = sums.columns[position % sums.kept * len(distance) :]
        if position >= sums.last:
            compare_with(run.space, run.pool, run.shown[position], similarity)
        for place in range(len(distance)):
            distance[place] += 1 - similarity[place]
    sums.first, sums.last = run.first, run.last
