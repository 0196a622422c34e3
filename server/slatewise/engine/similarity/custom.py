"""Vectors as plain arrays, for plug-ins that would rather not read rows in place."""

from slatewise.engine.similarity.rows import add_row
from slatewise.engine.similarity.space import Space
from slatewise.jit.arena import zeroed
from slatewise.jit.kernel import inline
from slatewise.jit.types import Singles


@inline
def vectors_of(space: Space, one: int, other: int) -> tuple[Singles, Singles]:
    """Two items' vectors as float32, whatever their dtype. They last until the next call."""
    rows = space.rows
    both = zeroed(rows.scratch)
    add_row(rows, one, rows.scale[one], both)
    add_row(rows, other, rows.scale[other], both[rows.width :])
    return both[: rows.dim], both[rows.width : rows.width + rows.dim]
