"""Arrow columns as the engine's columns, without a copy where their layouts agree.

NumPy gets its views through DLPack, because `to_numpy` and `pa.array` import pandas wherever it is
installed, which would slow the start of every command.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.engine.columns import Labels
from slatewise.engine.keys import Keys, Spans


class LazyStrings:
    """A column of text whose entries become Python strings only when they are asked for."""

    def __init__(self, array: pa.Array) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> Any:
        found = self._array[index]
        return LazyStrings(found) if isinstance(index, slice) else found.as_py() or ""

    def spans(self) -> Spans:
        """The texts, in Arrow's own buffer. A null is empty."""
        array = self._array
        _, offset_buffer, text_buffer = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset).astype(np.int64)
        starts = offsets[:-1]
        ends = np.where(present(array), offsets[1:], starts) if array.null_count else offsets[1:]
        return Spans(np.frombuffer(text_buffer or b"", np.uint8), starts, ends)


def present(array: pa.Array) -> NDArray[np.bool_]:
    """Which entries are not null."""
    return np.from_dlpack(array.is_valid().cast(pa.uint8())).view(np.bool_)


def numbers(array: pa.Array, blank: float) -> NDArray[Any]:
    """A column of numbers, with `blank` for nulls."""
    if array.null_count:
        array = array.fill_null(of_numbers(np.array([blank])).cast(array.type)[0])
    return np.from_dlpack(array)


def lists(array: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Offsets from 0, and the entries of all lists. A null list is empty."""
    return np.append(0, np.cumsum(numbers(array.value_lengths(), 0))), array.flatten()


def keys(array: pa.Array) -> Keys:
    """Integers or text. Null text is the empty string.

    Text is read from Arrow's buffers. Python strings would add a fifth to a slate's time for each column.
    """
    if array.type == pa.int64():
        return Keys.of_numbers(numbers(array, 0))
    if not len(array):  # an empty array need not have buffers
        return Keys.of([])
    texts = LazyStrings(array)
    return Keys.of_spans(*texts.spans(), texts)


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
    """Dates and times as text, because Python's own types end at the year 9999. Other columns are kept."""
    return array.cast(pa.string()) if pa.types.is_temporal(array.type) else array


def of_numbers(values: NDArray[Any]) -> pa.Array:
    """NumPy numbers as an Arrow column."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def of_flags(values: NDArray[np.bool_]) -> pa.Array:
    """NumPy booleans as an Arrow column."""
    return of_numbers(values.view(np.uint8)).cast(pa.bool_())


def of_texts(texts: Iterable[str]) -> pa.Array:
    """Strings as an Arrow column."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))
