"""One attribute inside a kernel: each item's distinct values, dictionary-encoded as small codes."""

from slatewise.engine.kernels.key_table import NO_NUMBER, KeyTable, add_all, new_table
from slatewise.jit.arena import Arena, filled, indices, ints, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Indices, InInts, InIntTable, Ints


class Column(Struct):
    offsets: Indices  # Item i has codes[offsets[i]:offsets[i + 1]].
    codes: Indices
    table: KeyTable  # Maps a value to its code.
    given: Indices  # The code of each of the candidates' values, repeats included, or NO_NUMBER for "".
    owner: Indices  # By code: some item that has it, or NO_NUMBER.
    items: int  # How many have been appended.
    widest: int  # The most values that one item has.
    signatures: Ints  # By item, if a similarity reads them: bit `code % 64` is set for each value.


@inline
def values_of(column: Column, item: int) -> range:
    """Where an item's codes are in `column.codes`."""
    return range(column.offsets[item], column.offsets[item + 1])


@inline
def codes_of(column: Column, item: int) -> Indices:
    """The codes of an item's values."""
    return column.codes[column.offsets[item] : column.offsets[item + 1]]


@inline
def _bit(code: int) -> int:
    return 1 << (code & 63)


@inline
def span_of(offsets: InInts, item: int) -> tuple[int, int]:
    """Where the values of one item of some `Labels` start and end."""
    return (offsets[item], offsets[item + 1]) if len(offsets) else (item, item + 1)


@kernel
def append_items(column: Column, given: Indices, offsets: InInts, first: int, last: int) -> None:
    """Append items `first` to `last` of some `Labels`, whose values have the `given` codes.

    Empty and repeated values are left out.
    """
    codes, owner, ends, signatures = column.codes, column.owner, column.offsets, column.signatures
    item, widest = column.items, column.widest
    size = int(ends[item])
    for source in range(first, last):
        start, end = span_of(offsets, source)
        if not 0 <= start <= end <= len(given) or size + end - start > len(codes):
            raise ValueError("attribute offsets lie outside the values")
        before, signature = size, 0
        for code in given[start:end]:
            if code != NO_NUMBER and owner[code] != item:
                owner[code], codes[size] = item, code
                size, signature = size + 1, signature | _bit(code)
        if len(signatures):
            signatures[item] = signature
        item, widest = item + 1, max(widest, size - before)
        ends[item] = size
    column.items, column.widest = item, widest


@kernel
def new_column(
    arena: Arena, words: InIntTable, offsets: InInts, room: tuple[int, int, int], compared: bool, seed: int
) -> Column:
    """Encode the candidates' `Labels`, and leave `room` for so many more items, values and codes."""
    count, (items, values, distinct) = len(offsets) - 1 if len(offsets) else len(words), room
    column = new(arena, Column)
    column.offsets, column.codes = indices(arena, count + items + 1), indices(arena, len(words) + values)
    column.table, column.offsets[0] = new_table(arena, len(words) + distinct, 0, seed), 0
    column.signatures = zeroed(ints(arena, count + items if compared else 0))
    codes, ends, signatures = column.codes, column.offsets, column.signatures
    empty = add_all(column.table, words, 0, len(words), True, codes)
    column.owner = filled(indices(arena, column.table.size + distinct), NO_NUMBER)
    if empty or len(offsets):
        column.given = indices(arena, len(words))
        for position in range(len(words)):
            column.given[position] = codes[position]
        append_items(column, column.given, offsets, 0, count)
    else:  # Each item has one value, so the codes are already in place.
        for item in range(count):
            ends[item + 1] = item + 1
        if compared:
            for item in range(count):
                signatures[item] = _bit(codes[item])
        column.given, column.items, column.widest = codes[:count], count, min(count, 1)
    return column
