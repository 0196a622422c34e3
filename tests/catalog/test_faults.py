"""A ban under load, while the snapshot, Redis and the server itself fail in turn."""

import collections
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from slatewise.catalog import CatalogConfig
from slatewise.catalog.file.build import build
from slatewise.catalog.redis.load import load
from slatewise_client import Client, TransientError
from tests.catalog import plain_format as plain
from tests.catalog.redis_servers import free_port
from tests.catalog.tables import ListTable
from tests.support.server import eventually, running_server

ITEMS, NEWER_ITEMS = 400, 40
BAN = {"attribute": "adult", "value": True, "max_count": 0}


def is_banned(item):
    """Every fourth item, and all that are newer than the catalogs."""
    return item % 4 == 0 or item >= ITEMS


def table(seed, with_attribute=True):
    """The same items each time, in another order and with booleans in another letter case."""
    rng = np.random.default_rng(seed)
    ids, case = rng.permutation(ITEMS).tolist(), (str.lower, str.title, str.upper)[seed % 3]
    columns = {"adult": [case(str(is_banned(item))) for item in ids]} if with_attribute else {}
    return ListTable(ids, rng.normal(size=(ITEMS, 64)), batch_rows=ITEMS, **columns)


class Callers:
    """Three callers, whose banned candidates have the best scores. `outcomes` counts what each has got."""

    def __init__(self, client):
        self.client, self.outcomes, self.leaked = client, collections.Counter(), []
        self._stop = threading.Event()

    @contextlib.contextmanager
    def calling(self):
        with ThreadPoolExecutor(3) as threads:
            self._running = [threads.submit(self._call, name) for name in ("file", "redis", "own column")]
            try:
                yield
            finally:
                self._stop.set()
        for each in self._running:
            each.result()

    def wait_for(self, *outcomes):
        """Until each of these pairs of a caller and an outcome has come about five more times."""
        before = self.outcomes.copy()

        def reached():
            assert not self.leaked
            assert not [each.result() for each in self._running if each.done()]
            return all(self.outcomes[outcome] >= before[outcome] + 5 for outcome in outcomes)

        eventually(reached)

    def _call(self, name):
        rng = np.random.default_rng(len(name))
        while not self._stop.wait(0.002):
            ids = rng.choice(ITEMS + NEWER_ITEMS, 60, replace=False).tolist()
            adult = [is_banned(item) for item in ids]
            call = {"policy_name": name}
            if name == "own column":
                call = {"policy_name": "file", "attributes": {"adult": adult}}
            try:
                slate = self.client.rerank(rng.random(60) + adult, ids=ids, k=10, **call)
            except TransientError:
                self.outcomes[name, "refused"] += 1
                continue
            self.leaked += [(name, item) for item in slate.ids if is_banned(item)]
            if len(slate.ids) == 10:
                self.outcomes[name, "fallback" if slate.fallback else "served"] += 1


def damaged_snapshots(folder):
    """What a reader can find while a file is being written over, and a sound file without the attribute."""
    contents = []
    for each in (table(1), table(2), table(3, with_attribute=False)):
        build(each, folder)
        contents.append((folder / "catalog.slatewise").read_bytes())
    one, other, no_attribute = contents
    start, size = plain.unsealed(one)[1]["sections"]["attributes.0.keys"]
    other_rows = one[:start] + other[start : start + size] + one[start + size :]
    return [b"", one[: len(one) // 2], other_rows, bytes(len(one)), no_attribute]


def spoil_the_snapshot(server, callers, folder):
    def serves(version):
        return callers.client.rerank([1], ids=[1], policy_name="file").applied.catalog_version == version

    for seed, content in enumerate(damaged_snapshots(folder / "elsewhere")):
        failures = len(server.logs("reload_failed"))
        (folder / "catalog.slatewise").write_bytes(content)
        eventually(lambda failures=failures: len(server.logs("reload_failed")) > failures)
        callers.wait_for(("file", "served"))
        version = build(table(seed), folder, force=True).version
        eventually(lambda version=version: serves(version))


def spoil_redis(redis, callers):
    """Redis evicts about a third of the items, which a load then brings back without their attribute."""
    for item in range(0, ITEMS, 3):
        redis.client.expire(f"slatewise:item:{item}", 3600)  # Only keys that expire may be evicted.
    redis.client.config_set("maxmemory-policy", "volatile-random")
    redis.client.config_set("maxmemory", 1)
    eventually(lambda: redis.client.info("stats")["evicted_keys"] >= ITEMS // 3)
    redis.client.config_set("maxmemory", 0)
    callers.wait_for(("redis", "served"))
    load(table(4, with_attribute=False), CatalogConfig(redis=redis.url))
    callers.wait_for(("redis", "served"))
    with redis.frozen():
        callers.wait_for(("redis", "refused"), ("file", "served"))
    callers.wait_for(("redis", "served"))


def test_no_banned_item_is_ever_returned(tmp_path, own_redis):
    build(table(0), tmp_path)
    load(table(1), CatalogConfig(redis=own_redis.url))
    config = {
        "catalogs": {
            "file": {"path": str(tmp_path)},
            "redis": {"redis": own_redis.url, "timeout": 0.2, "cache_ttl": 0.01, "stale_ttl": 0.1},
        },
        "policies": {name: {"catalog": name, "caps": [BAN]} for name in ("file", "redis")},
    }
    port = free_port()
    flags = ("--port", port, "--reload-interval", 0.05)
    all_served = [(name, "served") for name in ("file", "redis", "own column")]
    with Client(f"127.0.0.1:{port}", fallback=True) as client:
        callers = Callers(client)
        with callers.calling():
            with running_server(config, *flags) as server:
                callers.wait_for(*all_served)
                spoil_the_snapshot(server, callers, tmp_path)
                spoil_redis(own_redis, callers)
            callers.wait_for(("file", "refused"), ("redis", "refused"), ("own column", "fallback"))
            with running_server(config, *flags):
                callers.wait_for(*all_served)
    assert not callers.leaked
