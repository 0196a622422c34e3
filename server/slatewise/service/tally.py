"""Counters and histograms that cost a call one list operation, and are added up in bulk."""

import itertools
import math
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from prometheus_client.utils import floatToGoString

FOLD_EVERY = 2048
"""Rows. Rare enough that the call that pays for a fold is beyond the 99.9th percentile."""

_FOLDING = threading.Lock()


class Count:
    """A counter that any thread raises with `add()`, without a lock."""

    def __init__(self) -> None:
        self.add = itertools.count().__next__
        self._reads = 0

    def read(self) -> int:
        """The count so far."""
        with _FOLDING:
            self._reads += 1  # the only way to read the counter also raises it
            return self.add() + 1 - self._reads


class Histogram:
    """Prometheus buckets. Values are cut to [0, `ceiling`], so that no odd request can wreck the sum."""

    def __init__(self, bounds: Sequence[float], ceiling: float = math.inf) -> None:
        self._bounds = np.array([*bounds, math.inf])
        self._ceiling = ceiling
        self._counts = np.zeros(len(self._bounds), np.int64)
        self._sum = 0.0

    def add(self, values: NDArray[np.float64]) -> None:
        """Observe the values that are not NaN."""
        values = values[~np.isnan(values)].clip(0, self._ceiling)
        self._counts += np.bincount(self._bounds.searchsorted(values), minlength=len(self._bounds))
        self._sum += float(values.sum())

    def read(self) -> tuple[list[tuple[str, float]], float]:
        """The cumulative buckets by upper bound, and the sum."""
        with _FOLDING:
            counts, total = self._counts.cumsum().tolist(), self._sum
        return list(zip(map(floatToGoString, self._bounds), counts, strict=True)), total


class Tally:
    """Rows on their way into histograms, one a column. None is no observation."""

    def __init__(self, *columns: Histogram) -> None:
        self._columns = columns
        self._pending: list[float | None] = []
        self._full = FOLD_EVERY * len(columns)
        self._rows = 0

    def add(self, *row: float | None) -> None:
        """Note one row. Safe from any thread, since extending a list by a tuple is atomic."""
        self._pending.extend(row)
        if len(self._pending) >= self._full:
            self.fold()

    def fold(self) -> int:
        """Bring the histograms up to date, and tell how many rows they have had from here."""
        with _FOLDING:
            if values := self._pending[:]:
                del self._pending[: len(values)]
                table = np.array(values, np.float64).reshape(-1, len(self._columns))
                for histogram, column in zip(self._columns, table.T, strict=True):
                    histogram.add(column)
                self._rows += len(table)
            return self._rows
