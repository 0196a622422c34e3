"""A column of ids or attribute values, as the keys of `key_format`."""

from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.key_format import set_key
from slatewise.engine.lists import read_values
from slatewise.jit.kernel import entry
from slatewise.jit.objects import KNOWN
from slatewise.jit.types import InBytes, InInts, IntTable
from slatewise_client.model.columns import as_entries, as_ids, as_text, take


class KeySource(Protocol):
    """The values that keys were made from. Read only for answers and messages."""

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
        _keys_of_spans.call(utf8, starts, ends, words)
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


@entry
def _keys_of_spans(utf8: InBytes, starts: InInts, ends: InInts, words: IntTable) -> None:
    for row in range(len(words)):
        if len(ends) != len(starts) or not 0 <= starts[row] <= ends[row] <= len(utf8):
            raise ValueError("a span lies outside its buffer")
        set_key(utf8, starts[row], ends[row], words, row)
