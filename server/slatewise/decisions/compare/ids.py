"""The ids of requests, users and items as numbers, so that the log and a table of outcomes can be joined.

Tables respell ids: they lose the spaces around them, and pandas writes 7 as 7.0 in a column that has a gap.
Neither changes an id's hash.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.engine.kernels.keys import mixed, set_key
from slatewise.engine.keys import BufferedTexts, Spans
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import InBytes, Ints, IntTable
from slatewise.offline.tables.arrays import LazyStrings, of_numbers

_SEED = 0x5BD1E9955BD1E995  # Without one, the id 0 would have the hash 0.
_SPACE, _TAB, _RETURN, _NEW_LINE, _MINUS, _POINT, _ZERO, _NINE = b" \t\r\n-.09"
_NO_BREAK_SPACE = tuple("\xa0".encode())


class HashedIds(NamedTuple):
    """A column of ids. One that is null or blank has the hash 0."""

    hashes: NDArray[np.int64]
    texts: BufferedTexts
    """Each id as it was hashed."""

    def column(self) -> pa.Array:
        return of_numbers(self.hashes)

    def short_column(self) -> pa.Array:
        """The hashes' top halves. Those tell a slate's items apart, and there are many items to store."""
        return of_numbers((self.hashes >> 32).astype(np.int32))


def hashed(texts: pa.Array) -> HashedIds:
    """From an Arrow column of text."""
    utf8, starts, ends = LazyStrings(texts).spans()
    spans, hashes = Spans(utf8, starts.copy(), ends), np.empty(len(texts), np.int64)
    _hash_ids.call(*spans, np.empty((1, 2), np.int64), hashes)
    return HashedIds(hashes, BufferedTexts(spans))


@inline
def _space_at(utf8: InBytes, at: int, start: int, end: int) -> bool:
    """Whether this byte is a space, or part of one."""
    byte = utf8[at]
    if byte == _NO_BREAK_SPACE[0]:
        return bool(at + 1 < end and utf8[at + 1] == _NO_BREAK_SPACE[1])
    if byte == _NO_BREAK_SPACE[1]:
        return bool(at > start and utf8[at - 1] == _NO_BREAK_SPACE[0])
    return byte in (_SPACE, _TAB, _RETURN, _NEW_LINE)


@inline
def _trimmed(utf8: InBytes, start: int, end: int) -> tuple[int, int]:
    first, last = start, end
    while first < last and _space_at(utf8, first, start, end):
        first += 1
    while first < last and _space_at(utf8, last - 1, start, end):
        last -= 1
    return first, last


@inline
def _end_of_whole_number(utf8: InBytes, start: int, end: int) -> int:
    """Where the point is in text such as -7.00, or else `end`."""
    point = end - 1
    while point > start and utf8[point] == _ZERO:
        point -= 1
    first = start + (start < end and utf8[start] == _MINUS)
    if not (first < point < end - 1 and utf8[point] == _POINT):
        return end
    for at in range(first, point):
        if not _ZERO <= utf8[at] <= _NINE:
            return end
    return point


@entry
def _hash_ids(utf8: InBytes, starts: Ints, ends: Ints, key: IntTable, hashes: Ints) -> None:
    """Narrow each span to the id that it spells, and hash that. `key` is room for one key."""
    for row in range(len(hashes)):
        start, end = _trimmed(utf8, starts[row], ends[row])
        end = _end_of_whole_number(utf8, start, end)
        set_key(utf8, start, end, key, 0)
        hashes[row] = mixed(key[0, 0], key[0, 1], _SEED) if start < end else 0
        starts[row], ends[row] = start, end
