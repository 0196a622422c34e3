"""A column of ids or attribute values, as the keys of `key_format`."""

from collections.abc import Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.key_format import set_key
from slatewise.engine.lists import read_values
from slatewise.jit.kernel import entry
from slatewise.jit.objects import KNOWN
from slatewise.jit.types import InBytes, InInts, IntTable

UNORDERED = (str, bytes, Mapping, Set)
"""What can be iterated, but is no column: its entries would be paired with the wrong items."""


class Source(Protocol):
    """The values that keys were made from. Read only for answers and messages."""

    def __getitem__(self, index: int, /) -> Any: ...


class Keys:
    """A column of ids or values: `words[i]` is the key of `source[i]`."""

    __slots__ = ("source", "words")

    def __init__(self, words: NDArray[np.int64], source: Source) -> None:
        self.words = words
        self.source = source

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def of(cls, values: Any, field: str = "ids") -> Self:
        """From a list or an array of strings or integers."""
        if type(values) is not list:
            if type(values) is not np.ndarray and (
                isinstance(values, UNORDERED) or not hasattr(values, "__iter__")
            ):
                raise InvalidInput(f"{field}: must be a list of strings or integers, not {quoted(values)}")
            if hasattr(values, "__array__"):
                values = np.asarray(values)
                if values.ndim != 1:
                    raise InvalidInput(f"{field}: must have one dimension, not shape {values.shape}")
                if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.itemsize < 8):
                    return cls.of_numbers(values)
            values = values.tolist() if isinstance(values, np.ndarray) else list(values)
        words = np.empty((len(values), 2), np.int64)
        if read_values.call(id(values), KNOWN.address, words):
            return cls(words, values)
        return cls._of_others(values, field)

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.integer[Any]]) -> Self:
        """From integers that fit int64."""
        words = np.zeros((len(numbers), 2), np.int64)
        words[:, 0] = numbers
        return cls(words, numbers)

    @classmethod
    def of_spans(
        cls, utf8: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64], source: Source
    ) -> Self:
        """From text in a buffer, as Arrow holds it: entry i is `utf8[starts[i]:ends[i]]`."""
        words = np.empty((len(starts), 2), np.int64)
        _keys_of_spans.call(utf8, starts, ends, words)
        return cls(words, source)

    @classmethod
    def _of_others(cls, values: Sequence[Any], field: str) -> Self:
        """Other kinds of integer, huge ones and lone surrogates; or else an error."""
        kinds = set(map(type, values))
        wrong = {kind for kind in kinds if kind is bool or not issubclass(kind, str | Integral)}
        if wrong:
            index = next(index for index, value in enumerate(values) if type(value) in wrong)
            raise InvalidInput(
                f"{field}[{index}]: must be a string or an integer, not {quoted(values[index])}"
            )
        texts = [
            (value if isinstance(value, str) else str(int(value))).encode("utf-8", "surrogatepass")
            for value in values
        ]
        ends = np.cumsum(list(map(len, texts)), dtype=np.int64)
        return cls.of_spans(
            np.frombuffer(b"".join(texts), np.uint8), ends - np.diff(ends, prepend=0), ends, values
        )

    def take(self, indices: NDArray[np.integer[Any]]) -> list[Any]:
        """The caller's own values at `indices`."""
        source = self.source
        if isinstance(source, np.ndarray):
            return source[indices].tolist()  # type: ignore[no-any-return]
        return [source[index] for index in indices.tolist()]

    def text(self, index: int) -> str:
        """One value as text."""
        return str(self.source[index])


@entry
def _keys_of_spans(utf8: InBytes, starts: InInts, ends: InInts, words: IntTable) -> None:
    for row in range(len(words)):
        if len(ends) != len(starts) or not 0 <= starts[row] <= ends[row] <= len(utf8):
            raise ValueError("a span lies outside its buffer")
        set_key(utf8, starts[row], ends[row], words, row)
