"""An attribute of a snapshot, and the kernels that gather it for some rows."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.file.format import Snapshot
from slatewise.engine.key_format import EMPTY_TEXT
from slatewise.engine.keys import Keys
from slatewise.engine.labels import Labels
from slatewise.engine.limits import Budget
from slatewise.jit.bits import address_of, prefetch
from slatewise.jit.kernel import entry
from slatewise.jit.types import InInts, InIntTable, Ints, IntTable

_WORK_PER_VALUE = 10
_BYTES_PER_VALUE = 24
_KEYS_PER_SORT = 2**20
_KEY = struct.Struct("<qq")


class StoredAttribute:
    """Row r owns `keys[offsets[r]:offsets[r + 1]]`, or `keys[r]` when there are no offsets."""

    def __init__(self, snapshot: Snapshot, number: int) -> None:
        name, items = f"attributes.{number}", snapshot.manifest.items
        self._field = f"attributes[{snapshot.manifest.attributes[number]!r}] of the catalog"
        self._offsets = snapshot.optional_array(f"{name}.offsets", "<i8", items + 1)
        self._keys = snapshot.array(f"{name}.keys", "<i8", items if self._offsets is None else -1, 2)
        self._text_offsets = snapshot.array(f"{name}.text_offsets", "<i8", len(self._keys) + 1)
        self._text = snapshot.array(f"{name}.text", "u1", -1)

    def gather(self, rows: NDArray[np.int64], budget: Budget) -> Labels | None:
        """The values of `rows`, which are -1 or in range. None if the snapshot is damaged."""
        if self._offsets is None:
            budget.spend(_WORK_PER_VALUE * len(rows))
            return Labels(self._keys_at(rows))
        starts, offsets = np.empty(len(rows), np.int64), np.empty(len(rows) + 1, np.int64)
        total = find_spans.call(self._offsets, len(self._keys), rows, starts, offsets)
        if total < 0:
            return None
        budget.limits.check(self._field, total, "max_attribute_values")
        budget.spend(_WORK_PER_VALUE * (len(rows) + total), _BYTES_PER_VALUE * total)
        positions = np.empty(total, np.int64)
        list_positions.call(starts, offsets, positions)
        return Labels(self._keys_at(positions), offsets)

    def distinct_values(self) -> Iterator[str]:
        """Each value once. The keys are sorted in parts first, which bounds the memory if few differ."""
        parts = [
            start + _distinct_rows(self._keys[start : start + _KEYS_PER_SORT])
            for start in range(0, len(self._keys) + 1, _KEYS_PER_SORT)
        ]
        positions = np.concatenate(parts)
        return map(self.text, np.sort(positions[_distinct_rows(self._keys[positions])]))

    def text(self, position: int) -> str:
        """One stored value. Only a hashed key needs the text section, since the others hold their text."""
        if position < 0:
            return ""
        low, high = self._keys[position].tolist()
        if high == 0:
            return str(low)
        if high > 0:
            utf8 = _KEY.pack(low, high)[: (high >> 56) - 1]
        else:
            utf8 = self._text[self._text_offsets[position] : self._text_offsets[position + 1]].tobytes()
        return utf8.decode(errors="replace")

    def _keys_at(self, positions: NDArray[np.int64]) -> Keys:
        words = np.empty((len(positions), 2), np.int64)
        copy_keys.call(self._keys, positions, words)
        return Keys(words, _Texts(self, positions))


def _distinct_rows(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The position of one copy of each key."""
    order = np.lexsort(keys.T)
    ordered, is_new = keys[order], np.ones(len(keys), np.bool_)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return order[is_new]


class _Texts:
    """The source of gathered keys, which is read only when a message names one."""

    __slots__ = ("_attribute", "_positions")

    def __init__(self, attribute: StoredAttribute, positions: NDArray[np.int64]) -> None:
        self._attribute = attribute
        self._positions = positions

    def __getitem__(self, index: int) -> str:
        return self._attribute.text(int(self._positions[index]))


@entry
def find_spans(stored: InInts, values: int, rows: InInts, starts: Ints, offsets: Ints) -> int:
    """Where each row's values start, and where they will go. Returns their number, or -1 for damage."""
    for row in rows:
        prefetch(address_of(stored) + 8 * row)
    offsets[0] = 0
    for item, row in enumerate(rows):
        start, end = (stored[row], stored[row + 1]) if row >= 0 else (0, 0)
        if not 0 <= start <= end <= values or offsets[item] > 2**62:
            return -1
        starts[item], offsets[item + 1] = start, offsets[item] + end - start
    return int(offsets[len(rows)])


@entry
def list_positions(starts: InInts, offsets: InInts, positions: Ints) -> None:
    """Spell out the spans that `find_spans` has checked."""
    for item in range(len(starts)):
        for at in range(offsets[item], offsets[item + 1]):
            positions[at] = starts[item] + at - offsets[item]


@entry
def copy_keys(keys: InIntTable, positions: InInts, words: IntTable) -> None:
    """`keys[positions]`, with no value for a position of -1."""
    for at, position in enumerate(positions):
        words[at, 0], words[at, 1] = (
            (keys[position, 0], keys[position, 1]) if position >= 0 else (0, EMPTY_TEXT)
        )
