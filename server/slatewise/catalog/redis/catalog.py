"""Lookups in Redis, through the cache."""

import dataclasses
import threading
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.config import CatalogConfig
from slatewise.catalog.interface import CatalogInfo
from slatewise.catalog.redis.cache import Cache
from slatewise.catalog.redis.decode import decode
from slatewise.catalog.redis.entries import Entries, column_names
from slatewise.catalog.redis.layout import META_FIELDS, Layout, item_keys, meta_key, read_meta
from slatewise.catalog.redis.link import Link, Reply
from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.engine.request import Found

_WORK_PER_ID = 50
_WORK_PER_FETCHED_FIELD = 2_000
_BYTES_PER_FETCHED_FIELD = 200
_COPIES_OF_FETCHED_ROW = 4


class RedisCatalog:
    """Serves the layout that it found on opening. If it found none, it reports every item unreachable.

    Either way `is_current` turns False once Redis has another, so a catalog never changes under a call.
    """

    def __init__(self, config: CatalogConfig) -> None:
        self._config = config
        self._link = Link(config)
        self._layout = layout = self._link.layout
        self.version = "" if layout is None else layout.version
        self.dim = None if layout is None else layout.dim
        self.attributes = None if layout is None else layout.attributes
        self.fetch_failures = 0
        self._counting = threading.Lock()
        self._cache = Cache(layout or Layout(dim=1), config.cache_bytes if layout else 0)

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        """Take what is fresh from the cache, and the rest from Redis in one fetch."""
        if (layout := self._layout) is None:
            self._count_failure()
            asked = Layout(dim=1, attributes=tuple(attributes))
            return Entries.blank(asked, len(ids)).found(asked, embeddings, attributes, budget)
        embeddings = embeddings and layout.dim > 0
        copied = len(ids) * layout.row_bytes * embeddings
        budget.spend(_WORK_PER_ID * len(ids) + copied / 8, copied)
        now = time.monotonic()
        entries = self._cache.get(ids.words, column_names(embeddings, attributes))
        expired = np.flatnonzero(entries["fetched_at"] <= now - self._config.cache_ttl)
        if len(expired):
            _charge_fetch(layout, len(expired), copied, budget)
            self._refresh(layout, ids, entries, expired, now)
        return entries.found(layout, embeddings, attributes, budget)

    def info(self) -> CatalogInfo:
        """Describe it, with the time that a writer last gave."""
        if (layout := self._layout) is None:
            return CatalogInfo("redis", "", None, None, None, (), None)
        return dataclasses.replace(layout.info(), built_at=(self._link.layout or layout).built_at)

    def is_current(self) -> bool:
        """False once Redis has been seen to hold another version or layout. An outage changes nothing."""
        mine, latest = self._layout, self._link.layout
        if latest is None or mine is None:
            return latest is None
        return (mine.version, mine.fields) == (latest.version, latest.fields) and mine.can_read(latest)

    def close(self) -> None:
        """Disconnect. Later lookups serve what is cached."""
        self._link.close()

    def _refresh(
        self, layout: Layout, ids: Keys, entries: Entries, expired: NDArray[np.int64], now: float
    ) -> None:
        """Replace the `expired` entries. Those that cannot be fetched stay, unless they are too old."""
        keys = item_keys(self._config.prefix, ids.take(expired))
        replies = self._fetch(layout, keys)
        answered = np.array([reply is not None for reply in replies])
        faults: dict[int, str] = {}
        if answered.any():
            fetched, faults = decode(layout, [reply for reply in replies if reply is not None], now)
            self._cache.put(ids.words[expired[answered]], fetched, now)
            entries.put(expired[answered], fetched, np.arange(answered.sum()))
        if faults:
            at, fault = next(iter(faults.items()))
            key = quoted(keys[np.flatnonzero(answered)[at]].decode(errors="replace"))
            self._link.warn("redis_entry", f"key {key}: {fault} ({len(faults):,} malformed in this fetch)")
        if faults or not answered.all():
            self._count_failure()
            oldest = now - self._config.cache_ttl - self._config.stale_ttl
            entries.clear(np.flatnonzero(entries["fetched_at"] < oldest), layout)

    def _fetch(self, layout: Layout, keys: list[bytes]) -> list[Reply]:
        """The meta hash is read along with the items: an emptied Redis must not pass for unknown ids."""
        if not self._can_read(layout, None):
            return [None] * len(keys)
        fields = [META_FIELDS] + [layout.fields] * len(keys)
        meta, *replies = self._link.fetch([meta_key(self._config.prefix), *keys], fields)
        return replies if self._can_read(layout, meta) else [None] * len(keys)

    def _can_read(self, layout: Layout, meta: Reply) -> bool:
        try:
            stored = read_meta(tuple(meta)) if isinstance(meta, list) else self._link.layout
        except InvalidInput:  # the watcher logs why
            return False
        return stored is not None and layout.can_read(stored)

    def _count_failure(self) -> None:
        with self._counting:
            self.fetch_failures += 1


def _charge_fetch(layout: Layout, items: int, memory_held: int, budget: Budget) -> None:
    fields, row_bytes = items * len(layout.fields), items * layout.row_bytes
    memory = memory_held + _BYTES_PER_FETCHED_FIELD * fields + _COPIES_OF_FETCHED_ROW * row_bytes
    budget.spend(_WORK_PER_FETCHED_FIELD * fields + row_bytes, memory)
