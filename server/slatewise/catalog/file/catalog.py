"""Lookups in a snapshot."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.file.attribute import ATTRIBUTE_KERNELS, StoredAttribute
from slatewise.catalog.file.format import Snapshot
from slatewise.catalog.interface import CatalogInfo
from slatewise.catalog.rule_values import Searches, TextAmongNumbers, check_numeric_rules, check_rule_values
from slatewise.engine.columns import Labels
from slatewise.engine.compiled_condition import forms_read
from slatewise.engine.kernels.key_index import find_rows
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Found
from slatewise.jit.bits import address_of, prefetch
from slatewise.jit.kernel import entry
from slatewise.jit.types import InByteTable, InInts
from slatewise_client.model.errors import Unavailable
from slatewise_client.model.vectors import Dtype, Vectors

_WORK_PER_ID = 20
_ITEMS_PER_BATCH = 4096
_PREFETCH_FROM_BYTES = 2**28
"""In a smaller table, the kernels' own prefetches are enough, and more of them only cost time."""


class FileCatalog:
    """One version of a snapshot. The engine reads its vectors in place, without a copy."""

    def __init__(self, path: str | os.PathLike[str], *, mapped: bool = False) -> None:
        self._snapshot = snapshot = Snapshot(path, mapped=mapped)
        manifest = snapshot.manifest
        self.version, self.dim, self.attributes = manifest.version, manifest.dim, manifest.attributes
        self.fetch_failures = 0
        self._searches: Searches = {}
        self._items, self._seed, self._dtype = manifest.items, manifest.seed, Dtype[manifest.dtype.upper()]
        self._index = snapshot.index()
        self._attributes = {name: StoredAttribute(snapshot, at) for at, name in enumerate(self.attributes)}
        if self.dim:
            self._data = snapshot.array("vectors", "u1", self._items, self._dtype.row_bytes(self.dim))
            self._norms = snapshot.array("norms", "<f4", self._items)
            self._scales = snapshot.optional_array("scales", "<f8", self._items)
        for kernel in (find_rows, _prefetch_rows, *ATTRIBUTE_KERNELS):
            kernel.compile()  # Now, so that no call waits for it.

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        """Find the rows of `ids`, and gather their `attributes`."""
        words = ids.words
        budget.spend(_WORK_PER_ID * len(words))
        rows = np.empty(len(words), np.int64)
        if not find_rows.call(self._index, self._seed, self._items, words, rows):
            raise self._damaged()
        labels = self._gather(rows, attributes, budget) if attributes else {}
        vectors = None
        if embeddings and self.dim:
            if self._data.size > _PREFETCH_FROM_BYTES:
                _prefetch_rows.call(self._data, rows)
            vectors = Vectors(self._data, self.dim, self._dtype, rows, self._scales, self._norms)
        return Found(vectors, labels, rows >= 0)

    def check_rules(self, policy: Policy) -> list[str]:
        """Check its rules against every value in the snapshot, and prepare the columns that they read."""
        warnings = check_numeric_rules(policy, self._text_among)
        warnings += check_rule_values(policy, self._values_of, searches=self._searches)
        for name, form in forms_read(policy):
            if name in self._attributes:
                self._attributes[name].prepare(form)
        return warnings

    def scan(self, attributes: Sequence[str]) -> Iterator[dict[str, Labels]]:
        """Some attributes of all its items, in batches."""
        for start in range(0, self._items, _ITEMS_PER_BATCH):
            rows = np.arange(start, min(start + _ITEMS_PER_BATCH, self._items), dtype=np.int64)
            yield self._gather(rows, attributes, Budget())

    def info(self) -> CatalogInfo:
        """Describe it."""
        return self._snapshot.manifest.info()

    def is_current(self) -> bool:
        """False once the snapshot has been replaced or removed."""
        return self._snapshot.is_current()

    def close(self) -> None:
        """Do nothing. The memory is freed with its last array, which a call in flight may still hold."""

    def _gather(self, rows: NDArray[np.int64], names: Sequence[str], budget: Budget) -> dict[str, Labels]:
        labels = {}
        for name in names:
            if (gathered := self._attributes[name].gather(rows, budget)) is None:
                raise self._damaged()
            labels[name] = gathered
        return labels

    def _values_of(self, name: str) -> Iterator[str] | None:
        return self._attributes[name].distinct_values() if name in self._attributes else None

    def _text_among(self, name: str) -> TextAmongNumbers | None:
        return self._attributes[name].text_among_numbers() if name in self._attributes else None

    def _damaged(self) -> Unavailable:
        self.fetch_failures += 1
        return Unavailable(f"catalog: snapshot {self.version} is damaged; build or copy it again")


@entry
def _prefetch_rows(data: InByteTable, rows: InInts) -> None:
    """Prefetch the start of each row, so that their cache and TLB misses overlap.

    The processor fetches the rest of a long row by itself, and more than 4 MB would not stay cached.
    """
    size = data.shape[1]
    for row in rows[:8192]:
        for at in range(0, min(size, 512), 64):
            prefetch(address_of(data) + row * size + at)
