"""The values of an attribute that two items share, over those that either has. Two empty sets give 0."""

from slatewise.engine.column import Column, values_of
from slatewise.engine.compiled.arena import Arena, filled, ints, zeroed
from slatewise.engine.compiled.bits import count_ones
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.types import Floats, Indices
from slatewise.engine.shape import Shape
from slatewise.engine.similarity.dots import FAN
from slatewise.engine.similarity.space import Space, column_of


@kernel
def index_column(arena: Arena, column: Column) -> None:
    """Give each item a word with a bit for each value. Up to 64 values, that is the set itself."""
    column.signatures = zeroed(ints(arena, column.items))
    column.stamps = filled(ints(arena, column.table.size), -1)
    for item in range(column.items):
        for position in values_of(column, item):
            column.signatures[item] |= 1 << (column.codes[position] & 63)


@inline
def _shared(column: Column, one: int, other: int) -> int:
    for position in values_of(column, other):
        column.stamps[column.codes[position]] = other  # an older stamp of the same item is still true
    shared = 0
    for position in values_of(column, one):
        shared += column.stamps[column.codes[position]] == other
    return shared


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    column = column_of(space, attribute)
    signatures, offsets, exact = column.signatures, column.offsets, column.table.size <= 64
    for pair in range(len(right)):
        one, other = left[pair // FAN], right[pair]
        shared = count_ones(signatures[one] & signatures[other])
        if not exact and shared:
            shared = _shared(column, one, other)
        sizes = offsets[one + 1] + offsets[other + 1] - offsets[one] - offsets[other]
        out[pair] = shared / max(sizes - shared, 1)


def cost(shape: Shape) -> float:
    return 12 + 4 * shape.widest
