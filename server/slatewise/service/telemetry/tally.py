"""Prometheus counters and histograms for the hot path.

prometheus_client takes a lock and about half a microsecond for each observation. Here a call appends its
observations to a list, and NumPy sorts them into buckets in bulk.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

FLUSH_EVERY = 2048
"""Rows between flushes: so many that the call that pays for one is beyond the 99.9th percentile."""

_LOCK = threading.Lock()

Labelling = Mapping[str, str]


class Count:
    """A counter that any thread raises by one with `add()`, without a lock."""

    def __init__(self) -> None:
        self.add = itertools.count().__next__
        self._offset = 0

    def add_many(self, amount: int) -> None:
        """Raise it by more than one."""
        with _LOCK:
            self._offset += amount

    def read(self) -> int:
        """The count so far."""
        with _LOCK:
            total = self.add() + self._offset
            self._offset -= 1  # An itertools.count can be read only by advancing it.
            return total


class Histogram:
    """Prometheus buckets. Values are clipped to [0, `ceiling`], so that no odd request can wreck the sum."""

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
        with _LOCK:
            counts, total = self._counts.cumsum().tolist(), self._sum
        return list(zip(map(floatToGoString, self._bounds), counts, strict=True)), total


class HistogramBuffer:
    """Rows of observations, with one column per histogram. None stands for no observation."""

    def __init__(self, *columns: Histogram) -> None:
        self._columns = columns
        self._pending: list[float | None] = []
        self._full = FLUSH_EVERY * len(columns)
        self._rows = 0

    def add(self, *row: float | None) -> None:
        """Append one row. This is safe from any thread, since extending a list by a tuple is atomic."""
        self._pending.extend(row)
        if len(self._pending) >= self._full:
            self.flush()

    def flush(self) -> int:
        """Move the pending rows into the histograms, and return the number of rows ever added."""
        with _LOCK:
            if values := self._pending[:]:
                del self._pending[: len(values)]
                table = np.array(values, np.float64).reshape(-1, len(self._columns))
                for histogram, column in zip(self._columns, table.T, strict=True):
                    histogram.add(column)
                self._rows += len(table)
            return self._rows


class _Series(NamedTuple):
    family: Callable[..., Any]
    name: str
    about: str
    labels: Labelling
    read: Callable[[], Any]


class SeriesRegistry(Collector):
    """Makes series, each with its name and labels, and reads them all at a scrape."""

    def __init__(self) -> None:
        self._series: list[_Series] = []
        self._buffers: list[HistogramBuffer] = []

    def counter(self, name: str, about: str, labels: Labelling | None = None) -> Count:
        """A new counter."""
        count = Count()
        self._series.append(_Series(CounterMetricFamily, name, about, labels or {}, count.read))
        return count

    def gauge(
        self, name: str, about: str, read: Callable[[], float], labels: Labelling | None = None
    ) -> None:
        """A gauge whose value `read` gives."""
        self._series.append(_Series(GaugeMetricFamily, name, about, labels or {}, read))

    def histogram(
        self, name: str, about: str, labels: Labelling, bounds: Sequence[float], ceiling: float = math.inf
    ) -> Histogram:
        """A new histogram, which appears with its first observation."""
        histogram = Histogram(bounds, ceiling)
        self._series.append(_Series(HistogramMetricFamily, name, about, labels, histogram.read))
        return histogram

    def buffer(self, *columns: Histogram) -> HistogramBuffer:
        """A buffer that is flushed before each scrape."""
        self._buffers.append(buffer := HistogramBuffer(*columns))
        return buffer

    def count_rows(self, name: str, about: str, labels: Labelling, buffer: HistogramBuffer) -> None:
        """A counter of a buffer's rows, which costs a call nothing more."""
        self._series.append(_Series(CounterMetricFamily, name, about, labels, buffer.flush))

    def collect(self) -> Iterable[Metric]:
        """One family per name."""
        for buffer in self._buffers.copy():
            buffer.flush()
        families: dict[str, Any] = {}
        for series in self._series.copy():
            if series.name not in families:
                families[series.name] = series.family(series.name, series.about, labels=list(series.labels))
            family, labels = families[series.name], list(series.labels.values())
            if series.family is HistogramMetricFamily:
                buckets, total = series.read()
                if any(count for _, count in buckets):
                    family.add_metric(labels, buckets, total)
            else:
                family.add_metric(labels, series.read())
        return families.values()
