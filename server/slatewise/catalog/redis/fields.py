"""Items' attribute fields, kept as bytes in one buffer, and the kernels that find the values in them.

A field that does not start with `[` is one value. In a list, the byte after the `[` is the quote, and
each value lies between a pair of quotes. That describes a JSON list of strings without escapes, so most
fields are kept as Redis sent them. Python parses any other list and writes it again with 0xFF, which
UTF-8 never holds, as its quote.

A field that is one short value, as most are, is wholly described by its key. So that key is made once,
when the field is fetched, and a column of such fields is never parsed again.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.redis.layout import decode_values, utf8
from slatewise.engine.columns import Labels
from slatewise.engine.kernels.decimals import read_long_decimals
from slatewise.engine.kernels.keys import set_key
from slatewise.engine.keys import BufferedTexts, Keys, ShortTexts, Spans
from slatewise.engine.limits import Budget
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Bytes, InBytes, InIntTable, Ints, IntTable

_OPEN, _CLOSE, _QUOTE, _COMMA, _SPACE, _BACKSLASH = b'[]", \\'
_WORK_PER_VALUE = 30
_BYTES_PER_VALUE = 32
_NOT_SHORT = -1  # As in a hashed key, the high word is negative.


class AttributeFields(NamedTuple):
    """Attribute a of item i is `text[bounds[i, a]:bounds[i, a + 1]]`."""

    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    @classmethod
    def parse(cls, fields: list[bytes], attributes: int) -> tuple[Self, list[int]]:
        """From each item's fields in turn. Malformed ones are emptied, and their positions returned."""
        packed = cls._pack(fields, attributes)
        needs_python = np.ones(len(fields), np.uint8)
        if _is_utf8(b"\n".join(fields)):
            _flag_unusual_lists.call(packed.text, packed.bounds, needs_python)
        if not needs_python.any():
            return packed, []
        fields, malformed = fields.copy(), []
        for position in np.flatnonzero(needs_python).tolist():
            values = decode_values(fields[position])
            if values is None:
                malformed.append(position)
            fields[position] = b"[" + b"".join([b"\xff%b\xff" % utf8(value) for value in values or ()])
        return cls._pack(fields, attributes), malformed

    @classmethod
    def _pack(cls, fields: list[bytes], attributes: int) -> Self:
        ends = np.fromiter(map(len, fields), np.int64, len(fields)).cumsum().reshape(-1, attributes)
        bounds = np.zeros((len(ends), attributes + 1), np.int64)
        bounds[:, 1:], bounds[1:, 0] = ends, ends[:-1, -1]
        return cls(np.frombuffer(b"".join(fields), np.uint8), bounds)

    def replaced(self, positions: NDArray[np.int64], other: Self) -> Self:
        """These fields, with the items at `positions` taken from `other`."""
        bounds = self.bounds.copy()
        bounds[positions] = other.bounds + len(self.text)
        return type(self)(np.concatenate([self.text, other.text]), bounds)

    def short_keys(self) -> NDArray[np.int64]:
        """For each item, the two words of each attribute's key, or a negative pair if it needs its field."""
        keys = np.empty((self.bounds.size - len(self.bounds), 2), np.int64)
        _make_short_keys.call(self.text, self.bounds, keys)
        return keys.reshape(len(self.bounds), -1)

    def labels(self, attribute: int, name: str, budget: Budget) -> Labels:
        """The values of one attribute."""
        items = len(self.bounds)
        offsets = np.empty(items + 1, np.int64)
        total, one_each = _count_values.call(self.text, self.bounds, attribute, offsets)
        _charge(name, items, total, budget)
        starts, ends = np.empty(total, np.int64), np.empty(total, np.int64)
        _find_values.call(self.text, self.bounds, attribute, starts, ends)
        keys = Keys.of_spans(self.text, starts, ends, BufferedTexts(Spans(self.text, starts, ends)))
        return Labels(keys, None if one_each else offsets)


def short_labels(short_keys: NDArray[np.int64], attribute: int, name: str, budget: Budget) -> Labels | None:
    """The values of one attribute, unless some item needs its field."""
    words = np.empty((len(short_keys), 2), np.int64)
    if not _copy_short_keys.call(short_keys, attribute, words):
        return None
    _charge(name, len(words), len(words), budget)
    return Labels(Keys(words, ShortTexts(words)))


def _charge(name: str, items: int, values: int, budget: Budget) -> None:
    if values > budget.limits.max_attribute_values:
        budget.limits.check(f"attributes[{name!r}] of the catalog", values, "max_attribute_values")
    budget.spend(_WORK_PER_VALUE * (items + values), _BYTES_PER_VALUE * values)


@inline
def is_short(short_keys: InIntTable, item: int, attribute: int) -> bool:
    """Whether an item's key of this attribute tells its whole field."""
    return bool(short_keys[item, 2 * attribute + 1] >= 0)


@entry
def _copy_short_keys(short_keys: InIntTable, attribute: int, words: IntTable) -> bool:
    for item in range(len(words)):
        if not is_short(short_keys, item, attribute):
            return False
        words[item, 0], words[item, 1] = short_keys[item, 2 * attribute], short_keys[item, 2 * attribute + 1]
    return True


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return False
    return True


@inline
def _is_list(text: InBytes, start: int, end: int) -> bool:
    return start < end and text[start] == _OPEN


@inline
def _is_usual_list(text: InBytes, start: int, end: int) -> bool:
    """Whether it is JSON like `[]`, `["a","b"]` or `["a", "b"]`, with no escape or control character."""
    at, last = start + 1, end - 1
    if text[last] != _CLOSE:
        return False
    # The `]` at `last` ends every step below, so none reads past the field.
    while text[at] == _QUOTE:
        at += 1
        while at < last and text[at] != _QUOTE and text[at] != _BACKSLASH and text[at] >= _SPACE:
            at += 1
        if text[at] != _QUOTE:
            return False
        if text[at + 1] != _COMMA:
            return at + 1 == last
        at += 3 if text[at + 2] == _SPACE else 2
    return end - start == 2


@entry
def _flag_unusual_lists(text: InBytes, bounds: InIntTable, flags: Bytes) -> None:
    attributes = bounds.shape[1] - 1
    for item in range(len(bounds)):
        for attribute in range(attributes):
            start, end = bounds[item, attribute], bounds[item, attribute + 1]
            unusual = _is_list(text, start, end) and not _is_usual_list(text, start, end)
            flags[item * attributes + attribute] = unusual


@entry
def _make_short_keys(text: InBytes, bounds: InIntTable, keys: IntTable) -> None:
    attributes = bounds.shape[1] - 1
    for item in range(len(bounds)):
        for attribute in range(attributes):
            start, end, row = (
                bounds[item, attribute],
                bounds[item, attribute + 1],
                item * attributes + attribute,
            )
            if end - start > 20 or _is_list(text, start, end):  # No int64 has more than 20 characters.
                keys[row, 0] = keys[row, 1] = _NOT_SHORT
            else:
                set_key(text, start, end, keys, row)


@entry
def _count_values(text: InBytes, bounds: InIntTable, attribute: int, offsets: Ints) -> tuple[int, bool]:
    """Fill in the items' `offsets`. Returns the number of values, and whether each item has exactly one."""
    offsets[0], one_each = 0, True
    for item in range(len(bounds)):
        start, end = bounds[item, attribute], bounds[item, attribute + 1]
        count = 1
        if _is_list(text, start, end):
            quotes = 0
            for at in range(start + 1, end):
                quotes += text[at] == text[start + 1]
            count = quotes // 2
        offsets[item + 1] = offsets[item] + count
        one_each &= count == 1
    return int(offsets[len(bounds)]), one_each


@entry
def _find_values(text: InBytes, bounds: InIntTable, attribute: int, starts: Ints, ends: Ints) -> None:
    """Write where each of the values that `_count_values` counted starts and ends."""
    value = 0
    for item in range(len(bounds)):
        start, end = bounds[item, attribute], bounds[item, attribute + 1]
        if not _is_list(text, start, end):
            starts[value], ends[value] = start, end
            value += 1
            continue
        opening_quote = -1
        for at in range(start + 1, end):
            if text[at] != text[start + 1]:
                continue
            if opening_quote < 0:
                opening_quote = at
            else:
                starts[value], ends[value] = opening_quote + 1, at
                value, opening_quote = value + 1, -1


FIELD_KERNELS = (
    _flag_unusual_lists,
    _make_short_keys,
    _copy_short_keys,
    _count_values,
    _find_values,
    read_long_decimals,
)
