"""The raw inner product of two vectors."""

from slatewise.engine.kernels.dots import ScaledRows
from slatewise.engine.kernels.rows import inner_products
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    inner_products(space.rows, space.rows.vectors, left, right, out)


@kernel
def vectors(space: Space) -> ScaledRows:
    return space.rows.vectors


def cost(shape: Shape) -> float:
    return shape.dot + 2
