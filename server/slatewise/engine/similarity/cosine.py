"""The cosine of the angle between two vectors. Negative values are kept."""

from slatewise.engine.shape import Shape
from slatewise.engine.similarity.rows import add_anchor_products, inner_products
from slatewise.engine.similarity.space import Space
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    inner_products(space.rows, space.rows.units, left, right, 1.0, out)


@kernel
def recall(space: Space, weight: float, out: Floats) -> None:
    add_anchor_products(space.rows, space.rows.units, 1.0, weight, out)


def cost(shape: Shape) -> float:
    return shape.dot + 2
