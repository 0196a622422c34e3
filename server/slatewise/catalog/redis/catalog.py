"""Lookups in Redis, through the cache."""

import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.config import CatalogConfig
from slatewise.catalog.interface import CatalogInfo
from slatewise.catalog.redis.cache import EntryCache
from slatewise.catalog.redis.connection import RedisConnection
from slatewise.catalog.redis.entries import Entries, Faults, decode
from slatewise.catalog.redis.layout import RedisLayout, item_keys
from slatewise.catalog.redis.load import sample_values
from slatewise.catalog.rule_values import (
    check_numeric_rules,
    check_rule_values,
    checked_attributes,
    text_among_numbers,
)
from slatewise.engine.columns import Labels
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Found
from slatewise_client.model.errors import Unavailable, quoted

_WORK_PER_ID = 50
_WORK_PER_FETCHED_FIELD = 2_000
_BYTES_PER_FETCHED_FIELD = 200
_COPIES_OF_FETCHED_ROW = 4


class RedisCatalog:
    """Serves the layout that it found on opening. If it found none, it reports every item unreachable.

    When Redis gets another layout, `is_current` turns False, and the caller opens the catalog again.
    """

    def __init__(self, config: CatalogConfig) -> None:
        self._config = config
        self._own_connection: RedisConnection | None = RedisConnection(config)
        self._layout = layout = self._connection.layout
        self.version = "" if layout is None else layout.version
        self.dim = None if layout is None else layout.dim
        self.attributes = None if layout is None else layout.attributes
        self.fetch_failures = 0
        self._lock = threading.Lock()
        self._cache = EntryCache(layout or RedisLayout(dim=1), config.cache_bytes if layout else 0)
        _OPEN_CATALOGS.add(self)

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        """Take what is fresh from the cache, and the rest from Redis in one fetch."""
        if (layout := self._layout) is None:
            self._count_failure()
            asked = RedisLayout(dim=1, attributes=tuple(attributes))
            return Entries.blank(asked, len(ids)).found(asked, embeddings, attributes, budget, sparse=False)
        embeddings = embeddings and layout.dim > 0
        copied = len(ids) * layout.row_bytes if embeddings else 0
        budget.spend(_WORK_PER_ID * len(ids) + copied / 8, copied)
        now = time.monotonic()
        numbers, expiry = list(map(layout.attributes.index, attributes)), now - self._config.cache_ttl
        entries = self._cache.get(ids.words, embeddings, numbers, expiry, budget)
        (expired,) = (entries["fetched_at"] <= expiry).nonzero()
        if len(expired):
            _charge_fetch(layout, len(expired), copied, budget)
            seconds_left = budget.before_waiting()
            entries.copy_vectors()
            entries = self._refreshed(layout, ids, entries, expired, now, seconds_left)
        return entries.found(layout, embeddings, attributes, budget, sparse=self._config.sparse)

    def check_rules(self, policy: Policy) -> list[str]:
        """Check its rules against a sample of the items, since Redis has no index."""
        named = checked_attributes(policy)
        if named and self.attributes is None:
            return ["catalog: rules were not checked against it, because it is out of reach"]
        if not (attributes := sorted(named.intersection(self.attributes or ()))):
            return []
        try:
            sample = sample_values(self._config, attributes)
        except Unavailable as error:
            return [f"catalog: rules were not checked against it: {error}"]
        source = "the catalog" if sample.complete else f"the catalog's first {sample.items:,} items"
        warnings = check_numeric_rules(policy, lambda name: text_among_numbers(sample.values(name)))
        return warnings + check_rule_values(policy, sample.values, source, sampled=not sample.complete)

    def scan(self, attributes: Sequence[str]) -> Iterator[dict[str, Labels]]:
        """Some attributes of all its items, if a short scan finds them all."""
        try:
            sample = sample_values(self._config, attributes)
        except Unavailable:
            return
        if sample.complete:
            yield {name: Labels.of(column, name) for name, column in sample.columns.items()}

    def info(self) -> CatalogInfo:
        """Describe it, with the time that a writer last gave."""
        if (layout := self._layout) is None:
            return CatalogInfo("redis", "", None, None, None, (), None)
        return dataclasses.replace(layout.info(), built_at=(self._connection.layout or layout).built_at)

    def is_current(self) -> bool:
        """False once Redis has been seen to hold another version or layout. An outage changes nothing."""
        mine, latest = self._layout, self._connection.layout
        if latest is None or mine is None:
            return latest is None
        return (mine.version, mine.fields) == (latest.version, latest.fields) and mine.can_read(latest)

    def close(self) -> None:
        """Disconnect. Later lookups serve what is cached."""
        self._connection.close()
        _OPEN_CATALOGS.discard(self)

    def after_fork(self) -> None:
        """Drop what a child process cannot use: the parent's threads, and any lock that they held."""
        self._own_connection, self._lock = None, threading.Lock()
        if self._cache.is_locked():
            self._cache = EntryCache(self._layout or RedisLayout(dim=1), self._config.cache_bytes)

    @property
    def _connection(self) -> RedisConnection:
        """This process's connection. A child process makes its own when it first needs one."""
        if self._own_connection is None:
            with self._lock:
                self._own_connection = self._own_connection or RedisConnection(self._config)
        return self._own_connection

    def _refreshed(
        self,
        layout: RedisLayout,
        ids: Keys,
        entries: Entries,
        expired: NDArray[np.int64],
        now: float,
        seconds_left: float,
    ) -> Entries:
        """Replace the `expired` entries. Those that cannot be fetched stay, unless they are too old."""
        keys = item_keys(self._config.prefix, ids.take(expired))
        replies = self._connection.fetch(keys, layout, seconds_left)
        answered = [at for at, reply in enumerate(replies) if reply is not None]
        faults: Faults = {}
        if answered:
            fetched, faults = decode(layout, [replies[at] for at in answered], now)
            positions = expired if len(answered) == len(expired) else expired[answered]
            self._cache.put(ids.words[positions], fetched, now)
            if len(positions) == len(ids):
                entries = fetched
            else:
                entries.put(positions, fetched)
        if faults:
            at, fault = next(iter(faults.items()))
            key = quoted(keys[answered[at]].decode(errors="replace"))
            self._connection.warn(
                "redis_entry", f"key {key}: {fault} ({len(faults):,} malformed in this fetch)"
            )
        if faults or len(answered) < len(expired):
            self._count_failure()
            oldest = now - self._config.cache_ttl - self._config.stale_ttl
            entries.clear(np.flatnonzero(entries["fetched_at"] < oldest), layout)
        return entries

    def _count_failure(self) -> None:
        with self._lock:
            self.fetch_failures += 1


_OPEN_CATALOGS: weakref.WeakSet[RedisCatalog] = weakref.WeakSet()


def _after_fork() -> None:
    for catalog in _OPEN_CATALOGS:
        catalog.after_fork()


os.register_at_fork(after_in_child=_after_fork)


def _charge_fetch(layout: RedisLayout, items: int, memory_held: int, budget: Budget) -> None:
    fields, row_bytes = items * len(layout.fields), items * layout.row_bytes
    memory = memory_held + _BYTES_PER_FETCHED_FIELD * fields + _COPIES_OF_FETCHED_ROW * row_bytes
    budget.spend(_WORK_PER_FETCHED_FIELD * fields + row_bytes, memory)
