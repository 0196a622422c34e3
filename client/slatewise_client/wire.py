"""Writes long columns in protobuf's wire format, straight from arrays.

The protobuf runtime takes a repeated field one Python object at a time, and copies a matrix three
times. Here a message is a list of buffers, which are copied once, when the request is joined.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise_client.v1.rerank_pb2 import Items

Parts = list[Any]
"""Pieces of a message, in order: bytes, or flat arrays of bytes."""

LONG = 512
"""From this many entries on, a few passes of NumPy beat the protobuf runtime."""

_POWERS_OF_TEN = 10 ** np.arange(18, -1, -1, dtype=np.int64)[:, None]


def nested(number: int, parts: Parts) -> Parts:
    """Field `number`, below 16, holding a message, bytes or packed numbers."""
    size = sum(map(len, parts))
    head = [number << 3 | 2]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return [bytes(head), *parts]


def memory(array: NDArray[Any]) -> NDArray[np.uint8]:
    """An array's bytes in row-major order: a view, unless it is laid out otherwise."""
    return array.ravel().view(np.uint8)


def integers(values: NDArray[np.int64] | Sequence[int]) -> Parts:
    """Field 2 as packed integers: `Items.numeric_ids` or `Attribute.counts`."""
    if isinstance(values, np.ndarray):
        if len(values) >= LONG:
            return nested(Items.NUMERIC_IDS_FIELD_NUMBER, [_varints(values.view(np.uint64)).ravel()])
        return integers(values.tolist())
    return [Items(numeric_ids=values).SerializeToString()]


def texts(values: Sequence[str]) -> Parts:
    """Field 1 as strings: `Items.ids` or `Attribute.values`. Other values raise TypeError."""
    entries = _short_texts(values) if len(values) >= LONG else None
    return [Items(ids=values).SerializeToString() if entries is None else entries]


def decimals(number: int, values: NDArray[np.int64]) -> Parts:
    """Field `number`, below 16, as strings: the decimal forms of some integers, none of them negative."""
    leading = values // _POWERS_OF_TEN[-len(str(values.max())) :]  # 407 has the column 0, 4, 40, 407
    written = leading > 0
    written[-1] = True
    entries = np.empty((2 + len(leading), len(values)), np.uint8)
    entries[0], entries[1], entries[2:] = number << 3 | 2, written.sum(axis=0, dtype=np.uint8), leading
    digits = entries[2:]
    digits[1:] -= 10 * digits[:-1]  # right, although both sides have wrapped around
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


def _short_texts(values: Sequence[str]) -> bytearray | None:
    """Join with a tag and a blank length, then fill the blanks. None if a text is long or holds a NUL."""
    entries = bytearray("\n\0" + "\n\0".join(values), "utf-8")
    view = np.frombuffer(entries, np.uint8)
    (blanks,) = (view == 0).nonzero()
    lengths = np.append(blanks[1:], len(view) + 1) - blanks - 2
    if len(blanks) != len(values) or lengths.max() > 0x7F:
        return None
    view[blanks] = lengths
    return entries
