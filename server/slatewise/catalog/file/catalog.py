"""Lookups in a snapshot, and the kernels that gather its attributes."""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.file.format import Snapshot
from slatewise.catalog.index import find_rows
from slatewise.catalog.interface import CatalogInfo
from slatewise.catalog.rule_values import Searches, check_numeric_rules, check_rule_values
from slatewise.engine.columns import Keys, Labels, Spans, distinct_rows
from slatewise.engine.kernels.decimals import read_long_decimals
from slatewise.engine.kernels.keys import EMPTY_TEXT
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Found
from slatewise.jit.bits import address_of, prefetch
from slatewise.jit.kernel import entry
from slatewise.jit.types import InByteTable, InInts, InIntTable, Ints, IntTable
from slatewise_client.model.errors import Unavailable
from slatewise_client.model.vectors import Dtype, Vectors

_WORK_PER_ID = 20
_CACHED_BYTES = 2**24
"""Vectors up to this size stay in the processor's cache, and gain nothing from a prefetch."""
_WORK_PER_VALUE = 10
_BYTES_PER_VALUE = 24
_KEYS_PER_PART = 2**20
_KEY = struct.Struct("<qq")


class FileCatalog:
    """One version of a snapshot. The engine reads its vectors in place, without a copy."""

    def __init__(self, path: str | os.PathLike[str], *, mapped: bool = False) -> None:
        self._snapshot = snapshot = Snapshot(path, mapped=mapped)
        manifest = snapshot.manifest
        self.version, self.dim, self.attributes = manifest.version, manifest.dim, manifest.attributes
        self.fetch_failures = 0
        self._searches: Searches = {}
        self._items, self._seed, self._dtype = manifest.items, manifest.seed, Dtype[manifest.dtype.upper()]
        self._index = snapshot.index()
        self._attributes = {name: StoredAttribute(snapshot, at) for at, name in enumerate(self.attributes)}
        if self.dim:
            self._data = snapshot.array("vectors", "u1", self._items, self._dtype.row_bytes(self.dim))
            self._norms = snapshot.array("norms", "<f4", self._items)
            self._scales = snapshot.optional_array("scales", "<f8", self._items)
        for kernel in (find_rows, _prefetch_rows, find_spans, list_positions, copy_keys, read_long_decimals):
            kernel.compile()  # Now, so that no call waits for it.

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        """Find the rows of `ids`, and gather their `attributes`."""
        words = ids.words
        budget.spend(_WORK_PER_ID * len(words))
        rows = np.empty(len(words), np.int64)
        if not find_rows.call(self._index, self._seed, self._items, words, rows):
            raise self._damaged()
        labels = {}
        for name in attributes:
            if (gathered := self._attributes[name].gather(rows, budget)) is None:
                raise self._damaged()
            labels[name] = gathered
        vectors = None
        if embeddings and self.dim:
            if self._data.size > _CACHED_BYTES:
                _prefetch_rows.call(self._data, rows)
            vectors = Vectors(self._data, self.dim, self._dtype, rows, self._scales, self._norms)
        return Found(vectors, labels, rows >= 0)

    def check_rules(self, policy: Policy) -> list[str]:
        """Check its rules against every value in the snapshot."""
        check_numeric_rules(policy, self._text_among)
        return check_rule_values(policy, self._values_of, searches=self._searches)

    def info(self) -> CatalogInfo:
        """Describe it."""
        return self._snapshot.manifest.info()

    def is_current(self) -> bool:
        """False once the snapshot has been replaced or removed."""
        return self._snapshot.is_current()

    def close(self) -> None:
        """Do nothing. The memory is freed with its last array, which a call in flight may still hold."""

    def _values_of(self, name: str) -> Iterator[str] | None:
        return self._attributes[name].distinct_values() if name in self._attributes else None

    def _text_among(self, name: str) -> str | None:
        return self._attributes[name].first_text() if name in self._attributes else None

    def _damaged(self) -> Unavailable:
        self.fetch_failures += 1
        return Unavailable(f"catalog: snapshot {self.version} is damaged; build or copy it again")


@entry
def _prefetch_rows(data: InByteTable, rows: InInts) -> None:
    """Prefetch the start of each row, so that their cache and TLB misses overlap.

    The processor fetches the rest of a long row by itself, and more than 4 MB would not stay cached.
    """
    size = data.shape[1]
    for row in rows[:8192]:
        for at in range(0, min(size, 512), 64):
            prefetch(address_of(data) + row * size + at)


class StoredAttribute:
    """Row r owns `keys[offsets[r]:offsets[r + 1]]`, or `keys[r]` when there are no offsets."""

    def __init__(self, snapshot: Snapshot, number: int) -> None:
        name, items = f"attributes.{number}", snapshot.manifest.items
        self._field = f"attributes[{snapshot.manifest.attributes[number]!r}] of the catalog"
        self._offsets = snapshot.optional_array(f"{name}.offsets", "<i8", items + 1)
        self._keys = snapshot.array(f"{name}.keys", "<i8", items if self._offsets is None else -1, 2)
        self._text_offsets = snapshot.array(f"{name}.text_offsets", "<i8", len(self._keys) + 1)
        self._text = snapshot.array(f"{name}.text", "u1", -1)
        self._numbers: NDArray[np.float64] | None = None
        self._first_text: str | None = None

    def gather(self, rows: NDArray[np.int64], budget: Budget) -> Labels | None:
        """The values of `rows`, where -1 is an unknown item. None if the snapshot is damaged."""
        if self._offsets is None:
            budget.spend(_WORK_PER_VALUE * len(rows))
            return _GatheredLabels(self._keys_at(rows))
        starts, offsets = np.empty(len(rows), np.int64), np.empty(len(rows) + 1, np.int64)
        total = find_spans.call(self._offsets, len(self._keys), rows, starts, offsets)
        if total < 0:
            return None
        budget.limits.check(self._field, total, "max_attribute_values")
        budget.spend(_WORK_PER_VALUE * (len(rows) + total), _BYTES_PER_VALUE * total)
        positions = np.empty(total, np.int64)
        list_positions.call(starts, offsets, positions)
        return _GatheredLabels(self._keys_at(positions), offsets)

    def distinct_values(self) -> Iterator[str]:
        """Each value once. The keys are sorted in parts first, which bounds the memory if few differ."""
        parts = [
            start + distinct_rows(self._keys[start : start + _KEYS_PER_PART])
            for start in range(0, len(self._keys) + 1, _KEYS_PER_PART)
        ]
        positions = np.concatenate(parts)
        return map(self.text, np.sort(positions[distinct_rows(self._keys[positions])]))

    def first_text(self) -> str | None:
        """The first value that is not a number, quoted. If there is none, the numbers are kept."""
        if self._numbers is None and self._first_text is None:
            numbers = np.full(len(self._keys) + 1, np.nan)  # The last is for the position -1.
            try:
                for start in range(0, len(self._keys), _KEYS_PER_PART):
                    positions = np.arange(start, min(start + _KEYS_PER_PART, len(self._keys)))
                    numbers[positions] = Labels(self._keys_at(positions)).numbers
                self._numbers = numbers
            except ValueError as text:
                self._first_text = str(text)
        return self._first_text

    def numbers_at(self, positions: NDArray[np.int64]) -> NDArray[np.float64] | None:
        """Numbers that were parsed once. None if there is text, or too much to parse in a call."""
        if self._numbers is None and len(self._keys) <= _KEYS_PER_PART:
            self.first_text()
        return None if self._numbers is None else self._numbers.take(positions)

    def spans(self, positions: NDArray[np.int64]) -> Spans:
        """The texts of values with hashed keys. Those of the others are empty."""
        return Spans(self._text, self._text_offsets.take(positions), self._text_offsets.take(positions + 1))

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
        return Keys(words, _StoredTexts(self, positions))


class _StoredTexts:
    """The texts of gathered values. They are decoded on demand, since only messages need them."""

    def __init__(self, attribute: StoredAttribute, positions: NDArray[np.int64]) -> None:
        self._attribute = attribute
        self._positions = positions

    def __getitem__(self, index: int) -> str:
        return self._attribute.text(int(self._positions[index]))

    def spans(self) -> Spans:
        return self._attribute.spans(self._positions)

    def numbers(self) -> NDArray[np.float64] | None:
        return self._attribute.numbers_at(self._positions)


class _GatheredLabels(Labels):
    """Takes its numbers from the attribute if it can. Parsing them would add a sixth to a call with rules."""

    __slots__ = ()

    @property
    def numbers(self) -> NDArray[np.float64]:
        if self._numbers is None:
            self._numbers = cast(_StoredTexts, self.values.source).numbers()
        return super().numbers


@entry
def find_spans(stored: InInts, values: int, rows: InInts, starts: Ints, offsets: Ints) -> int:
    """Fill in where each row's values start in the snapshot, and their `offsets` in the result.

    Returns the number of values, or -1 if the `stored` offsets are damaged.
    """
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
    """Write the position of every value in the spans that `find_spans` found."""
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
