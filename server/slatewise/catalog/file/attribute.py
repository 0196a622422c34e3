"""One attribute of a snapshot, and the kernels that gather it.

A snapshot may have been written with any spelling, so its values are converted like a request's. That is
done once for the whole column, and calls then only copy the form that they read.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.file.format import Snapshot
from slatewise.catalog.rule_values import TextAmongNumbers
from slatewise.engine import respelling
from slatewise.engine.columns import Labels, Numbers
from slatewise.engine.compiled_condition import Form
from slatewise.engine.kernels.decimals import read_long_decimals
from slatewise.engine.kernels.keys import EMPTY_TEXT
from slatewise.engine.keys import Keys, Spans, distinct_rows, text_in_key
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.respelling import SpelledTexts, Terms
from slatewise.jit.bits import address_of, prefetch
from slatewise.jit.kernel import entry
from slatewise.jit.types import InInts, InIntTable, Ints, IntTable
from slatewise_client.model.errors import LimitExceeded

_WORK_PER_VALUE = 10
_BYTES_PER_VALUE = 24
_KEYS_PER_PART = 2**20
_WITHIN_A_CALL = Limits(max_work=50_000_000)
"""What a call may spend on converting a whole column that no policy was known to read."""


class StoredAttribute:
    """Row r owns `keys[offsets[r]:offsets[r + 1]]`, or `keys[r]` when there are no offsets."""

    def __init__(self, snapshot: Snapshot, number: int) -> None:
        name, items = f"attributes.{number}", snapshot.manifest.items
        self._field = f"attributes[{snapshot.manifest.attributes[number]!r}] of the catalog"
        self._offsets = snapshot.optional_array(f"{name}.offsets", "<i8", items + 1)
        self._keys = snapshot.array(f"{name}.keys", "<i8", items if self._offsets is None else -1, 2)
        self._text_offsets = snapshot.array(f"{name}.text_offsets", "<i8", len(self._keys) + 1)
        self._text = snapshot.array(f"{name}.text", "u1", -1)
        self._prepared: dict[Form, Any] = {}

    def gather(self, rows: NDArray[np.int64], budget: Budget) -> Labels | None:
        """The values of `rows`, where -1 is an unknown item. None if the snapshot is damaged."""
        if self._offsets is None:
            budget.spend(_WORK_PER_VALUE * len(rows))
            return _GatheredLabels(self, rows, None)
        starts, offsets = np.empty(len(rows), np.int64), np.empty(len(rows) + 1, np.int64)
        total = find_spans.call(self._offsets, len(self._keys), rows, starts, offsets)
        if total < 0:
            return None
        budget.limits.check(self._field, total, "max_attribute_values")
        budget.spend(_WORK_PER_VALUE * (len(rows) + total), _BYTES_PER_VALUE * total)
        positions = np.empty(total, np.int64)
        list_positions.call(starts, offsets, positions)
        return _GatheredLabels(self, positions, offsets)

    def prepare(self, form: Form, budget: Budget | None = None) -> None:
        """Convert the whole column, unless that has been done."""
        if self._prepared.get(form) is None:
            convert = {Form.SPELLED: self._all_spelled, Form.PARTS: self._all_parts}.get(form)
            self._prepared[form] = convert(budget) if convert else self._all_numbers()

    def prepared(self, form: Form) -> Any:
        """The whole column in one form. None if it has not been prepared, and is too much work for a call."""
        if form not in self._prepared:
            self._prepared[form] = None
            if len(self._keys) <= _KEYS_PER_PART:
                with suppress(LimitExceeded):
                    self.prepare(form, Budget(_WITHIN_A_CALL))
        return self._prepared[form]

    def distinct_values(self) -> Iterator[str]:
        """Each value once. The keys are sorted in parts first, which bounds the memory if few differ."""
        parts = [
            start + distinct_rows(self._keys[start : start + _KEYS_PER_PART])
            for start in range(0, len(self._keys) + 1, _KEYS_PER_PART)
        ]
        positions = np.concatenate(parts)
        return map(self.text, np.sort(positions[distinct_rows(self._keys[positions])]))

    def text_among_numbers(self) -> TextAmongNumbers | None:
        """The first value that is not a number, if there is one."""
        self.prepare(Form.NUMBERS)
        numbers, is_text = self._prepared[Form.NUMBERS]
        if is_text is None:
            return None
        return TextAmongNumbers(self.text(int(is_text.argmax())), not np.isnan(numbers).all())

    def spans(self, positions: NDArray[np.int64]) -> Spans:
        """The texts of values with hashed keys. Those of the others are empty."""
        return Spans(self._text, self._text_offsets.take(positions), self._text_offsets.take(positions + 1))

    def text(self, position: int) -> str:
        """One stored value. Only a hashed key needs the text section, since the others hold their text."""
        if position < 0:
            return ""
        low, high = self._keys[position].tolist()
        if high >= 0:
            return text_in_key(low, high)
        utf8 = self._text[self._text_offsets[position] : self._text_offsets[position + 1]].tobytes()
        return utf8.decode(errors="replace")

    def keys_at(self, positions: NDArray[np.int64]) -> Keys:
        """Some values, as they are stored."""
        return Keys(_take_keys(self._keys, positions), _StoredTexts(self, positions))

    def _in_parts(self) -> Iterator[tuple[slice, Keys]]:
        for start in range(0, len(self._keys) + 1, _KEYS_PER_PART):
            stop = min(start + _KEYS_PER_PART, len(self._keys))
            yield slice(start, stop), self.keys_at(np.arange(start, stop))

    def _all_spelled(self, budget: Budget | None) -> NDArray[np.int64]:
        """The stored keys themselves, unless one of them changes."""
        words = self._keys
        for part, keys in self._in_parts():
            spelled = respelling.spelled(keys, budget).words
            if not np.array_equal(spelled, keys.words):
                words = words.copy() if words is self._keys else words
                words[part] = spelled
        return words

    def _all_parts(self, budget: Budget | None) -> Terms:
        pieces = [respelling.parts_of(keys, budget) for _, keys in self._in_parts()]
        words = np.concatenate([piece.words for piece in pieces])
        if len(words) == len(self._keys):
            return Terms(words, None)
        counts = [
            np.ones(len(each.words), np.int64) if each.ends is None else np.diff(each.ends) for each in pieces
        ]
        return Terms(words, np.concatenate([[0], *counts]).cumsum())

    def _all_numbers(self) -> tuple[NDArray[np.float64], NDArray[np.bool_] | None]:
        """The numbers and, if any value is text, which are. The last entry of each is for the position -1."""
        numbers, is_text = np.full(len(self._keys) + 1, np.nan), np.zeros(len(self._keys) + 1, np.bool_)
        for part, keys in self._in_parts():
            numbers[part], texts = Labels(keys).numbers
            is_text[part][texts] = True
        return numbers, is_text if is_text.any() else None


class _StoredTexts:
    """The texts of gathered values. They are decoded on demand, since few are ever needed."""

    def __init__(self, attribute: StoredAttribute, positions: NDArray[np.int64]) -> None:
        self._attribute = attribute
        self._positions = positions

    def __getitem__(self, index: int) -> str:
        return self._attribute.text(int(self._positions[index]))

    def spans(self) -> Spans:
        return self._attribute.spans(self._positions)


class _GatheredLabels(Labels):
    """Copies each form from the prepared column when a rule asks for it, or else converts its own values."""

    __slots__ = ("_attribute", "_positions")

    def __init__(
        self, attribute: StoredAttribute, positions: NDArray[np.int64], offsets: NDArray[np.int64] | None
    ) -> None:
        self._attribute, self._positions, self.offsets, self.size = (
            attribute,
            positions,
            offsets,
            len(positions),
        )
        self._values = self._spelled = self._parts = self._numbers = None

    def _given(self, budget: Budget | None) -> Keys:
        if self._values is None:
            self._values = self._attribute.keys_at(self._positions)
        return self._values

    def _spell(self, budget: Budget | None) -> Keys:
        if (words := self._attribute.prepared(Form.SPELLED)) is None:
            return super()._spell(budget)
        texts = SpelledTexts(_StoredTexts(self._attribute, self._positions))
        return Keys(_take_keys(words, self._positions), texts)

    def _divide(self, budget: Budget | None) -> Terms:
        if (column := self._attribute.prepared(Form.PARTS)) is None:
            return super()._divide(budget)
        if column.ends is None:
            return Terms(_take_keys(column.words, self._positions), None)
        starts, ends = np.empty(self.size, np.int64), np.empty(self.size + 1, np.int64)
        total = find_spans.call(column.ends, len(column.words), self._positions, starts, ends)
        if budget is not None:
            budget.spend(_WORK_PER_VALUE * total, _BYTES_PER_VALUE * total)
        positions = np.empty(total, np.int64)
        list_positions.call(starts, ends, positions)
        return Terms(_take_keys(column.words, positions), ends)

    def _parse(self) -> Numbers:
        if (column := self._attribute.prepared(Form.NUMBERS)) is None:
            return super()._parse()
        numbers, is_text = column
        if is_text is None:
            return Numbers(numbers.take(self._positions))
        return Numbers(numbers.take(self._positions), is_text.take(self._positions).nonzero()[0])


def _take_keys(keys: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
    words = np.empty((len(positions), 2), np.int64)
    copy_keys.call(keys, positions, words)
    return words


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


ATTRIBUTE_KERNELS = (find_spans, list_positions, copy_keys, read_long_decimals)
