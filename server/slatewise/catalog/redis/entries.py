"""Items from Redis as columns, which the cache can hold and hand out with no loop over items."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.redis.layout import Layout, decode_values
from slatewise.engine.keys import Keys
from slatewise.engine.labels import Labels
from slatewise.engine.limits import Budget
from slatewise.engine.request import Found
from slatewise.engine.vectors import Dtype, Vectors

UNREACHABLE, ABSENT, PRESENT = 0, 1, 2
"""An entry's state. One that is malformed is unreachable too: its attributes are not known."""

NEVER = -np.inf
_WORK_PER_VALUE = 30
_BYTES_PER_VALUE = 16


class Entries:
    """Columns by name. An attribute has three: its fields as fetched, and their values' keys and counts."""

    __slots__ = ("columns",)

    def __init__(self, columns: dict[str, NDArray[Any]]) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @classmethod
    def blank(cls, layout: Layout, size: int) -> Self:
        """Entries that have never been fetched."""
        columns: dict[str, NDArray[Any]] = {
            "state": np.full(size, UNREACHABLE, np.uint8),
            "fetched_at": np.full(size, NEVER),
            "attribute_bytes": np.zeros(size, np.int64),
        }
        if layout.dim:
            columns["data"] = np.zeros((size, layout.row_bytes), np.uint8)
            columns["scales"], columns["norms"] = np.ones(size), np.zeros(size, np.float32)
        for name in layout.attributes:
            columns[f"fields:{name}"] = np.full(size, None, object)
            columns[f"written:{name}"] = np.zeros(size, np.bool_)
            columns[f"keys:{name}"] = np.full(size, b"", object)
            columns[f"counts:{name}"] = np.zeros(size, np.int64)
        return cls(columns)

    def take(self, positions: NDArray[np.int64], names: Sequence[str]) -> Self:
        """A copy of some entries, with some columns."""
        return type(self)({name: self.columns[name].take(positions, axis=0) for name in names})

    def put(self, positions: NDArray[np.int64], source: "Entries", chosen: NDArray[np.int64]) -> None:
        """Overwrite the entries at `positions` with the `chosen` ones of `source`."""
        for name, column in self.columns.items():
            column[positions] = source[name][chosen]

    def clear(self, positions: NDArray[np.int64], layout: Layout) -> None:
        """Make some entries blank."""
        self.put(positions, Entries.blank(layout, 1), np.zeros(len(positions), np.int64))

    def found(self, layout: Layout, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        """These entries as the engine takes them."""
        vectors = None
        if embeddings:
            rows = np.where(self["norms"] > 0, np.arange(len(self["norms"])), -1)
            dtype = Dtype[layout.dtype.upper()]
            vectors = Vectors(self["data"], layout.dim, dtype, rows, self["scales"], self["norms"])
        labels = {name: self._labels(name, budget) for name in attributes}
        state = self["state"]
        return Found(vectors, labels, state == PRESENT, int(np.count_nonzero(state == UNREACHABLE)))

    def _labels(self, name: str, budget: Budget) -> Labels:
        counts, field = self[f"counts:{name}"], f"attributes[{name!r}] of the catalog"
        total = int(counts.sum())
        budget.limits.check(field, total, "max_attribute_values")
        budget.spend(_WORK_PER_VALUE * (len(counts) + total), _BYTES_PER_VALUE * total)
        words = np.frombuffer(bytearray().join(self[f"keys:{name}"].tolist()), np.int64).reshape(-1, 2)
        return Labels.counted(Keys(words, _Texts(self[f"fields:{name}"])), counts, field)


def column_names(embeddings: bool, attributes: Sequence[str]) -> list[str]:
    """The columns that a lookup needs."""
    vector = ("data", "scales", "norms") if embeddings else ()
    labels = [f"{part}:{name}" for name in attributes for part in ("fields", "written", "keys", "counts")]
    return ["state", "fetched_at", *vector, *labels]


class _Texts:
    """The source of an attribute's keys, which is decoded only when a message names one."""

    def __init__(self, fields: NDArray[np.object_]) -> None:
        self._fields = fields

    @cached_property
    def _texts(self) -> list[str]:
        return list(chain.from_iterable(decode_values(field) or () for field in self._fields))

    def __getitem__(self, index: int) -> str:
        return self._texts[index]
