"""The raw inner product of two vectors."""

from slatewise.engine.shape import Shape
from slatewise.engine.similarity.rows import LARGEST, add_anchor_products, inner_products
from slatewise.engine.similarity.space import Space
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    inner_products(space.rows, space.rows.vectors, left, right, LARGEST, out)


@kernel
def recall(space: Space, weight: float, out: Floats) -> None:
    add_anchor_products(space.rows, space.rows.vectors, LARGEST, weight, out)


def cost(shape: Shape) -> float:
    return shape.dot + 2
