"""The cosine of the angle between two vectors. Negative values are kept."""

from slatewise.engine.compiled.kernel import kernel
from slatewise.engine.compiled.types import Floats, Indices
from slatewise.engine.shape import Shape
from slatewise.engine.similarity.rows import row_dots
from slatewise.engine.similarity.space import Space


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    row_dots(space.rows, left, right, out)
    inverse = space.rows.inverse
    for pair in range(len(left)):
        cosine = out[pair] * (inverse[left[pair]] * inverse[right[pair]])
        out[pair] = min(1.0, max(-1.0, cosine))  # rounding may leave it a hair outside


def cost(shape: Shape) -> float:
    return shape.dot + 2
