"""Slates as JSON Lines, for any tool to read.

Each block is also a gzip member, whose extra field holds the block's header. So the whole file is an
ordinary gzip file, even while it is being written. Parquet would be smaller, but cannot be read until its
writer has closed it, and loses every row with its last bytes.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from pydantic_core import to_json

from slatewise.config.experiment_design import design_version
from slatewise.service.decision_log.blocks import FIELD_BYTES, Block
from slatewise_client.model.slate import Measures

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
        "has_ids": pa.bool_(),
        "probabilities": pa.list_(pa.float64()),
        "diversity": pa.float64(),
        "baseline_diversity": pa.float64(),
        "relevance_retained": pa.float64(),
        "overlap": pa.float64(),
        "ids": pa.list_(pa.string()),
    }
)


class Source(NamedTuple):
    """What served a slate. Text that does not apply is empty."""

    policy: str
    config_version: str
    experiment: str
    design: str
    """The experiment's `Design`, as JSON."""


class Entry(NamedTuple):
    """One slate, before it is encoded."""

    time: int
    """In nanoseconds."""
    slate_id: str
    request_id: str
    page_part: int
    experiment_key: str
    source: Source
    ids: Sequence[Any]
    """Or indices, if the candidates had no ids."""
    has_ids: bool
    probabilities: Sequence[float]
    """Empty unless the slate was drawn at random."""
    measures: Measures


def json_lines(entries: Sequence[Entry]) -> bytes:
    """A line for each slate. Only the first of each design spells that design out."""
    times = np.datetime_as_string(np.array([each.time for each in entries], "M8[ns]"), "us", "UTC").tolist()
    lines, described = [], {""}
    for time, entry in zip(times, entries, strict=True):
        _, slate_id, request_id, page_part, key, source, ids, has_ids, probabilities, measures = entry
        policy, config_version, experiment, design = source
        row = {
            "time": time,
            "slate_id": slate_id,
            "request_id": request_id or None,
            "page_part": page_part,
            "experiment_key": key or None,
            "policy": policy,
            "config_version": config_version,
            "experiment": experiment or None,
            "design_version": design_version(design) if design else None,
            "design": None if design in described else design,
            "has_ids": has_ids or not ids,
            "probabilities": probabilities or None,
            "diversity": measures.diversity,
            "baseline_diversity": measures.baseline_diversity,
            # An empty slate's 1 would flatter any mean of these two.
            "relevance_retained": measures.relevance_retained if ids else None,
            "overlap": measures.overlap if ids else None,
        }
        described.add(design)
        lines.append(b'%b,"ids":%b}\n' % (to_json(row, inf_nan_mode="null")[:-1], _as_texts(ids)))
    return b"".join(lines)


def _as_texts(ids: Sequence[Any]) -> bytes:
    """A JSON list of strings. Numbers are quoted afterwards, which is four times as fast as `str` on each."""
    listed = to_json(ids)
    return listed if not ids or isinstance(ids[0], str) else b'["%b"]' % listed[1:-1].replace(b",", b'","')


def encode(entries: Sequence[Entry]) -> Block:
    """A block of these slates."""
    member = isal_zlib.compress(json_lines(entries), 1, _WITH_GZIP_FRAME)
    return Block(len(entries), member[len(_GZIP_HEADER) :])


def decompress(block: Block) -> bytes:
    """A block's JSON Lines."""
    return isal_zlib.decompress(block.body, _WITHOUT_FRAME)


def parse(lines: bytes) -> pa.Table:
    """JSON Lines as the columns of `SCHEMA`. Columns that a later release adds are ignored."""
    from pyarrow import json  # A server never reads.

    reading = json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="ignore")
    return json.read_json(pa.BufferReader(lines), reading, parsing)
