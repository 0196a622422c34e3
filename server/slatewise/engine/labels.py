"""One attribute of many items, each of which has any number of values."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.errors import InvalidInput
from slatewise.engine.keys import Keys
from slatewise.engine.lists import read_groups, read_values
from slatewise.jit.objects import KNOWN
from slatewise_client.model.columns import as_attribute, as_entries

_USUAL_VALUES = 4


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
        """From one entry per item: a value, a list of values, or a null."""
        entries = column if type(column) is list else as_entries(column, field)
        if isinstance(entries, list):
            if (labels := cls._of_plain_list(entries)) is not None:
                return labels
        elif entries.dtype.kind == "i":
            return cls(Keys.of_numbers(entries))
        values, counts = as_attribute(entries, field)
        keys = Keys.of(values, field)
        return cls(keys) if counts is None else cls.counted(keys, np.array(counts, np.int64), field)

    @classmethod
    def _of_plain_list(cls, column: list[Any]) -> Self | None:
        """Read strings, integers, lists of them and None in place. Any other entry gives None."""
        words = np.empty((len(column), 2), np.int64)
        if read_values.call(id(column), KNOWN.address, words):
            return cls(Keys(words, column))
        offsets, count = np.empty(len(column) + 1, np.int64), _USUAL_VALUES * len(column)
        while count > len(words):  # A second pass is needed if the first had too little room.
            words = np.empty((count, 2), np.int64)
            count = read_groups.call(id(column), KNOWN.address, offsets, words)
        return None if count < 0 else cls(Keys(words[:count], _Grouped(column, offsets)), offsets)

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
