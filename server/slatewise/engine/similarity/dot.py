"""The raw inner product of two vectors."""

from slatewise.engine.compiled.kernel import kernel
from slatewise.engine.compiled.types import Floats, Indices
from slatewise.engine.shape import Shape
from slatewise.engine.similarity.rows import row_dots
from slatewise.engine.similarity.space import Space


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    row_dots(space.rows, left, right, out)
    scale = space.rows.scale
    for pair in range(len(left)):
        out[pair] *= scale[left[pair]] * scale[right[pair]]


def cost(shape: Shape) -> float:
    return shape.dot + 2
