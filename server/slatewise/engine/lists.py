"""Keys straight from a Python list, without joining its strings first."""

from slatewise.engine.key_format import is_short_text, set_key, short_key
from slatewise.jit.arena import bytes_at
from slatewise.jit.bits import address_of, load_word
from slatewise.jit.kernel import entry, inline, kernel
from slatewise.jit.objects import (
    Known,
    ascii_of,
    int64_of,
    item_of_list,
    size_of_list,
    type_of,
    utf8_of,
)
from slatewise.jit.struct import at
from slatewise.jit.types import Ints, IntTable


@kernel
def _set_any_key(value: int, known: Known, words: IntTable, row: int) -> bool:
    scratch = address_of(words) + 16 * row + 8  # The key's high word is free until the key is set.
    if type_of(value) in (known.int_type, known.int64_type):
        words[row, 1] = 0
        words[row, 0] = int64_of(value, scratch)
        return bool(words[row, 1] == 0)
    start, size = utf8_of(value, scratch)
    if start:
        set_key(bytes_at(start, size), 0, size, words, row)
    return start != 0


@inline
def _set_key(value: int, known: Known, words: IntTable, row: int) -> bool:
    """False unless the value is an integer that fits 64 bits, or a string that has a UTF-8 form."""
    start, size = ascii_of(value, known)
    if not (start and is_short_text(load_word(start), size)):
        return _set_any_key(value, known, words, row)
    words[row, 0], words[row, 1] = short_key(load_word(start), load_word(start + (size & 8)), size)
    return True


@entry
def read_values(column: int, known: int, words: IntTable) -> bool:
    """Write the keys of the list with this `id`.

    Returns False if some entry is not a plain value, or if this Python's lists cannot be read in place.
    """
    if not at(known, Known).readable:
        return len(words) == 0
    if size_of_list(column) != len(words):
        return False
    for row in range(len(words)):  # noqa: SIM110
        if not _set_key(item_of_list(column, row), at(known, Known), words, row):
            return False
    return True


@entry
def read_groups(column: int, known_at: int, offsets: Ints, words: IntTable) -> int:
    """`read_values`, for a list whose entries are values, lists of them or None.

    Returns how many values there are, or -1. Keys are written for as long as `words` has room.
    """
    known, count = at(known_at, Known), 0
    if not known.readable or size_of_list(column) != len(offsets) - 1:
        return -1
    for index in range(len(offsets) - 1):
        group, offsets[index] = item_of_list(column, index), count
        several = type_of(group) == known.list_type
        for position in range(size_of_list(group) if several else int(group != known.none)):
            value = item_of_list(group, position) if several else group
            if count < len(words) and not _set_key(value, known, words, count):
                return -1
            count += 1
    offsets[len(offsets) - 1] = count
    return count
