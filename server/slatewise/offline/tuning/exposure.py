"""How often each policy shows each item. Memory grows with the number of items, not of requests."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.catalog import OpenCatalog
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget

_LOOKUP_ROWS = 65_536


class Exposure(NamedTuple):
    """How one policy spreads its slots over a population of items."""

    items_shown: int
    coverage: float
    """The share of the population that is ever shown."""
    gini: float
    """0 if every item is shown equally often, and near 1 if a few items get all the slots."""

    @classmethod
    def of(cls, times_shown: NDArray[np.uint32], population: int) -> Self:
        """Items of the population that are not in `times_shown` were never shown."""
        shown = np.sort(times_shown[times_shown > 0]).astype(np.float64)
        if not len(shown):
            return cls(0, 0.0, 1.0)
        ranks = np.arange(population - len(shown), population) + 1
        gini = (2 * ranks - population - 1) @ shown / (population * shown.sum())
        return cls(len(shown), len(shown) / population, float(gini))


class ItemCounts:
    """A row of counts for each distinct item key."""

    def __init__(self, keys: NDArray[np.int64], counts: NDArray[np.uint32]) -> None:
        self._parts = [(keys, counts)]
        self._unmerged_rows = 0

    @classmethod
    def of_keys(cls, keys: NDArray[np.int64]) -> Self:
        """The distinct keys, with no counts."""
        distinct, _ = _numbered(keys)
        return cls(distinct, np.empty((len(distinct), 0), np.uint32))

    @classmethod
    def tally(
        cls, keys: NDArray[np.int64], rows: NDArray[np.int64], columns: NDArray[np.int64], width: int
    ) -> Self:
        """For each i, count the item `keys[rows[i]]` once in `columns[i]`. Other keys are left out."""
        is_counted, items = np.zeros(len(keys), np.bool_), np.empty(len(keys), np.int64)
        is_counted[rows] = True
        distinct, items[is_counted] = _numbered(keys[is_counted])
        counts = np.bincount(items[rows] * width + columns, minlength=len(distinct) * width)
        return cls(distinct, counts.reshape(-1, width).astype(np.uint32))

    def __len__(self) -> int:
        self._merge()
        return len(self._parts[0][0])

    def add(self, other: Self) -> None:
        """Merging hashes every key, so it waits until the number of rows has doubled."""
        self._parts += other._parts
        self._unmerged_rows += sum(len(keys) for keys, _ in other._parts)
        if self._unmerged_rows > len(self._parts[0][0]):
            self._merge()

    def counts(self, within: OpenCatalog | None) -> NDArray[np.uint32]:
        """One row per item. Given a catalog, only the items that it holds."""
        self._merge()
        keys, counts = self._parts[0]
        if within is None or not len(keys):
            return counts
        batches = (keys[start : start + _LOOKUP_ROWS] for start in range(0, len(keys), _LOOKUP_ROWS))
        known = [within.lookup(Keys(batch, ()), False, (), Budget()).known for batch in batches]
        return counts[np.concatenate(known)]

    def _merge(self) -> None:
        if len(self._parts) == 1:
            return
        keys, counts = zip(*self._parts, strict=True)
        distinct, items = _numbered(np.concatenate(keys))
        totals, start = np.zeros((len(distinct), counts[0].shape[1]), np.uint32), 0
        for part in counts:  # No key occurs twice within a part.
            totals[items[start : start + len(part)]] += part
            start += len(part)
        self._parts, self._unmerged_rows = [(distinct, totals)], 0


def _numbered(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The distinct keys, and each key's row among them. Arrow hashes several times as fast as NumPy sorts."""
    as_bytes = pa.Array.from_buffers(pa.binary(16), len(keys), [None, pa.py_buffer(keys.ravel())])
    encoded = as_bytes.dictionary_encode()
    numbers = np.from_dlpack(encoded.indices).view(np.int32)
    distinct = np.empty((len(encoded.dictionary), 2), np.int64)
    distinct[numbers] = keys
    return distinct, numbers
