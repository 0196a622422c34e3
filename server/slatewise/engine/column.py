"""One attribute inside a kernel: each item's distinct values, as small numbers."""

from slatewise.engine.compiled.arena import Arena, indices, new
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Indices, InInts, InIntTable, Ints
from slatewise.engine.key_table import KeyTable, add, new_table
from slatewise.engine.keys import EMPTY_TEXT


class Column(Struct):
    offsets: Indices  # item i has codes[offsets[i]:offsets[i + 1]]
    codes: Indices
    table: KeyTable  # value -> code
    origin: Indices  # by code: where the value first came, in the keys that it came in
    owner: Indices  # by code: the last item that had it
    items: int  # how many have been appended
    widest: int  # the most values of one item
    signatures: Ints  # by item: for `similarity.jaccard`, which also owns `stamps`
    stamps: Ints


@inline
def values_of(column: Column, item: int) -> range:
    """Where an item's codes are in `column.codes`."""
    return range(column.offsets[item], column.offsets[item + 1])


@inline
def has_value(column: Column, item: int, code: int) -> bool:
    """Whether an item has the value with this code."""
    found = False
    for position in values_of(column, item):
        found |= column.codes[position] == code
    return found


@kernel
def new_column(arena: Arena, items: int, values: int, distinct: int, seed: int) -> Column:
    """An empty column with room for so many items, values and distinct values."""
    column = new(arena, Column)
    column.offsets, column.codes = indices(arena, items + 1), indices(arena, values)
    column.origin, column.owner = indices(arena, distinct), indices(arena, distinct)
    column.table = new_table(arena, distinct, seed)
    column.offsets[0] = 0
    return column


@kernel
def append_items(column: Column, words: InIntTable, offsets: InInts, first: int, last: int) -> None:
    """Append items `first` to `last` of some `Labels`, without empty and repeated values."""
    table, codes, owner = column.table, column.codes, column.owner
    item, widest = column.items, column.widest
    size = int(column.offsets[item])
    for source in range(first, last):
        start, end = (offsets[source], offsets[source + 1]) if len(offsets) else (source, source + 1)
        if not 0 <= start <= end <= len(words) or size + end - start > len(codes):
            raise ValueError("attribute offsets lie outside the values")
        for position in range(start, end):
            if words[position, 1] == EMPTY_TEXT:
                continue
            known = table.size
            code = add(table, words[position, 0], words[position, 1])
            if code == known:
                column.origin[code] = position
            elif owner[code] == item:
                continue
            owner[code], codes[size] = item, code
            size += 1
        widest = max(widest, size - column.offsets[item])
        item += 1
        column.offsets[item] = size
    column.items, column.widest = item, widest
