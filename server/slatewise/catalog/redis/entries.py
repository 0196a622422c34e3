"""Items from Redis as columns, which the cache can hold and hand out without a loop over items.

Any program may have written the hashes, so decoding checks every field.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.intake import EncodedVectors, encode, norms_of, peaks_of
from slatewise.catalog.interface import DTYPES
from slatewise.catalog.redis.connection import Reply
from slatewise.catalog.redis.layout import RedisLayout, decode_values
from slatewise.engine.errors import quoted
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
Fields = Sequence[bytes | None]
Faults = dict[int, str]
"""What is wrong, by an entry's position."""

_OBJECT_BYTES = 96
"""What Python adds to the two strings of bytes that hold an entry's attribute."""


class Entries:
    """Columns by name. An attribute has three: its fields as fetched, and their values' keys and counts."""

    __slots__ = ("columns",)

    def __init__(self, columns: dict[str, NDArray[Any]]) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @classmethod
    def blank(cls, layout: RedisLayout, size: int) -> Self:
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

    def clear(self, positions: NDArray[np.int64], layout: RedisLayout) -> None:
        """Make some entries blank."""
        self.put(positions, Entries.blank(layout, 1), np.zeros(len(positions), np.int64))

    def found(
        self, layout: RedisLayout, embeddings: bool, attributes: Sequence[str], budget: Budget
    ) -> Found:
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
        return Labels.counted(Keys(words, _FieldTexts(self[f"fields:{name}"])), counts, field)


def column_names(embeddings: bool, attributes: Sequence[str]) -> list[str]:
    """The columns that a lookup needs."""
    vector = ("data", "scales", "norms") if embeddings else ()
    labels = [f"{part}:{name}" for name in attributes for part in ("fields", "written", "keys", "counts")]
    return ["state", "fetched_at", *vector, *labels]


class _FieldTexts:
    """The source of an attribute's keys, which is decoded only when a message names one."""

    def __init__(self, fields: NDArray[np.object_]) -> None:
        self._fields = fields

    @cached_property
    def _texts(self) -> list[str]:
        return list(chain.from_iterable(decode_values(field) or () for field in self._fields))

    def __getitem__(self, index: int) -> str:
        return self._texts[index]


def decode(layout: RedisLayout, replies: Sequence[Reply], fetched_at: float) -> tuple[Entries, Faults]:
    """A bad vector costs an item its vector. A bad attribute or key makes it unreachable."""
    entries, nothing = Entries.blank(layout, len(replies)), [None] * len(layout.fields)
    unreadable = {at: "it is not a hash" for at, reply in enumerate(replies) if not isinstance(reply, list)}
    hashes = [reply if isinstance(reply, list) else nothing for reply in replies]
    entries["state"][:] = [ABSENT if fields == nothing else PRESENT for fields in hashes]
    columns = list(zip(*hashes, strict=True))
    faults = _set_vectors(entries, layout, columns.pop(0), columns.pop(0)) if layout.dim else {}
    for name, column in zip(layout.attributes, columns, strict=True):
        unreadable |= _set_attribute(entries, name, column)
    if unreadable:
        entries.clear(np.array(list(unreadable)), layout)
    entries["fetched_at"][:] = fetched_at
    return entries, faults | unreadable


def _set_vectors(entries: Entries, layout: RedisLayout, embeddings: Fields, scale_fields: Fields) -> Faults:
    size = layout.row_bytes
    faults = {
        at: f"its embedding has {len(field)} bytes, not the {size} of {layout.dim} {layout.dtype} components"
        for at, field in enumerate(embeddings)
        if field and len(field) != size
    }
    zeros = bytes(size)
    joined = bytearray().join([field if field and len(field) == size else zeros for field in embeddings])
    array = np.frombuffer(joined, DTYPES[layout.dtype]).reshape(-1, layout.dim)
    scales = np.array([1.0 if field is None else _number(field) for field in scale_fields])
    with np.errstate(invalid="ignore", over="ignore"):
        peaks = peaks_of(array)
        wrong = np.flatnonzero(~(np.isfinite(peaks * scales) & (scales > 0)))
    array[wrong], peaks[wrong], scales[wrong] = 0, 0, 1
    # Only float32 has the range to overflow a product.
    rows = (
        encode(array, peaks, "float32")
        if array.itemsize == 4
        else EncodedVectors(array, np.ones(1), norms_of(array))
    )
    entries.columns |= {"data": rows.data.view(np.uint8), "scales": rows.scales * scales, "norms": rows.norms}
    return faults | dict.fromkeys(wrong.tolist(), "its embedding is not finite, or its scale is not positive")


def _number(field: bytes) -> float:
    try:
        return float(field)
    except ValueError:
        return math.nan


def _set_attribute(entries: Entries, name: str, fields: Fields) -> Faults:
    """Items often have equal fields, so each distinct one is decoded once."""
    numbers = {field: number for number, field in enumerate(dict.fromkeys(fields))}
    decoded = [decode_values(field) for field in numbers]
    counts = [len(values or ()) for values in decoded]
    words = Keys.of(list(chain.from_iterable(filter(None, decoded)))).words.tobytes()
    keys = [words[16 * start : 16 * end] for start, end in pairwise(accumulate(counts, initial=0))]
    sizes = [
        len(field) + 16 * count + _OBJECT_BYTES if field else 0
        for field, count in zip(numbers, counts, strict=True)
    ]

    chosen = np.fromiter(map(numbers.__getitem__, fields), np.int64, len(fields))
    entries.columns[f"fields:{name}"] = np.array(list(numbers), object)[chosen]
    entries.columns[f"written:{name}"] = np.array([field is not None for field in numbers])[chosen]
    entries.columns[f"keys:{name}"] = np.array(keys, object)[chosen]
    entries.columns[f"counts:{name}"] = np.array(counts, np.int64)[chosen]
    entries.columns["attribute_bytes"] += np.array(sizes, np.int64)[chosen]
    wrong = np.flatnonzero(np.array([values is None for values in decoded])[chosen])
    return dict.fromkeys(
        wrong.tolist(), f"its attribute {quoted(name)} is not UTF-8 text or a JSON list of texts"
    )
