"""Redis that is down, frozen, slow or emptied."""

import contextlib
import multiprocessing
import socketserver
import sys
import threading
import time

import pytest

import slatewise
from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from tests.catalog.tables import ListTable, assert_numbered, look_up, numbered, values_of
from tests.support.server import eventually


@pytest.fixture
def redis(own_redis):
    load(numbered(100), CatalogConfig(redis=own_redis.url))
    return own_redis


def serves(catalog, ids):
    """Wait until the catalog has all of `ids`, and check them."""
    eventually(lambda: not look_up(catalog, ids).unreachable)
    assert_numbered(look_up(catalog, ids, "tags"), ids)


@pytest.mark.parametrize(("stale_ttl", "known"), [(1e6, [True, False, True]), (0, [False] * 3)])
def test_serves_what_is_cached_until_it_is_too_old_and_recovers(redis, opened, stale_ttl, known):
    catalog = opened(redis.url, cache_ttl=0, stale_ttl=stale_ttl)
    look_up(catalog, [1, 4])
    redis.stop()
    found = look_up(catalog, [1, 2, 4], "tags")
    assert (found.known.tolist(), found.unreachable) == (known, known.count(False))
    assert (found.embeddings.rows >= 0).tolist() == known
    assert values_of(found.attributes["tags"]) == ([["t1"], [], ["t4"]] if stale_ttl else [[], [], []])
    assert (catalog.fetch_failures, catalog.is_current()) == (1, True)
    redis.start()
    serves(catalog, [1, 2, 4])


def test_a_user_who_may_only_read_hashes_is_served_and_recovers(redis, opened):
    redis.client.execute_command("ACL", "SETUSER", "reader", "on", ">secret", "~slatewise:*", "+hmget")
    catalog = opened(redis.url.replace("//", "//reader:secret@"), timeout=0.5)
    with redis.frozen():
        assert look_up(catalog, [1]).unreachable == 1
    serves(catalog, [1, 2])


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
def test_a_catalog_opened_before_a_fork_recovers_from_a_stall_in_the_child(redis, opened):
    catalog = opened(redis.url, timeout=0.5)
    serves(catalog, [1])

    def in_child():
        serves(catalog, [1, 2])
        with redis.frozen():
            assert look_up(catalog, [3]).unreachable == 1
        serves(catalog, [3, 4])
        load(numbered(100), CatalogConfig(redis=redis.url))
        eventually(lambda: not catalog.is_current())

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(150)
    assert child.exitcode == 0
    serves(catalog, [5, 6])


def test_a_restart_between_calls_goes_unnoticed(redis, opened):
    catalog = opened(redis.url)
    look_up(catalog, [1])
    redis.stop()
    redis.start()
    assert_numbered(look_up(catalog, [2], "tags"), [2])


def test_a_frozen_redis_costs_one_timeout_and_its_late_replies_answer_nobody(redis, opened, caplog):
    catalog = opened(redis.url, timeout=0.5)
    with redis.frozen():
        started = time.monotonic()
        assert all(look_up(catalog, [item % 50]).unreachable for item in range(200))
        assert time.monotonic() - started < 50  # 100 s if each had waited
    assert len(caplog.records) == 1
    serves(catalog, range(50, 100))


def test_time_that_this_process_spends_elsewhere_does_not_count_against_the_timeout(own_redis, opened):
    """Each time that the lookup lets go of the GIL, a busy thread keeps it for longer than the timeout."""
    load(numbered(300, dim=256), CatalogConfig(redis=own_redis.url))
    catalog, done = opened(own_redis.url, timeout=0.25, cache_bytes=0), threading.Event()
    serves(catalog, range(300))

    def keep_busy():
        while not done.is_set():
            pass

    busy, interval = threading.Thread(target=keep_busy), sys.getswitchinterval()
    sys.setswitchinterval(0.3)
    busy.start()
    try:
        found = look_up(catalog, range(300), "tags")
    finally:
        done.set()
        sys.setswitchinterval(interval)
        busy.join()
    assert_numbered(found, range(300))


def test_opens_while_redis_is_down_and_asks_to_be_reopened_when_it_is_back(redis, opened):
    redis.stop()
    catalog = opened(redis.url)
    assert (catalog.dim, catalog.attributes, catalog.version, catalog.is_current()) == (None, None, "", True)
    found = look_up(catalog, [1, 2], "tags", "anything")
    assert (found.unreachable, found.known.any(), found.embeddings.rows.tolist()) == (2, False, [-1, -1])
    assert values_of(found.attributes["anything"]) == [[], []]
    redis.start()
    eventually(lambda: not catalog.is_current())
    serves(opened(redis.url), [1, 2])


def test_an_emptied_redis_is_an_outage_not_a_catalog_of_unknown_ids(redis, opened):
    catalog = opened(redis.url)
    redis.client.flushall()
    assert look_up(catalog, [1, 2], "tags").unreachable == 2
    load(numbered(100), CatalogConfig(redis=redis.url))
    serves(catalog, [1, 2])


def test_vectors_of_another_type_and_the_same_size_are_not_misread(redis, opened):
    catalog = opened(redis.url)
    redis.client.flushall()
    load(ListTable([1], [[1] * 8], tags=["x"]), CatalogConfig(redis=redis.url), "float16")
    assert look_up(catalog, [1]).unreachable == 1
    eventually(lambda: not catalog.is_current())


@contextlib.contextmanager
def standing_in_for(server, opening, more):
    """Take a stopped server's port, answer with `opening`, and then keep sending `more`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.request.recv(4096)
                self.request.sendall(opening)
                while not ended.wait(0.05):
                    self.request.sendall(more)

    class Listener(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

    ended = threading.Event()
    with Listener(("127.0.0.1", server.port), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,)).start()
        try:
            yield
        finally:
            ended.set()
            listener.shutdown()


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("opening", "more"),
    [
        (b"$1000000\r\n", b"x"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", b""),
        (b"", b"+OK\r\n" * 9),
        (b"", b"*1\r\n:1\r\n" * 9),
    ],
    ids=["a reply that never ends", "not Redis", "no list", "a list of another shape"],
)
def test_no_peer_holds_up_or_breaks_a_call(redis, opened, opening, more):
    catalog = opened(redis.url, timeout=0.5)
    redis.stop()
    with standing_in_for(redis, opening, more):
        assert look_up(catalog, [1, 2], "tags").unreachable == 2
    redis.start()
    serves(catalog, [1, 2])


def test_close_ends_its_connections_and_leaves_the_cache_readable(redis, opened):
    catalog = opened(redis.url, cache_ttl=1e6)
    look_up(catalog, [1])
    catalog.close()
    eventually(lambda: len(redis.client.client_list()) == 1)
    assert look_up(catalog, [1, 2]).known.tolist() == [True, False]


@pytest.mark.parametrize("similarity", ["cosine", {"kind": "jaccard", "attribute": "tags"}])
def test_max_similarity_is_not_skipped_for_items_that_are_out_of_reach(redis, opened, similarity):
    made = {"ids": [1, 2, 3], "similarity": similarity, "catalog": opened(redis.url)}
    redis.stop()
    assert slatewise.rerank([3, 2, 1], **made).ids == [1, 2, 3]
    with pytest.raises(slatewise.Unavailable, match="hard rule"):
        slatewise.rerank([3, 2, 1], **made, max_similarity=0.9)
