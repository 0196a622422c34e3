"""1 / (1 + the distance between two points)."""

import math

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.rows import Rows, add_row, inner_products, squared_length
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.arena import zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Floats, Indices

# |a|² + |b|² - 2a·b cancels when the points are close. Below this share of |a|² + |b|², a - b is computed.
_CLOSE = 0.05


@inline
def _length(rows: Rows, item: int) -> float:
    return float(rows.scale[item] / rows.inverse[item]) if rows.inverse[item] > 0 else 0.0


@kernel
def _squared_difference(rows: Rows, one: int, other: int) -> float:
    unit = max(rows.scale[one], rows.scale[other])
    difference = zeroed(rows.scratch[: rows.width])
    add_row(rows, one, rows.scale[one] / unit, difference)
    add_row(rows, other, -rows.scale[other] / unit, difference)
    return float(squared_length(difference) * unit * unit)


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    rows = space.rows
    inner_products(rows, rows.vectors, left, right, out)
    for tile in range(len(left)):
        one = left[tile]
        own = _length(rows, one) ** 2
        for pair in range(TILE * tile, TILE * tile + TILE):
            lengths = own + _length(rows, right[pair]) ** 2
            squared = lengths - 2 * out[pair]
            out[pair] = _squared_difference(rows, one, right[pair]) if squared < _CLOSE * lengths else squared
    for pair in range(len(right)):
        out[pair] = 1 / (1 + math.sqrt(out[pair]))


def cost(shape: Shape) -> float:
    return 3 * shape.dot + 40
