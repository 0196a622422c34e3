"""Slates as JSON Lines, for any tool to read.

Each block is also a gzip member, whose extra field holds the block's header. So the whole file is an
ordinary gzip file, even while it is being written. Parquet would be smaller, but cannot be read until its
writer has closed it, and loses every row with its last bytes.
"""

import struct
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from pydantic_core import to_json

from slatewise.service.decision_log.blocks import FIELD_BYTES, Block
from slatewise.service.decision_log.requests import Record
from slatewise.service.experiment_design import design_version
from slatewise_client.v1 import rerank_pb2 as pb

_GZIP_HEADER = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff"  # RFC 1952: deflate, with an extra field and no time.
MARKER = _GZIP_HEADER + struct.pack("<H2sH", FIELD_BYTES + 4, b"SW", FIELD_BYTES)
_WITH_GZIP_FRAME, _WITHOUT_FRAME = 31, -15  # zlib's `wbits`

SCHEMA = pa.schema(
    {
        "time": pa.timestamp("us", "UTC"),
        "slate_id": pa.string(),
        "request_id": pa.string(),
        "page_part": pa.int64(),
        "experiment_key": pa.string(),
        "policy": pa.string(),
        "config_version": pa.string(),
        "experiment": pa.string(),
        "design_version": pa.string(),
        "design": pa.string(),
        "ids": pa.list_(pa.string()),
        "has_ids": pa.bool_(),
        "probabilities": pa.list_(pa.float64()),
        "diversity": pa.float64(),
        "baseline_diversity": pa.float64(),
        "relevance_retained": pa.float64(),
        "overlap": pa.float64(),
    }
)

DesignOf = Callable[[str], str]
"""From a record's provenance to its experiment's `Design`, as JSON. It is empty outside experiments."""


def shown_ids(response: pb.RerankResponse) -> list[str]:
    """A slate's ids as text. A candidate without an id goes by its index in the request."""
    return response.ids[:] or list(map(str, response.numeric_ids[:] or response.indices[:]))


def json_lines(records: Sequence[Record], design_of: DesignOf) -> bytes:
    """A line for each record. Only the first of each design spells that design out."""
    times = np.datetime_as_string(np.array([each[0] for each in records], "M8[ns]"), "us", "UTC").tolist()
    lines, described = [], set()
    for time, (_, request_id, key, _, response, _, provenance, slate_id, page_part) in zip(
        times, records, strict=True
    ):
        answered, design = pb.RerankResponse.FromString(response), design_of(provenance)
        applied, measures, ids = answered.applied, answered.measures, shown_ids(answered)
        row = {
            "time": time,
            "slate_id": slate_id,
            "request_id": request_id or None,
            "page_part": page_part,
            "experiment_key": key or None,
            "policy": applied.policy,
            "config_version": applied.config_version,
            "experiment": applied.experiment or None,
            "design_version": design_version(design) if design else None,
            "design": design if design and design not in described else None,
            "ids": ids,
            "has_ids": bool(answered.numeric_ids or answered.ids or not ids),
            "probabilities": answered.probabilities[:] or None,
            "diversity": measures.diversity if measures.HasField("diversity") else None,
            "baseline_diversity": (
                measures.baseline_diversity if measures.HasField("baseline_diversity") else None
            ),
            # An empty slate's 1 would flatter any mean of these two.
            "relevance_retained": measures.relevance_retained if ids else None,
            "overlap": measures.overlap if ids else None,
        }
        described.add(design)
        lines.append(to_json(row, inf_nan_mode="null"))
    return b"\n".join([*lines, b""])


def encode(records: Sequence[Record], design_of: DesignOf) -> Block:
    """A block of these records' slates."""
    member = isal_zlib.compress(json_lines(records, design_of), 1, _WITH_GZIP_FRAME)
    return Block(len(records), member[len(_GZIP_HEADER) :])


def decompress(block: Block) -> bytes:
    """A block's JSON Lines."""
    return isal_zlib.decompress(block.body, _WITHOUT_FRAME)


def parse(lines: bytes) -> pa.Table:
    """JSON Lines as the columns of `SCHEMA`. Columns that a later release adds are ignored."""
    from pyarrow import json  # A server never reads.

    reading = json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="ignore")
    return json.read_json(pa.BufferReader(lines), reading, parsing)
