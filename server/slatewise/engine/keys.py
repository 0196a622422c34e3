"""Ids and attribute values as fixed-width keys, so that kernels compare two words and never text.

A key is (low, high). An integer, or text that is an int64's one decimal spelling, is (value, 0).
Other text of up to 15 bytes is packed whole, with its length in the top byte. Longer text is its
SipHash-1-3 with 128-bit output, with the top byte set to 0xFF. Catalogs store keys: changing any
of this changes their format.
"""

from collections.abc import Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.compiled.bits import address_of, load_word, shift_right
from slatewise.engine.compiled.kernel import entry, inline, kernel
from slatewise.engine.compiled.types import InBytes, InInts, IntTable
from slatewise.engine.errors import InvalidInput, quoted

EMPTY_TEXT = 1 << 56
"""The high word of the key of ""."""

_BYTE = np.dtype(np.uint8)
_LISTS = (list, tuple)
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
        if not isinstance(values, _LISTS):
            if isinstance(values, UNORDERED) or not hasattr(values, "__iter__"):
                raise InvalidInput(f"{field}: must be a list of strings or integers, not {quoted(values)}")
            if hasattr(values, "__array__"):
                values = np.asarray(values)
                if values.ndim != 1:
                    raise InvalidInput(f"{field}: must have one dimension, not shape {values.shape}")
                if values.dtype.kind in "iu" and values.dtype != np.uint64:
                    return cls.of_numbers(values)
            values = values.tolist() if isinstance(values, np.ndarray) else list(values)
        try:
            return cls.of_texts(values)
        except TypeError:
            return cls._of_mixed(values, field)

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.integer[Any]]) -> Self:
        """From integers that fit int64."""
        words = np.zeros((len(numbers), 2), np.int64)
        words[:, 0] = numbers
        return cls(words, numbers)

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> Self:
        """From strings."""
        words = np.empty((len(texts), 2), np.int64)
        if _keys_of_joined.call(_utf8("\0".join(texts)), words):
            return cls(words, texts)
        ends = np.cumsum([len(_utf8(text)) for text in texts], dtype=np.int64)  # some text holds a NUL
        return cls.of_spans(_utf8("".join(texts)), ends - np.diff(ends, prepend=0), ends, texts)

    @classmethod
    def of_spans(
        cls, utf8: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64], source: Source
    ) -> Self:
        """From text in a buffer, as Arrow holds it: entry i is `utf8[starts[i]:ends[i]]`."""
        words = np.empty((len(starts), 2), np.int64)
        _keys_of_spans.call(utf8, starts, ends, words)
        return cls(words, source)

    @classmethod
    def _of_mixed(cls, values: Sequence[Any], field: str) -> Self:
        kinds = set(map(type, values))
        wrong = {kind for kind in kinds if kind is bool or not issubclass(kind, str | Integral)}
        if wrong:
            index = next(index for index, value in enumerate(values) if type(value) in wrong)
            raise InvalidInput(
                f"{field}[{index}]: must be a string or an integer, not {quoted(values[index])}"
            )
        if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
            return cls.of_numbers(np.array(values, np.int64))
        return cls(cls.of_texts([str(value) for value in values]).words, values)

    def take(self, indices: NDArray[np.integer[Any]]) -> list[Any]:
        """The caller's own values at `indices`."""
        source = self.source
        if isinstance(source, np.ndarray):
            return source[indices].tolist()  # type: ignore[no-any-return]
        return [source[index] for index in indices.tolist()]

    def text(self, index: int) -> str:
        """One value as text."""
        return str(self.source[index])


def _utf8(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode("utf-8", "surrogatepass"), _BYTE)


@inline
def _word(utf8: InBytes, start: int, end: int) -> int:
    """Up to eight bytes from `start`, little-endian, and zeros from `end` on."""
    size = min(end - start, 8)
    if size <= 0:
        return 0
    if start + 8 <= len(utf8):
        return int(load_word(address_of(utf8) + start) & shift_right(-1, 64 - 8 * size))
    word = 0
    for offset in range(size):
        word |= int(utf8[start + offset]) << (8 * offset)
    return word


@inline
def _decimal(utf8: InBytes, start: int, end: int) -> tuple[bool, int]:
    """Whether the text is exactly how Python prints some int64, and that number."""
    negative = start < end and utf8[start] == 45
    first = start + negative
    if not 0 < end - first <= 19 or (utf8[first] == 48 and end - start > 1):
        return False, 0
    below = 0  # summed below zero, where int64 reaches one further
    for at in range(first, end):
        digit = int(utf8[at]) - 48
        if not 0 <= digit <= 9 or below < -922337203685477580:
            return False, 0
        if below == -922337203685477580 and digit > 7 + negative:
            return False, 0
        below = below * 10 - digit
    return True, below if negative else -below


@inline
def _rotated(word: int, by: int) -> int:
    return int((word << by) | shift_right(word, 64 - by))


@inline
def _wrapping_sum(left: int, right: int) -> int:
    return int(np.int64(np.uint64(left) + np.uint64(right)))


@inline
def _sip_round(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    a, c = _wrapping_sum(a, b), _wrapping_sum(c, d)
    b, d = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
    a, c = _wrapping_sum(_rotated(a, 32), d), _wrapping_sum(c, b)
    return a, _rotated(b, 17) ^ c, _rotated(c, 32), _rotated(d, 21) ^ a


@kernel
def _hash_text(utf8: InBytes, start: int, end: int, words: IntTable, row: int) -> None:
    """SipHash-1-3 (Aumasson and Bernstein 2012) under an all-zero key."""
    a, b, c, d = 0x736F6D6570736575, 0x646F72616E646F6D ^ 0xEE, 0x6C7967656E657261, 0x7465646279746573
    for at in range(start, end + 1, 8):
        block = _word(utf8, at, end) | ((end - start) << 56 if at + 8 > end else 0)
        a, b, c, d = _sip_round(a, b, c, d ^ block)
        a ^= block
    c ^= 0xEE
    for half in range(2):
        for _ in range(3):
            a, b, c, d = _sip_round(a, b, c, d)
        words[row, half] = a ^ b ^ c ^ d
        b ^= 0xDD
    words[row, 1] |= -1 << 56


@inline
def set_key(utf8: InBytes, start: int, end: int, words: IntTable, row: int) -> None:
    """Write the key of `utf8[start:end]`, which must lie inside the buffer, to `words[row]`."""
    numeric, value = _decimal(utf8, start, end)
    if numeric:
        words[row, 0], words[row, 1] = value, 0
    elif end - start < 16:
        words[row, 0] = _word(utf8, start, end)
        words[row, 1] = _word(utf8, start + 8, end) | (end - start + 1) << 56
    else:
        _hash_text(utf8, start, end, words, row)


@entry
def _keys_of_joined(utf8: InBytes, words: IntTable) -> bool:
    """Keys of NUL-separated texts. False if there are more texts than rows."""
    start = 0
    for row in range(len(words)):
        end = start
        while end < len(utf8) and utf8[end] != 0:
            end += 1
        set_key(utf8, start, end, words, row)
        start = end + 1
    return start >= len(utf8) + min(len(words), 1)


@entry
def _keys_of_spans(utf8: InBytes, starts: InInts, ends: InInts, words: IntTable) -> None:
    for row in range(len(words)):
        if len(ends) != len(starts) or not 0 <= starts[row] <= ends[row] <= len(utf8):
            raise ValueError("a span lies outside its buffer")
        set_key(utf8, starts[row], ends[row], words, row)


@inline
def mixed(low: int, high: int, seed: int) -> int:
    """A hash whose top bits choose a table slot. A secret `seed` keeps chosen ids from piling up."""
    word = np.uint64(low ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(32)) ^ np.uint64(high)) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64((word ^ (word >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)))
