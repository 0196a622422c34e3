"""Turn replies into entries. Anyone may have written them, so nothing in them is trusted."""

import math
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from slatewise.catalog.interface import DTYPES
from slatewise.catalog.redis.entries import ABSENT, PRESENT, Entries
from slatewise.catalog.redis.layout import Layout, decode_values
from slatewise.catalog.redis.link import Reply
from slatewise.catalog.rows import Rows, encode, norms_of, peaks_of
from slatewise.engine.errors import quoted
from slatewise.engine.keys import Keys

Fields = Sequence[bytes | None]
Faults = dict[int, str]
"""What is wrong, by an entry's position."""

_OBJECT_BYTES = 96
"""What Python adds to the two strings of bytes that hold an entry's attribute."""


def decode(layout: Layout, replies: Sequence[Reply], fetched_at: float) -> tuple[Entries, Faults]:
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


def _set_vectors(entries: Entries, layout: Layout, embeddings: Fields, scale_fields: Fields) -> Faults:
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
        encode(array, peaks, "float32") if array.itemsize == 4 else Rows(array, np.ones(1), norms_of(array))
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
