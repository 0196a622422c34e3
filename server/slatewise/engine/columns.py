"""The forms in which the engine takes ids and attributes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.kernels.decimals import read_long_decimals
from slatewise.engine.kernels.keys import EMPTY_TEXT, read_groups, read_numbers, read_spans, read_values
from slatewise.jit.objects import KNOWN
from slatewise_client.model.columns import EXACT_INTEGERS, as_attribute, as_entries, as_ids, as_text, take
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.values import spelling

# A kernel is given one of these in place of a column that is absent.
NO_FLOATS = np.empty(0, np.float64)
NO_SINGLES = np.empty(0, np.float32)
NO_INTS = np.empty(0, np.int64)
NO_KEYS = np.empty((0, 2), np.int64)

_USUAL_VALUES = 4  # Room for so many values per item is tried first.


class Spans(NamedTuple):
    """Texts in one buffer: entry i is `utf8[starts[i]:ends[i]]`."""

    utf8: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


class KeySource(Protocol):
    """The values that keys were made from, which are read for answers and messages.

    One that holds them in a buffer also has a method `spans`, by which long numbers are read in bulk.
    """

    def __getitem__(self, index: int, /) -> Any: ...


class Keys:
    """A column of ids or values: `words[i]` is the key of `source[i]`."""

    __slots__ = ("source", "words")

    def __init__(self, words: NDArray[np.int64], source: KeySource) -> None:
        self.words = words
        self.source = source

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def of(cls, values: Any, field: str = "ids") -> Self:
        """From a column of ids."""
        entries = values if type(values) is list else as_entries(values, field)
        if isinstance(entries, list):
            # The kernel checks types as it reads, so a plain list needs no pass in Python.
            words = np.empty((len(entries), 2), np.int64)
            if read_values.call(id(entries), KNOWN.address, words):
                return cls(words, entries)
        elif entries.dtype.kind == "i" or (entries.dtype.kind == "u" and entries.itemsize < 8):
            return cls.of_numbers(entries)
        elif entries.dtype.kind == "u":
            return cls.of(entries.tolist())
        return cls._of_texts(as_ids(entries, field))

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.integer[Any]]) -> Self:
        """From integers that fit int64."""
        words = np.zeros((len(numbers), 2), np.int64)
        words[:, 0] = numbers
        return cls(words, numbers)

    @classmethod
    def of_spans(
        cls, utf8: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64], source: KeySource
    ) -> Self:
        """From text in a buffer, as Arrow holds it: entry i is `utf8[starts[i]:ends[i]]`."""
        words = np.empty((len(starts), 2), np.int64)
        read_spans.call(utf8, starts, ends, words)
        return cls(words, source)

    @classmethod
    def _of_texts(cls, values: Any) -> Self:
        """The slow way, which also takes other kinds of integer, huge ones and lone surrogates."""
        texts = [as_text(value).encode("utf-8", "surrogatepass") for value in values]
        ends = np.cumsum(list(map(len, texts)), dtype=np.int64)
        return cls.of_spans(
            np.frombuffer(b"".join(texts), np.uint8), ends - np.diff(ends, prepend=0), ends, values
        )

    def take(self, indices: NDArray[np.integer[Any]]) -> list[Any]:
        """The caller's own values at `indices`."""
        return take(self.source, indices)

    def text(self, index: int) -> str:
        """One value as text."""
        return as_text(self.source[index])


class Labels:
    """One attribute. Item i owns its values `offsets[i]` to `offsets[i + 1]`, or value i without offsets.

    The values come as keys or as numbers, and the other form is derived if a rule asks for it. The empty
    string and NaN are no value, and a value that an item repeats counts once.
    """

    __slots__ = ("_numbers", "_values", "offsets", "size")

    def __init__(
        self,
        values: Keys | None,
        offsets: NDArray[np.int64] | None = None,
        numbers: NDArray[np.float64] | None = None,
    ) -> None:
        self._values, self._numbers, self.offsets = values, numbers, offsets
        self.size = len(values.words) if values is not None else 0 if numbers is None else len(numbers)
        """How many values all items have together."""

    def __len__(self) -> int:
        return self.size if self.offsets is None else len(self.offsets) - 1

    @property
    def values(self) -> Keys:
        """The values as keys."""
        if self._values is None:
            self._values = _keys_of_numbers(self.numbers)
        return self._values

    @property
    def numbers(self) -> NDArray[np.float64]:
        """The values as numbers. Raises `ValueError`, with the text, if one is not a number."""
        if self._numbers is None:
            self._numbers = _numbers_of_keys(self.values)
        return self._numbers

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
        return None if count < 0 else cls(Keys(words[:count], _Grouped(column, offsets)), offsets)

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


class _Grouped:
    """The values of a list whose entries are values or lists of them, as if they were in one list."""

    def __init__(self, column: list[Any], offsets: NDArray[np.int64]) -> None:
        self._column, self._offsets = column, offsets

    def __getitem__(self, index: int) -> Any:
        item = int(self._offsets.searchsorted(index, "right")) - 1
        entry = self._column[item]
        return entry[index - self._offsets[item]] if type(entry) is list else entry


def distinct_rows(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The position of one copy of each key."""
    order = np.lexsort(keys.T)
    ordered, is_new = keys[order], np.ones(len(keys), np.bool_)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return order[is_new]


def _keys_of_numbers(numbers: NDArray[np.float64]) -> Keys:
    """Only the numbers that are not whole are spelled out, and each of those once."""
    missing, whole = np.isnan(numbers), (np.abs(numbers) < EXACT_INTEGERS) & (np.floor(numbers) == numbers)
    words = np.empty((len(numbers), 2), np.int64)
    words[:, 0], words[:, 1] = np.where(whole, numbers, 0), missing * EMPTY_TEXT
    (others,) = (~(whole | missing)).nonzero()
    if len(others):
        distinct, inverse = np.unique(numbers[others], return_inverse=True)
        words[others] = Keys.of(list(map(spelling, distinct.tolist()))).words[inverse]
    return Keys(words, _Spelled(numbers))


class _Spelled:
    """Numbers as the texts of their keys, each made when it is asked for."""

    def __init__(self, numbers: NDArray[np.float64]) -> None:
        self._numbers = numbers

    def __getitem__(self, index: int) -> str:
        return "" if np.isnan(self._numbers[index]) else spelling(self._numbers[index])


def _numbers_of_keys(keys: Keys) -> NDArray[np.float64]:
    numbers = np.empty(len(keys))
    unread = read_numbers.call(keys.words, numbers)
    if unread and hasattr(keys.source, "spans"):
        utf8, starts, ends = keys.source.spans()
        unread -= read_long_decimals.call(utf8, starts, ends, numbers)
    if unread:  # What is left is long, has an exponent, or is no number.
        for index in np.flatnonzero(np.isnan(numbers) & (keys.words[:, 1] != EMPTY_TEXT)).tolist():
            try:
                numbers[index] = float(keys.text(index))
            except ValueError:
                raise ValueError(quoted(keys.text(index))) from None
    return numbers
