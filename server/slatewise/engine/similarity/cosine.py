"""The cosine of the angle between two vectors. Negative values are kept."""

from slatewise.engine.kernels.dots import ScaledRows
from slatewise.engine.kernels.rows import inner_products
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    inner_products(space.rows, space.rows.units, left, right, out)


@kernel
def vectors(space: Space) -> ScaledRows:
    return space.rows.units


def cost(shape: Shape) -> float:
    return shape.dot + 2
