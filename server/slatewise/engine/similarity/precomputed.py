"""The request's own n x n matrix: row i, column j is how similar candidate i is to an earlier j."""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    matrix, source, count = space.matrix, space.source, space.candidates
    left_stride, right_stride = (1, count) if space.swapped else (count, 1)
    for pair in range(len(right)):
        out[pair] = matrix[source[left[pair // TILE]] * left_stride + source[right[pair]] * right_stride]


def cost(shape: Shape) -> float:
    return 15
