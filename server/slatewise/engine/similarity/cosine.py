"""The cosine of the angle between two vectors. Negative values are kept."""

from slatewise.engine.kernels.rows import add_first_pick_products, inner_products
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    inner_products(space.rows, space.rows.units, left, right, 1.0, out)


@kernel
def cached_similarities(space: Space, weight: float, out: Floats) -> None:
    add_first_pick_products(space.rows, space.rows.units, 1.0, weight, out)


def cost(shape: Shape) -> float:
    return shape.dot + 2
