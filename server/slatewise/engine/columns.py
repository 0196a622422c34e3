"""An attribute's column, and the forms in which rules read it: spelled, as a ban's parts, or as numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine import respelling
from slatewise.engine.kernels.decimals import read_long_decimals
from slatewise.engine.kernels.keys import EMPTY_TEXT, read_groups, read_numbers, read_values
from slatewise.engine.keys import GroupedValues, Keys
from slatewise.engine.limits import Budget
from slatewise.engine.respelling import Terms
from slatewise.jit.objects import KNOWN
from slatewise_client.model.columns import EXACT_INTEGERS, as_attribute, as_entries
from slatewise_client.model.errors import InvalidInput
from slatewise_client.model.values import spelling

# A kernel is given one of these in place of a column that is absent.
NO_FLOATS = np.empty(0, np.float64)
NO_SINGLES = np.empty(0, np.float32)
NO_INTS = np.empty(0, np.int64)
NO_KEYS = np.empty((0, 2), np.int64)

_USUAL_VALUES = 4  # Room for so many values per item is tried first.
_WORK_PER_FRACTION = 3000  # Python spells out each distinct number that is not whole.


class Numbers(NamedTuple):
    """An attribute's values as numbers."""

    values: NDArray[np.float64]
    """NaN is no value, or text."""
    texts: NDArray[np.int64] = NO_INTS
    """The positions of the values that are text."""


class Labels:
    """One attribute. Item i owns its values `offsets[i]` to `offsets[i + 1]`, or value i without offsets.

    The values come as keys or as numbers, and any other form is derived when a rule first asks for it.
    Blank text and NaN are no value, and a value that an item repeats counts once.
    """

    __slots__ = ("_numbers", "_parts", "_spelled", "_values", "offsets", "size")

    def __init__(
        self,
        values: Keys | None,
        offsets: NDArray[np.int64] | None = None,
        numbers: NDArray[np.float64] | None = None,
    ) -> None:
        self._values, self.offsets = values, offsets
        self._numbers = None if numbers is None else Numbers(numbers)
        self._spelled: Keys | None = None
        self._parts: Terms | None = None
        self.size = len(values.words) if values is not None else 0 if numbers is None else len(numbers)
        """How many values all items have together."""

    def __len__(self) -> int:
        return self.size if self.offsets is None else len(self.offsets) - 1

    @property
    def values(self) -> Keys:
        """The values as they were given. Never compare these."""
        return self._given(None)

    def spelled(self, budget: Budget | None = None) -> Keys:
        """The values in their one spelling."""
        if self._spelled is None:
            self._spelled = self._spell(budget)
        return self._spelled

    def parts(self, budget: Budget | None = None) -> Terms:
        """What a ban sees of each item."""
        if self._parts is None:
            words, ends = parts = self._divide(budget)
            if self.offsets is not None:
                parts = Terms(words, self.offsets if ends is None else ends[self.offsets])
            self._parts = parts
        return self._parts

    @property
    def numbers(self) -> Numbers:
        """The values as numbers."""
        if self._numbers is None:
            self._numbers = self._parse()
        return self._numbers

    def owners(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The item of each of these values."""
        return positions if self.offsets is None else self.offsets.searchsorted(positions, "right") - 1

    def texts(self, item: int) -> list[str]:
        """One item's values in their one spelling."""
        span = (item, item + 1) if self.offsets is None else self.offsets[item : item + 2]
        return [self.spelled().text(at) for at in range(*span)]

    def _given(self, budget: Budget | None) -> Keys:
        if self._values is None:
            self._values = _keys_of_numbers(self.numbers.values, budget)
        return self._values

    # A source that has worked out a form in advance overrides one of the next three.

    def _spell(self, budget: Budget | None) -> Keys:
        values = self._given(budget)
        return values if type(values.source) is _SpelledNumbers else respelling.spelled(values, budget)

    def _divide(self, budget: Budget | None) -> Terms:
        """The parts of each value."""
        return respelling.parts_of(self._given(budget), budget)

    def _parse(self) -> Numbers:
        return _numbers_of_keys(self.values)

    @property
    def offsets_or_empty(self) -> NDArray[np.int64]:
        """The offsets as kernels take them."""
        return NO_INTS if self.offsets is None else self.offsets

    @classmethod
    def of(cls, column: Any, field: str) -> Self:
        """From one entry per item: a value, a list of values, or a null."""
        entries = column if type(column) is list else as_entries(column, field)
        if isinstance(entries, list):
            if (labels := cls._of_plain_list(entries)) is not None:
                return labels
        elif entries.dtype.kind == "i":
            return cls(Keys.of_numbers(entries))
        attribute = as_attribute(entries, field)
        values = np.asarray(attribute.values) if attribute.is_numeric else Keys.of(attribute.values, field)
        return cls.counted(values, attribute.counts, field)

    @classmethod
    def _of_plain_list(cls, column: list[Any]) -> Self | None:
        """Read strings, integers, lists of them and None in place. Any other entry gives None."""
        words = np.empty((len(column), 2), np.int64)
        if read_values.call(id(column), KNOWN.address, words):
            return cls(Keys(words, column))
        offsets, count = np.empty(len(column) + 1, np.int64), _USUAL_VALUES * len(column)
        while count > len(words):  # A second pass is needed if the first had too little room.
            words = np.empty((count, 2), np.int64)
            count = read_groups.call(id(column), KNOWN.address, offsets, words)
        return None if count < 0 else cls(Keys(words[:count], GroupedValues(column, offsets)), offsets)

    @classmethod
    def counted(cls, values: Keys | NDArray[np.float64], counts: Sequence[int] | None, field: str) -> Self:
        """From all items' keys or numbers. Item i owns the next `counts[i]`, or one without counts."""
        offsets = None
        if counts is not None:
            offsets = np.zeros(len(counts) + 1, np.int64)
            np.add.accumulate(np.asarray(counts, np.int64), out=offsets[1:])
            if offsets[-1] != len(values):
                raise InvalidInput(
                    f"{field}: counts add up to {offsets[-1]}, but there are {len(values)} values"
                )
        return cls(values, offsets) if isinstance(values, Keys) else cls(None, offsets, values)


def _keys_of_numbers(numbers: NDArray[np.float64], budget: Budget | None) -> Keys:
    """Only the numbers that are not whole are spelled out, and each of those once."""
    missing, whole = np.isnan(numbers), (np.abs(numbers) < EXACT_INTEGERS) & (np.floor(numbers) == numbers)
    words = np.empty((len(numbers), 2), np.int64)
    words[:, 0], words[:, 1] = np.where(whole, numbers, 0), missing * EMPTY_TEXT
    (others,) = (~(whole | missing)).nonzero()
    if len(others):
        distinct, inverse = np.unique(numbers[others], return_inverse=True)
        if budget is not None:
            budget.spend(_WORK_PER_FRACTION * len(distinct))
        words[others] = Keys.of(list(map(spelling, distinct.tolist()))).words[inverse]
    return Keys(words, _SpelledNumbers(numbers))


class _SpelledNumbers:
    """Numbers as the texts of their keys, each made when it is asked for."""

    def __init__(self, numbers: NDArray[np.float64]) -> None:
        self._numbers = numbers

    def __getitem__(self, index: int) -> str:
        return "" if np.isnan(self._numbers[index]) else spelling(self._numbers[index])


def _numbers_of_keys(keys: Keys) -> Numbers:
    numbers = np.empty(len(keys))
    unread = read_numbers.call(keys.words, numbers)
    if unread and len((spans := keys.spans()).starts):
        unread -= read_long_decimals.call(*spans, numbers)
    if not unread:
        return Numbers(numbers)
    # What is left is long, is padded, has an exponent, or is no number.
    texts = []
    for index in np.flatnonzero(np.isnan(numbers) & (keys.words[:, 1] != EMPTY_TEXT)).tolist():
        try:
            numbers[index] = float(keys.text(index).strip() or "nan")
        except ValueError:
            texts.append(index)
    return Numbers(numbers, np.array(texts, np.int64))
