"""T, the sum of the vectors of S.

When a similarity is an inner product, a candidate's similarities to all of S add up to v·T. That is one
product however long S is, and Cauchy-Schwarz bounds it without reading v at all.
"""

import math

from slatewise.engine.kernels.dots import ScaledRows
from slatewise.engine.kernels.rows import add_row, squared_length
from slatewise.engine.kernels.strategy import Run
from slatewise.jit.arena import floats, new, singles, zeroed
from slatewise.jit.kernel import kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Singles


class VectorSum(Struct):
    vectors: ScaledRows
    rounding: float  # A float32 inner product is off by well under this times its two vectors' lengths.
    precise: Floats  # The sum over shown[first:last].
    total: Singles  # The same in float32, which is what products are taken with.
    length: float  # The length of `total`.
    first: int
    last: int


@kernel
def new_vector_sum(run: Run, vectors: ScaledRows) -> VectorSum:
    """The sum of an empty S."""
    summed, width = new(run.arena, VectorSum), run.space.rows.width
    summed.vectors, summed.rounding = vectors, (width + 64) * 2.0**-22
    summed.precise, summed.total = zeroed(floats(run.arena, width)), zeroed(singles(run.arena, width))
    return summed


@kernel
def _add(run: Run, summed: VectorSum, item: int, sign: float) -> None:
    precise, total = summed.precise, zeroed(summed.total)
    add_row(run.space.rows, item, sign * summed.vectors.factor[item], total)
    for index in range(len(total)):
        precise[index] += total[index]
        total[index] = precise[index]


@kernel
def update_sum(run: Run, summed: VectorSum) -> None:
    """Take out the items that have left S, and add those that have joined it."""
    for item in run.shown[summed.first : min(run.first, summed.last)]:
        _add(run, summed, item, -1.0)
    for item in run.shown[max(run.first, summed.last) : run.last]:
        _add(run, summed, item, 1.0)
    summed.first, summed.last, summed.length = run.first, run.last, math.sqrt(squared_length(summed.total))
