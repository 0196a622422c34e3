"""The raw inner product of two vectors."""

from slatewise.engine.kernels.rows import LARGEST, add_first_pick_products, inner_products
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    inner_products(space.rows, space.rows.vectors, left, right, LARGEST, out)


@kernel
def cached_similarities(space: Space, weight: float, out: Floats) -> None:
    add_first_pick_products(space.rows, space.rows.vectors, LARGEST, weight, out)


def cost(shape: Shape) -> float:
    return shape.dot + 2
