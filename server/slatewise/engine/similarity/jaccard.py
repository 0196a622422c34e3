"""The size of the intersection of two items' values over that of their union. Two empty sets give 0."""

from slatewise.engine.kernels.attribute import Column, values_of
from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.space import Space, column_of
from slatewise.engine.limits import Shape
from slatewise.jit.bits import count_ones
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Floats, Indices


@inline
def _shared(column: Column, one: int, other: int) -> int:
    for position in values_of(column, other):
        column.owner[column.codes[position]] = other
    shared = 0
    for position in values_of(column, one):
        shared += column.owner[column.codes[position]] == other
    return shared


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    """With at most 64 distinct values, signatures are exact. With more, they only rule out an overlap."""
    column = column_of(space, attribute)
    signatures, offsets, exact = column.signatures, column.offsets, column.table.size <= 64
    for pair in range(len(right)):
        one, other = left[pair // TILE], right[pair]
        shared = count_ones(signatures[one] & signatures[other])
        if not exact and shared:
            shared = _shared(column, one, other)
        sizes = offsets[one + 1] + offsets[other + 1] - offsets[one] - offsets[other]
        out[pair] = shared / max(sizes - shared, 1)


def cost(shape: Shape) -> float:
    return 12 + 4 * shape.widest
