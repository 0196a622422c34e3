"""A hash table that numbers distinct keys in the order in which they arrive."""

from slatewise.engine.compiled.arena import Arena, indices, ints, new, zeroed
from slatewise.engine.compiled.bits import shift_right
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Indices, Ints
from slatewise.engine.keys import mixed


class KeyTable(Struct):
    slots: Indices  # a key's number + 1, or 0
    low: Ints
    high: Ints
    size: int
    shift: int
    seed: int


@kernel
def new_table(arena: Arena, most: int, seed: int) -> KeyTable:
    """A table for up to `most` keys. It stays under a quarter full, so probes are short and end."""
    bits = 2
    while 1 << bits <= 4 * most:
        bits += 1
    table = new(arena, KeyTable)
    table.slots = zeroed(indices(arena, 1 << bits))
    table.low, table.high = ints(arena, most), ints(arena, most)
    table.shift, table.seed = 64 - bits, seed
    return table


@inline
def _slot(table: KeyTable, low: int, high: int) -> int:
    slot = int(shift_right(mixed(low, high, table.seed), table.shift))
    while table.slots[slot] != 0:
        number = table.slots[slot] - 1
        if table.low[number] == low and table.high[number] == high:
            break
        slot = (slot + 1) & (len(table.slots) - 1)
    return slot


@kernel
def find(table: KeyTable, low: int, high: int) -> int:
    """A key's number, or -1."""
    return int(table.slots[_slot(table, low, high)]) - 1


@inline
def add(table: KeyTable, low: int, high: int) -> int:
    """A key's number, which is the table's former size if the key is new."""
    slot = _slot(table, low, high)
    if table.slots[slot] == 0:
        table.low[table.size], table.high[table.size] = low, high
        table.size += 1
        table.slots[slot] = table.size
    return int(table.slots[slot]) - 1
