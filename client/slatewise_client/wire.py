"""Writes long columns in protobuf's wire format, straight from arrays.

The protobuf runtime takes a repeated field one Python object at a time, and copies a matrix three
times. Here a message is a list of buffers, which are copied once, when the request is joined.
"""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise_client.model.columns import AttributeValues, Entries, as_text
from slatewise_client.v1.rerank_pb2 import Attribute, Items, RerankRequest

Parts = list[Any]
"""Pieces of a message, in order: bytes, or flat arrays of bytes."""

LONG = 512
"""From this many entries on, a few passes of NumPy beat the protobuf runtime."""

_POWERS_OF_TEN = 10 ** np.arange(18, -1, -1, dtype=np.int64)[:, None]


@lru_cache(4096)
def field_header(number: int, size: int) -> bytes:
    """The tag and the length of field `number`, below 16, whose payload has so many bytes."""
    head = [number << 3 | 2]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def nested(number: int, parts: Parts) -> Parts:
    """Field `number`, below 16, holding a message, bytes or packed numbers."""
    return [field_header(number, sum(map(len, parts))), *parts]


def doubles(number: int, values: NDArray[np.float64]) -> Parts:
    """Field `number`, below 16, holding a contiguous array."""
    return nested(number, [values.view(np.uint8)])


def ids(values: Entries) -> Parts:
    """`Items.numeric_ids` if all are integers that fit int64, else `Items.ids`."""
    if isinstance(values, np.ndarray):
        if len(values) >= LONG // 2 and (values.dtype.kind == "i" or values.max() < np.uint64(2**63)):
            return nested(Items.NUMERIC_IDS_FIELD_NUMBER, [_varints(values.astype(np.uint64)).ravel()])
        values = values.tolist()
    if values and not isinstance(values[0], str):
        with suppress(TypeError, ValueError):  # Some are text, or too large.
            return [Items(numeric_ids=values).SerializeToString()]
    return _texts(Items, "ids", values)


def attribute(name: str, given: AttributeValues) -> Parts:
    """One entry of `Items.attributes`. A map's entry has its key in field 1 and its value in field 2."""
    if given.is_numeric:
        column = doubles(Attribute.NUMBERS_FIELD_NUMBER, np.asarray(given.values))
    else:
        column = _texts(Attribute, "values", given.values)
    if given.counts is not None:
        column.append(Attribute(counts=given.counts).SerializeToString())
    return nested(Items.ATTRIBUTES_FIELD_NUMBER, nested(1, [name.encode()]) + nested(2, column))


def exclusions(values: Entries) -> Parts:
    """`RerankRequest.exclude_ids`."""
    return _texts(RerankRequest, "exclude_ids", values)


def _texts(message: Any, name: str, values: Entries) -> Parts:
    """A repeated string field of a message class. Integers are written in decimal."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    if len(values) and isinstance(values[0], str):
        with suppress(TypeError):  # Some are integers.
            entries = _short_texts(number, values) if len(values) >= LONG else None
            return [entries or message(**{name: values}).SerializeToString()]
    elif len(values) >= LONG // 2 and (isinstance(values, np.ndarray) or set(map(type, values)) == {int}):
        numbers = np.asarray(values)
        if numbers.dtype.kind in "iu" and numbers.astype(np.int64, copy=False).min() >= 0:
            return _decimals(number, numbers.astype(np.int64, copy=False))
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    texts = [str(value) if type(value) is int else as_text(value) for value in listed]
    return [message(**{name: texts}).SerializeToString()]


def _decimals(number: int, values: NDArray[np.int64]) -> Parts:
    """Field `number`, below 16, as strings: the decimal forms of some integers, none of them negative.

    Each value gets a column of bytes: the tag, the length, then its digits, with NUL for a leading zero.
    """
    leading = values // _POWERS_OF_TEN[-len(str(values.max())) :]  # 407 gives 0, 4, 40, 407.
    written = leading > 0
    written[-1] = True
    entries = np.empty((2 + len(leading), len(values)), np.uint8)
    entries[0], entries[1], entries[2:] = number << 3 | 2, written.sum(axis=0, dtype=np.uint8), leading
    digits = entries[2:]
    digits[1:] -= 10 * digits[:-1]  # Both sides have wrapped around at 256, which leaves the digit exact.
    digits += ord("0")
    digits *= written
    return [entries.T.tobytes().translate(None, b"\0")]


def _varints(values: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """A row for each value. All are as wide as the largest, since a varint may have leading zeros."""
    width = (int(values.max() | np.uint64(1)).bit_length() + 6) // 7
    rows = np.empty((len(values), width), np.uint8)
    for place in range(width):
        rows[:, place] = values >> np.uint64(7 * place)
    rows |= 0x80
    rows[:, -1] &= 0x7F
    return rows


def _short_texts(number: int, values: Entries) -> bytearray | None:
    """Join the texts, each behind its tag and a NUL, then write its length over the NUL.

    Returns None if a text holds a NUL of its own, or if its length needs more than one byte.
    """
    head = chr(number << 3 | 2) + "\0"
    entries = bytearray(head + head.join(values), "utf-8")
    view = np.frombuffer(entries, np.uint8)
    (blanks,) = (view == 0).nonzero()
    lengths = np.append(blanks[1:], len(view) + 1) - blanks - 2
    if len(blanks) != len(values) or lengths.max() > 0x7F:
        return None
    view[blanks] = lengths
    return entries
