"""Items from Redis as columns, which the cache can hold and hand out without a loop over items.

Any program may have written the hashes, so decoding checks every field.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.intake import encode, norms_of, peaks_of
from slatewise.catalog.interface import DTYPES
from slatewise.catalog.redis.fields import AttributeFields, short_labels
from slatewise.catalog.redis.layout import RedisLayout
from slatewise.catalog.redis.reads import Reply
from slatewise.engine.kernels.keys import EMPTY_TEXT
from slatewise.engine.limits import Budget
from slatewise.engine.request import Found
from slatewise.jit.kernel import entry
from slatewise.jit.types import Bytes, InBytes, InByteTable, InSingles, Ints
from slatewise_client.model.errors import quoted
from slatewise_client.model.vectors import Dtype, Vectors

UNREACHABLE, ABSENT, PRESENT = 0, 1, 2
"""An entry's state."""

NO_FIELD, WRITTEN, UNREADABLE = 0, 1, 2
"""The state of one of its attributes."""

NEVER = -np.inf
VECTOR_COLUMNS = ("data", "scales", "norms")
_SAFE_NORMS = (2.0**-20, 2.0**30)
"""A row whose length is in this range is finite, and safe to multiply as it is."""

Faults = dict[int, str]
"""What is wrong, by an entry's position."""


@dataclass(slots=True)
class Entries:
    """Columns by name, and the attributes' fields if they are needed.

    The columns are `state`, `fetched_at`, the `VECTOR_COLUMNS`, and two about each attribute: its state in
    `written`, and its `short_keys`.
    """

    columns: dict[str, NDArray[Any]]
    fields: AttributeFields | None = None
    vector_rows: NDArray[np.int64] | None = None
    """If it is set, the `VECTOR_COLUMNS` are the whole cache's, and this is each entry's row in them."""

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @classmethod
    def blank(cls, layout: RedisLayout, size: int) -> Self:
        """Entries that have never been fetched."""
        columns: dict[str, NDArray[Any]] = {
            "state": np.full(size, UNREACHABLE, np.uint8),
            "fetched_at": np.full(size, NEVER),
            "written": np.zeros((size, len(layout.attributes)), np.uint8),
            "short_keys": np.tile(np.array([0, EMPTY_TEXT], np.int64), (size, len(layout.attributes))),
        }
        if layout.dim:
            columns["data"] = np.zeros((size, layout.row_bytes), np.uint8)
            columns["scales"], columns["norms"] = np.ones(size), np.zeros(size, np.float32)
        bounds = np.zeros((size, len(layout.attributes) + 1), np.int64)
        return cls(columns, AttributeFields(np.empty(0, np.uint8), bounds) if layout.attributes else None)

    def copy_vectors(self) -> None:
        """Replace the cache's columns with copies of these entries' rows, which may then be changed."""
        if self.vector_rows is not None:
            self.columns |= {name: self[name].take(self.vector_rows, axis=0) for name in VECTOR_COLUMNS}
            self.vector_rows = None

    def put(self, positions: NDArray[np.int64], source: "Entries") -> None:
        """Overwrite the entries at `positions` with those of `source`."""
        for name, column in self.columns.items():
            column[positions] = source[name]
        if self.fields is not None and source.fields is not None:
            self.fields = self.fields.replaced(positions, source.fields)

    def clear(self, positions: NDArray[np.int64], layout: RedisLayout) -> None:
        """Make some entries blank."""
        self.put(positions, Entries.blank(layout, 1))

    def found(
        self,
        layout: RedisLayout,
        embeddings: bool,
        attributes: Sequence[str],
        budget: Budget,
        *,
        sparse: bool,
    ) -> Found:
        """These entries as the engine takes them.

        An item without the field of one of the `attributes` may be half written. So it is not known,
        unless the catalog is `sparse`. Neither is one whose field cannot be read.
        """
        state, vectors, labels = self.columns["state"], None, {}
        if embeddings:
            data, scales, norms = self["data"], self["scales"], self["norms"]
            rows = np.arange(len(state)) if self.vector_rows is None else self.vector_rows.copy()
            _drop_empty_rows.call(norms, rows)
            vectors = Vectors(data, layout.dim, Dtype[layout.dtype.upper()], rows, scales, norms)
        known = np.empty(len(state), np.uint8)
        unreachable = _mark_present.call(state, known)
        for name in attributes:
            number = layout.attributes.index(name)
            if (column := short_labels(self.columns["short_keys"], number, name, budget)) is None:
                assert self.fields is not None
                column = self.fields.labels(number, name, budget)
            labels[name] = column
            _require_field.call(self.columns["written"], number, sparse, known)
        return Found(vectors, labels, known.view(np.bool_), unreachable)


@entry
def _drop_empty_rows(norms: InSingles, rows: Ints) -> None:
    """Give the row -1 to each item without a vector."""
    for item, row in enumerate(rows):
        rows[item] = row if norms[row] > 0 else -1


@entry
def _mark_present(state: InBytes, known: Bytes) -> int:
    """Returns how many entries are unreachable."""
    unreachable = 0
    for item in range(len(state)):
        known[item] = state[item] == PRESENT
        unreachable += state[item] == UNREACHABLE
    return unreachable


@entry
def _require_field(written: InByteTable, attribute: int, sparse: bool, known: Bytes) -> None:
    for item in range(len(known)):
        field = written[item, attribute]
        known[item] &= field != UNREADABLE if sparse else field == WRITTEN


ENTRY_KERNELS = (_drop_empty_rows, _mark_present, _require_field)


def decode(layout: RedisLayout, replies: Sequence[Reply], fetched_at: float) -> tuple[Entries, Faults]:
    """A bad vector costs an item its vector. A bad attribute costs it that attribute, and no other."""
    width, attributes = len(layout.fields), len(layout.attributes)
    unreadable = {at: "it is not a hash" for at, reply in enumerate(replies) if type(reply) is not list}
    nothing = [None] * width
    fields: list[Any] = list(
        chain.from_iterable([each if type(each) is list else nothing for each in replies])
    )
    written = np.ones((len(replies), width), np.bool_)
    if not all(fields):
        written = np.array([field is not None for field in fields]).reshape(-1, width)
        fields = [field or b"" for field in fields]
    entries = Entries(
        {
            "state": np.where(written.any(axis=1), PRESENT, ABSENT).astype(np.uint8),
            "fetched_at": np.empty(len(replies)),
            "written": written[:, width - attributes :].astype(np.uint8),
            "short_keys": np.empty((len(replies), 0), np.int64),
        }
    )
    faults: Faults = {}
    if layout.dim:
        faults = _set_vectors(entries, layout, fields[0::width], fields[1::width])
        del fields[0::width]
        del fields[0 :: width - 1]
    if attributes:
        entries.fields, malformed = AttributeFields.parse(fields, attributes)
        entries.columns["short_keys"] = entries.fields.short_keys()
        for position in malformed:
            item, attribute = divmod(position, attributes)
            name = quoted(layout.attributes[attribute])
            unreadable[item] = f"its attribute {name} is not UTF-8 text"
            entries["written"][item, attribute] = UNREADABLE
    entries["fetched_at"][:] = fetched_at
    return entries, faults | unreadable


def _set_vectors(
    entries: Entries, layout: RedisLayout, embeddings: list[bytes], scale_fields: list[bytes]
) -> Faults:
    size, faults = layout.row_bytes, {}
    if set(map(len, embeddings)) != {size}:
        wanted = f"the {size} of {layout.dim} {layout.dtype} components"
        for at, field in enumerate(embeddings):
            if field and len(field) != size:
                faults[at] = f"its embedding has {len(field)} bytes, not {wanted}"
        embeddings = [field if len(field) == size else bytes(size) for field in embeddings]
    array = np.frombuffer(bytearray().join(embeddings), DTYPES[layout.dtype]).reshape(-1, layout.dim)
    try:
        scales = np.fromiter(map(float, scale_fields), np.float64, len(scale_fields))
    except ValueError:
        scales = np.array([_scale(field) for field in scale_fields])
    with np.errstate(invalid="ignore", over="ignore"):
        norms = norms_of(array)
        unsafe = np.flatnonzero(~((_SAFE_NORMS[0] <= norms) & (norms <= _SAFE_NORMS[1])))
        if len(unsafe) and layout.dtype == "float32":  # Only float32 has the range to overflow a product.
            array[unsafe], factors, norms[unsafe] = encode(array[unsafe], peaks_of(array[unsafe]), "float32")
            scales[unsafe] *= factors
        wrong = np.flatnonzero(~(np.isfinite(norms * scales) & (scales > 0)))
    array[wrong], norms[wrong], scales[wrong] = 0, 0, 1
    entries.columns |= {"data": array.view(np.uint8), "scales": scales, "norms": norms}
    return faults | dict.fromkeys(wrong.tolist(), "its embedding is not finite, or its scale is not positive")


def _scale(field: bytes) -> float:
    try:
        return float(field or 1)
    except ValueError:
        return math.nan
