"""Whole requests and responses, as Arrow batches. A block's body is an Arrow IPC stream of one batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from slatewise.service.decision_log.blocks import Block

MARKER = b"SlatewiseRequest"
SCHEMA = pa.schema(
    {
        "time": pa.timestamp("ns", "UTC"),
        "request_id": pa.large_string(),
        "experiment_key": pa.large_string(),
        "request": pa.large_binary(),
        "response": pa.large_binary(),
        "withheld": pa.large_binary(),
        "provenance": pa.dictionary(pa.int32(), pa.large_string()),
        "slate_id": pa.large_string(),
    }
)
Record = tuple[int, str, str, bytes, bytes, bytes, str, str]
"""A value for each column of `SCHEMA`. Every call makes one, and a named tuple takes ten times as long."""

# Scores and vectors hardly compress, and at a negative level Zstandard wastes little time on them.
_COMPRESSED = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -20), use_threads=False)


def encode(records: Sequence[Record]) -> Block:
    """A block of these records."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA, options=_COMPRESSED) as stream:
        stream.write_batch(_to_batch(records))
    return Block(len(records), sink.getvalue())


def decode(block: Block) -> pa.RecordBatch:
    """A block's records, with the columns of `SCHEMA`."""
    return pa.ipc.open_stream(block.body).read_next_batch()


def rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    """A batch's rows as plain values. Times are in nanoseconds, and rows share their provenance's text."""
    return zip(*map(_values, batch.columns), strict=True)


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        distinct = column.dictionary.to_pylist()
        return [distinct[index] for index in column.indices.to_pylist()]
    return list((column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist())


def _to_batch(records: Sequence[Record]) -> pa.RecordBatch:
    """`pa.array` is avoided, because it imports pandas wherever that is installed."""
    times, request_ids, keys, requests, responses, withheld, provenances, slate_ids = zip(
        *records, strict=True
    )
    distinct = {text: index for index, text in enumerate(dict.fromkeys(provenances))}
    indices = _fixed_width(pa.int32(), np.array(list(map(distinct.get, provenances)), np.int32))
    columns = [
        _fixed_width(SCHEMA.field("time").type, np.array(times, np.int64)),
        *map(_texts, (request_ids, keys)),
        *(_joined(pa.large_binary(), values) for values in (requests, responses, withheld)),
        pa.DictionaryArray.from_arrays(indices, _texts(list(distinct))),
        _texts(slate_ids),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def _fixed_width(kind: pa.DataType, values: np.ndarray[Any, Any]) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _texts(values: Sequence[str]) -> pa.Array:
    return _joined(pa.large_string(), list(map(str.encode, values)))


def _joined(kind: pa.DataType, values: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    return pa.Array.from_buffers(
        kind, len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    )
