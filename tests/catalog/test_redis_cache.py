import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise.engine.limits import Budget, Limits
from slatewise_client.model.errors import LimitExceeded
from tests.catalog.tables import ListTable, assert_numbered, look_up, numbered, values_of
from tests.support.server import eventually


@pytest.fixture
def url(own_redis):
    load(numbered(2000), CatalogConfig(redis=own_redis.url))
    return own_redis.url


def test_fetches_only_what_it_has_not_seen_and_remembers_unknown_ids(own_redis, url, opened):
    catalog = opened(url, cache_ttl=1e6)
    look_up(catalog, [1, 2, "new"])
    own_redis.client.delete("slatewise:item:1", "slatewise:item:3")
    own_redis.client.hset("slatewise:item:new", "attr:tags", "x")
    assert look_up(catalog, [1, 2, 3, 4, "new"]).known.tolist() == [True, True, False, True, False]


def test_a_call_is_one_pipeline(own_redis, url, opened):
    catalog = opened(url)

    def reads_and_commands():
        return np.array([own_redis.client.info("stats")["total_reads_processed"], own_redis.calls("hmget")])

    before = reads_and_commands()
    assert_numbered(look_up(catalog, range(2000), "tags"), range(2000))
    reads, commands = reads_and_commands() - before
    assert commands >= 2000
    assert reads < 200  # Redis reads 16 KB at a time


def test_an_entry_expires(own_redis, url, opened):
    catalog = opened(url, cache_ttl=0.2)
    look_up(catalog, [1], "tags")
    own_redis.client.hset("slatewise:item:1", "attr:tags", "changed")
    assert eventually(lambda: values_of(look_up(catalog, [1], "tags").attributes["tags"]) == [["changed"]])


@pytest.mark.parametrize("cache_bytes", [0, 300, 50_000])
def test_threads_get_their_own_items_from_a_cache_that_is_too_small(url, opened, cache_bytes):
    catalog = opened(url, cache_bytes=cache_bytes, cache_ttl=0.05)

    def calls(seed):
        rng = np.random.default_rng(seed)
        for _ in range(30):
            ids = rng.integers(0, 400, rng.integers(1, 300))
            assert_numbered(look_up(catalog, ids, "tags"), ids)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(calls, range(6)))
    assert catalog.fetch_failures == 0


def test_large_attributes_push_out_old_entries_and_stay_within_the_bound(own_redis, opened):
    texts = [f"{item:05}" * 2000 for item in range(1500)]
    load(ListTable(list(range(1500)), batch_rows=500, text=texts), CatalogConfig(redis=own_redis.url))
    catalog = opened(own_redis.url, cache_bytes=2**20, cache_ttl=1e6)
    tracemalloc.start()
    try:
        for start in range(0, 1500, 10):
            look_up(catalog, range(start, start + 10), "text")
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * 2**20  # of 15 MB that were fetched; the rest is the connection's buffers
    own_redis.kill()
    found = look_up(catalog, [0, 1499], "text")
    assert (values_of(found.attributes["text"]), found.unreachable) == ([[], [texts[1499]]], 1)


def test_copies_and_fetches_are_charged_before_they_are_made(own_redis, opened):
    load(numbered(10, dim=4096), CatalogConfig(redis=own_redis.url))
    catalog = opened(own_redis.url)
    for ids in ([1] * 100_000, [1] * 5_000):
        with pytest.raises(LimitExceeded, match="max_memory_bytes"):
            look_up(catalog, ids, budget=Budget(Limits()))
    assert own_redis.calls("hmget") < 1000


@pytest.mark.parametrize("cache_bytes", [5_000, 10**6], ids=["evicted", "refreshed"])
def test_cached_vectors_do_not_change_under_a_call_that_reads_them(own_redis, url, opened, cache_bytes):
    catalog, ids = opened(url, cache_bytes=cache_bytes, cache_ttl=1), [1, 2, 3]
    look_up(catalog, ids)
    reading = look_up(catalog, ids, "tags")
    own_redis.client.hset("slatewise:item:1", "embedding", np.full(4, 99, np.float32).tobytes())

    def first_component():
        look_up(catalog, range(100, 2000))
        return look_up(catalog, [1]).embeddings.to_array()[0, 0]

    eventually(lambda: first_component() == 99)
    assert_numbered(reading, ids)


def test_values_are_the_same_fetched_cached_and_beside_long_ones(own_redis, opened):
    short = ["a", "", "007", "-9223372036854775808", "fifteen bytes .", "映画", "x\0"]
    long = ["sixteen bytes ..", "9223372036854775808", ["a"], ["a", "b"], "[REC]"]
    load(ListTable(list(range(len(short + long))), tag=short + long), CatalogConfig(redis=own_redis.url))
    expected = [each if isinstance(each, list) else [each] * bool(each) for each in short + long]
    catalog, shorts = opened(own_redis.url, cache_ttl=1e6), list(range(len(short)))
    for ids in [shorts, shorts, *([*shorts, len(short) + at] for at in range(len(long)) for _ in range(2))]:
        assert values_of(look_up(catalog, ids, "tag").attributes["tag"]) == [expected[item] for item in ids]


def test_an_outage_does_not_bring_back_a_value_that_changed_while_its_vector_was_read(own_redis, url, opened):
    def tags():
        return values_of(look_up(catalog, [1], "tags").attributes["tags"])

    catalog = opened(url, cache_ttl=0.5, timeout=1)
    look_up(catalog, [1])
    reading = look_up(catalog, [1], "tags")
    own_redis.client.hset("slatewise:item:1", "attr:tags", "banned")
    eventually(lambda: tags() == [["banned"]])
    assert_numbered(reading, [1])
    del reading
    with own_redis.frozen():
        assert tags() == [["banned"]]
