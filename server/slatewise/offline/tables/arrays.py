"""Arrow columns as the engine's columns, in place where their layouts agree.

Buffers are read directly: Arrow's own conversions import pandas wherever it is installed.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.engine.keys import Keys
from slatewise.engine.labels import Labels

GATHER_BYTES = 2**24

_NUMPY = {pa.int64(): np.int64, pa.float64(): np.float64, pa.float32(): np.float32}


class Texts:
    """Strings that are decoded only when they are asked for: entry i is `utf8[starts[i]:ends[i]]`."""

    __slots__ = ("ends", "starts", "utf8")

    def __init__(self, utf8: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
        self.utf8 = utf8
        self.starts = starts
        self.ends = ends

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Texts(self.utf8, self.starts[index], self.ends[index])
        return str(self.utf8.data[self.starts[index] : self.ends[index]], "utf-8")


def present(array: pa.Array) -> NDArray[np.bool_]:
    """Which entries are not null."""
    if not array.null_count:
        return np.ones(len(array), np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def numbers(array: pa.Array, blank: float) -> NDArray[Any]:
    """A column of numbers, with `blank` for nulls."""
    stored = _buffer(array, _NUMPY[array.type], len(array))
    return np.where(present(array), stored, blank) if array.null_count else stored


def lists(array: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Offsets from 0, and all lists' entries. A null list is empty."""
    offsets = _buffer(array, np.int32, len(array) + 1).astype(np.int64)
    if not array.null_count:
        return offsets - offsets[0], array.values[int(offsets[0]) : int(offsets[-1])]
    return np.append(0, np.cumsum(np.diff(offsets) * present(array))), array.flatten()


def keys(array: pa.Array) -> Keys:
    """Integers or text. Null text is the empty string."""
    if array.type == pa.int64():
        return Keys.of_numbers(numbers(array, 0))
    offsets = _buffer(array, np.int32, len(array) + 1).astype(np.int64)
    starts = offsets[:-1]
    texts = Texts(np.frombuffer(array.buffers()[2] or b"", np.uint8), starts, offsets[1:])
    if array.null_count:
        texts.ends = np.where(present(array), texts.ends, starts)
    return Keys.of_spans(texts.utf8, starts, texts.ends, texts)


def labels(array: pa.Array) -> Labels:
    """Text, or lists of text."""
    if not pa.types.is_list(array.type):
        return Labels(keys(array))
    offsets, flat = lists(array)
    return Labels(keys(flat), None if (np.diff(offsets) == 1).all() else offsets)


def matrix(array: pa.Array, dim: int) -> NDArray[np.float32]:
    """Lists of `dim` numbers as rows. An empty list is a row of zeros."""
    offsets, flat = lists(array)
    rows: NDArray[np.float32] = numbers(flat, np.nan).reshape(-1, dim)
    if len(rows) == len(array):
        return rows
    padded = np.zeros((len(array), dim), np.float32)
    padded[np.diff(offsets) > 0] = rows
    return padded


def printable(array: pa.Array) -> pa.Array:
    """With dates and times as text, since Python's own end at the year 9999."""
    return array.cast(pa.string()) if pa.types.is_temporal(array.type) else array


def of_numbers(values: NDArray[np.int64] | NDArray[np.float64]) -> pa.Array:
    """The other way: NumPy numbers as an Arrow column."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def of_texts(texts: Iterable[str]) -> pa.Array:
    """Strings as an Arrow column."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def gathered(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Batches joined until they have so many rows, or `GATHER_BYTES`."""
    held: list[pa.RecordBatch] = []
    count = size = 0
    for batch in batches:
        held.append(batch)
        count, size = count + len(batch), size + batch.nbytes
        if count >= rows or size >= GATHER_BYTES:
            batch, held, count, size = pa.concat_batches(held), [], 0, 0
            yield batch
    if held:
        yield pa.concat_batches(held)


def _buffer(array: pa.Array, dtype: Any, count: int) -> NDArray[Any]:
    if not len(array):  # an empty array need not have buffers
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * np.dtype(dtype).itemsize)
