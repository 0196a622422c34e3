"""One attribute of many items, each of which has any number of values."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.errors import InvalidInput
from slatewise.engine.keys import UNORDERED, Keys
from slatewise.engine.lists import read_groups, read_values
from slatewise.jit.objects import KNOWN

_USUAL_VALUES = 4
_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


class Labels:
    """Item i owns `values[offsets[i]:offsets[i + 1]]`, or `values[i]` when there are no offsets.

    The empty string is no value, and a value that an item repeats counts once.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Keys, offsets: NDArray[np.int64] | None = None) -> None:
        self.values = values
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.values.words) if self.offsets is None else len(self.offsets) - 1

    @classmethod
    def of(cls, column: Any, field: str) -> Self:
        """From an entry an item: a string, an integer, a list of them, or None."""
        if type(column) is not list:
            if type(column) is not np.ndarray and isinstance(column, Iterator):
                column = list(column)
            try:
                return cls(Keys.of(column, field))
            except InvalidInput:
                if isinstance(column, UNORDERED) or not hasattr(column, "__iter__"):
                    raise
            column = list(column)
        words = np.empty((len(column), 2), np.int64)
        if read_values.call(id(column), KNOWN.address, words):
            return cls(Keys(words, column))
        offsets, count = np.empty(len(column) + 1, np.int64), _USUAL_VALUES * len(column)
        while count > len(words):  # once, or twice if the usual room was too little
            words = np.empty((count, 2), np.int64)
            count = read_groups.call(id(column), KNOWN.address, offsets, words)
        if count >= 0:
            return cls(Keys(words[:count], _Grouped(column, offsets)), offsets)
        groups = [entry if isinstance(entry, _SEVERAL) else _alone(entry) for entry in column]
        values = Keys.of(list(chain.from_iterable(groups)), f"{field}.values")
        return cls.counted(values, np.fromiter(map(len, groups), np.int64, len(groups)), field)

    @classmethod
    def counted(cls, values: Keys, counts: NDArray[np.integer[Any]], field: str) -> Self:
        """From all items' values, of which item i owns the next `counts[i]`."""
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
        if offsets[-1] != len(values):
            raise InvalidInput(f"{field}: counts add up to {offsets[-1]}, but there are {len(values)} values")
        return cls(values, offsets)


class _Grouped:
    """The values of a list whose entries are values or lists of them, as if they were in one list."""

    def __init__(self, column: list[Any], offsets: NDArray[np.int64]) -> None:
        self._column, self._offsets = column, offsets

    def __getitem__(self, index: int) -> Any:
        item = int(self._offsets.searchsorted(index, "right")) - 1
        entry = self._column[item]
        return entry[index - self._offsets[item]] if type(entry) is list else entry


def _alone(entry: Any) -> tuple[Any, ...]:
    """None, and the NaN that data frames put in its place, are no value."""
    return () if entry is None or (isinstance(entry, float | np.floating) and entry != entry) else (entry,)
