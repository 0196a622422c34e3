"""Ids and attribute values as keys, with the way back to what the caller gave."""

import struct
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.kernels.keys import copy_long_texts, read_spans, read_values
from slatewise.jit.objects import KNOWN
from slatewise_client.model.columns import as_entries, as_ids, as_text, take

_KEY = struct.Struct("<qq")
_USUAL_BYTES = 48  # Room for so many bytes of text per value is tried first.


class Spans(NamedTuple):
    """Texts in one buffer: entry i is `utf8[starts[i]:ends[i]]`."""

    utf8: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


NO_SPANS = Spans(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64))


class KeySource(Protocol):
    """The values that keys were made from, which are read for answers and messages.

    One that holds them in a buffer also has a method `spans`, by which long texts are read in bulk.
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

    def spans(self) -> Spans:
        """Those texts of hashed keys that are at hand in bulk. Other spans may be empty or absent."""
        if type(self.source) is list:
            return _spans_of_list(self.source, len(self))
        return self.source.spans() if hasattr(self.source, "spans") else NO_SPANS


class GroupedValues:
    """The values of a list whose entries are values or lists of them, as if they were in one list."""

    def __init__(self, column: list[Any], offsets: NDArray[np.int64]) -> None:
        self._column, self._offsets = column, offsets

    def __getitem__(self, index: int) -> Any:
        item = int(self._offsets.searchsorted(index, "right")) - 1
        entry = self._column[item]
        return entry[index - self._offsets[item]] if type(entry) is list else entry

    def spans(self) -> Spans:
        return _spans_of_list(self._column, int(self._offsets[-1]))


class BufferedTexts:
    """Texts in a buffer. They are decoded on demand, since few are ever needed."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans

    def __getitem__(self, index: int) -> str:
        utf8, starts, ends = self._spans
        return utf8[starts[index] : ends[index]].tobytes().decode("utf-8", "surrogatepass")

    def spans(self) -> Spans:
        return self._spans


def text_in_key(low: int, high: int) -> str:
    """The text of a key that is not hashed."""
    if high == 0:
        return str(low)
    utf8 = _KEY.pack(low, high)[: (high >> 56) - 1]
    try:
        return utf8.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:  # A mapped snapshot is not verified.
        return utf8.decode(errors="replace")


class ShortTexts:
    """The texts of keys that are not hashed, read back from the keys themselves."""

    def __init__(self, words: NDArray[np.int64]) -> None:
        self._words = words

    def __getitem__(self, index: int) -> str:
        return text_in_key(*self._words[index].tolist())


def _spans_of_list(column: list[Any], count: int) -> Spans:
    starts, ends, size = np.zeros(count, np.int64), np.zeros(count, np.int64), _USUAL_BYTES * count
    while True:  # A second pass is needed if the first had too little room.
        utf8 = np.empty(size, np.uint8)
        size = copy_long_texts.call(id(column), KNOWN.address, utf8, starts, ends)
        if size <= len(utf8):
            return Spans(utf8, starts, ends)


def distinct_rows(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The position of one copy of each key."""
    order = np.lexsort(keys.T)
    ordered, is_new = keys[order], np.ones(len(keys), np.bool_)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return order[is_new]
