"""What is done with Redis outside of lookups: loading a table, and reading back what is there."""

import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from redis import Redis

from slatewise.catalog.config import CatalogConfig
from slatewise.catalog.intake import CheckedBatch, IdIndex, check_table, checked_batches
from slatewise.catalog.interface import CatalogInfo, ItemSource, new_version
from slatewise.catalog.redis.client import FAILURES, RedisClient, explain
from slatewise.catalog.redis.layout import (
    RedisLayout,
    decode_values,
    encode_values,
    item_keys,
    meta_key,
    utf8,
)
from slatewise.engine.columns import Labels
from slatewise_client.model.errors import InvalidInput, Unavailable

_SOCKET_SECONDS = 30.0
_SAMPLE_SOCKET_SECONDS = 2.0
_ITEMS_PER_PIPELINE = 1000
SAMPLE_KEYS = 10_000


class ValueSample(NamedTuple):
    """By attribute, the values of each of some `items`, which are all that Redis holds if `complete`."""

    columns: dict[str, list[list[str]]]
    items: int
    complete: bool

    def values(self, name: str) -> list[str] | None:
        """All the values of an attribute, if it was sampled."""
        return [value for item in self.columns[name] for value in item] if name in self.columns else None


def load(
    table: ItemSource,
    config: CatalogConfig,
    dtype: str | None = None,
    advance: Callable[[int], object] = lambda rows: None,
) -> CatalogInfo:
    """Add the table's items, or replace its columns in those that are there. Other items stay.

    The table is read twice, so that nothing is written until all of it has passed its checks. `advance` is
    called with each batch's number of rows in both passes.
    Without a `dtype`, vectors are stored like those that are there, or as float32.
    """
    with _connected(config) as client:
        before = client.layout()
        dtype = dtype or (before.dtype if before else "float32")
        check_table(table, dtype)
        written = RedisLayout(table.dim, dtype, tuple(table.attributes))
        _merged(before, written, config)
        with tempfile.TemporaryFile() as temporary:
            for batch in checked_batches(table, dtype, IdIndex(temporary, table.rows)):
                advance(len(batch.ids))
        for batch in checked_batches(table, dtype, None):
            _write(client, config.prefix, written, batch)
            advance(len(batch.ids))
        layout = _merged(client.layout(), written, config)
        # The meta hash is written last, since it makes a new catalog live.
        client.redis.hset(meta_key(config.prefix), mapping=layout.to_meta())
    return layout.info()


def sample_values(config: CatalogConfig, attributes: Sequence[str]) -> ValueSample:
    """The values of some attributes, from as many items as a short scan finds."""
    pattern = re.sub(rb"[*?[\]\\]", rb"\\\g<0>", item_keys(config.prefix, [""])[0]) + b"*"
    keys: list[bytes | str] = []
    complete = True
    with _connected(config, _SAMPLE_SOCKET_SECONDS) as client:
        nodes = client.nodes().values()
        for pool in nodes:
            node, cursor = Redis(connection_pool=pool), 0
            for _ in range(SAMPLE_KEYS // _ITEMS_PER_PIPELINE // len(nodes) or 1):
                cursor, page = node.scan(cursor, pattern, _ITEMS_PER_PIPELINE, "hash")
                keys += page
                if not cursor:
                    break
            complete &= not cursor
        pipeline = client.redis.pipeline(transaction=False)
        for key in keys:
            pipeline.hmget(key, [utf8(f"attr:{name}") for name in attributes])
        replies = pipeline.execute()
    columns = {
        name: [decode_values(reply[at]) or [] for reply in replies] for at, name in enumerate(attributes)
    }
    return ValueSample(columns, len(keys), complete)


def describe(config: CatalogConfig) -> CatalogInfo:
    """What Redis holds now. Unlike opening a catalog, this fails if Redis is down or holds none."""
    with _connected(config) as client:
        layout = client.layout()
    if layout is None:
        raise InvalidInput(
            f"{config.location}: no key {config.prefix}:meta; `slatewise catalog load` writes it"
        )
    return layout.info()


@contextlib.contextmanager
def _connected(config: CatalogConfig, timeout: float = _SOCKET_SECONDS) -> Iterator[RedisClient]:
    try:
        client = RedisClient(config, timeout)
        with contextlib.closing(client.redis):
            yield client
    except FAILURES as error:
        raise Unavailable(f"{config.location}: {explain(error, config)}") from None


def _merged(before: RedisLayout | None, written: RedisLayout, config: CatalogConfig) -> RedisLayout:
    """The layout once a load is done."""
    before = before or written
    if before.dim and written.dim and (before.dim, before.dtype) != (written.dim, written.dtype):
        raise InvalidInput(
            f"{config.location}: {config.prefix} holds vectors of {before.dim} {before.dtype} components, "
            f"not {written.dim} {written.dtype}; load these under another prefix"
        )
    vectors, now = written if written.dim else before, time.time()
    attributes = tuple(dict.fromkeys(before.attributes + written.attributes))
    return RedisLayout(vectors.dim, vectors.dtype, attributes, new_version(now), now)


def _write(client: RedisClient, prefix: str, layout: RedisLayout, batch: CheckedBatch) -> None:
    """One HSET an item, so that no reader sees half of one."""
    keys = item_keys(prefix, batch.ids.take(np.arange(len(batch.ids))))
    columns = []
    if batch.rows is not None:
        columns.append([row.tobytes() for row in batch.rows.data])
        columns.append([utf8(scale) for scale in batch.rows.scales.tolist()])
    columns += [_fields_of(labels) for labels in batch.attributes]
    pipeline = client.redis.pipeline(transaction=False)
    for count, (key, *values) in enumerate(zip(keys, *columns, strict=True), 1):
        pipeline.hset(key, mapping=dict(zip(layout.fields, values, strict=True)))
        if count % _ITEMS_PER_PIPELINE == 0 or count == len(keys):
            for reply in pipeline.execute(raise_on_error=False):  # Its own error would quote the vector.
                if isinstance(reply, Exception):
                    raise reply


def _fields_of(labels: Labels) -> list[bytes]:
    texts = list(map(str, labels.spelled().take(np.arange(labels.size))))
    offsets = range(len(texts) + 1) if labels.offsets is None else labels.offsets.tolist()
    return [encode_values(texts[start:end]) for start, end in pairwise(offsets)]
