"""Redis that is down, frozen, slow or emptied."""

import contextlib
import multiprocessing
import signal
import socketserver
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from redis import ConnectionError as RedisConnectionError

import slatewise
from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise.engine.limits import Budget
from slatewise_client import NoteCode
from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import ListTable, assert_numbered, look_up, numbered, values_of
from tests.support.server import eventually, running_server


@pytest.fixture
def redis(own_redis):
    load(numbered(100), CatalogConfig(redis=own_redis.url))
    return own_redis


def serves(catalog, ids):
    """Wait until the catalog has all of `ids`, and check them."""
    eventually(lambda: not look_up(catalog, ids).unreachable)
    assert_numbered(look_up(catalog, ids, "tags"), ids)


def events(caplog):
    return [record.fields["event"] for record in caplog.records]


class Due(Budget):
    """The budget of a call that has so many seconds left."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def before_waiting(self):
        return self.seconds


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


@pytest.mark.parametrize("cause", ["no CPU", "another client", "CLIENT PAUSE"])
def test_a_busy_redis_loses_nothing_under_the_default_timeout(own_redis, opened, caplog, cause):
    def keep_looking_up():
        while not ended.is_set():
            assert_numbered(look_up(catalog, ids, "tags", budget=Due(10)), ids)

    ids, ended = range(1200), threading.Event()
    load(numbered(len(ids), dim=384), CatalogConfig(redis=own_redis.url))
    catalog = opened(own_redis.url, cache_bytes=0, timeout=CatalogConfig.timeout)
    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(keep_looking_up) for _ in range(8)]
        try:
            for _ in range(3):
                if cause == "no CPU":
                    with own_redis.frozen():
                        time.sleep(0.2)
                elif cause == "another client":
                    own_redis.work_for(0.2)
                else:
                    own_redis.client.client_pause(200)
                    own_redis.client.ping()
                time.sleep(0.1)
        finally:
            ended.set()
    for caller in callers:
        caller.result()
    assert not events(caplog)


def test_a_call_that_runs_out_of_time_does_not_cost_a_patient_one_its_items(redis, opened, caplog):
    catalog = opened(redis.url)
    with ThreadPoolExecutor(1) as thread:
        with redis.frozen():
            assert look_up(catalog, [1], budget=Due(0.1)).unreachable == 1
            patient = thread.submit(look_up, catalog, [2], "tags")
            time.sleep(0.2)  # For it to meet the frozen Redis.
        assert_numbered(patient.result(), [2])
    assert events(caplog) == ["redis_slow"]


def test_a_call_does_not_join_a_silence_that_is_longer_than_it_can_wait(redis, opened):
    catalog = opened(redis.url, cache_bytes=0)
    with redis.frozen():
        assert look_up(catalog, [1], budget=Due(2.5)).unreachable == 1
        thaw = threading.Timer(0.5, redis.process.send_signal, [signal.SIGCONT])
        thaw.start()
        assert look_up(catalog, [2], budget=Due(2)).unreachable == 1  # Had it waited, it would have the item.
        thaw.join()
    eventually(lambda: not look_up(catalog, [3], budget=Due(2)).unreachable)


def test_a_frozen_redis_is_found_down_though_no_call_waits_for_the_timeout(redis, opened, caplog):
    catalog = opened(redis.url, timeout=0.5)
    with redis.frozen():
        assert look_up(catalog, [1], budget=Due(0.1)).unreachable == 1
        eventually(lambda: "redis_down" in events(caplog))
        time.sleep(2)  # The watcher logs that event too, so leave time for the node's own probe to fail.
        thaw = threading.Timer(0.25, redis.process.send_signal, [signal.SIGCONT])
        thaw.start()
        assert look_up(catalog, [2]).unreachable == 1  # Had it waited, it would have the item.
        thaw.join()
    serves(catalog, [1, 2])


def test_a_call_whose_time_is_up_asks_nothing_and_harms_no_other(redis, opened):
    catalog = opened(redis.url)
    assert look_up(catalog, [1], budget=Due(0)).unreachable == 1
    assert_numbered(look_up(catalog, [1], "tags", budget=Due(20)), [1])


def test_a_server_answers_within_the_deadline_of_a_call_that_meets_a_frozen_redis(redis):
    config = {
        "catalogs": {"items": {"redis": redis.url, "timeout": 60}},
        "policies": {"default": {"catalog": "items"}},
    }
    request = pb.RerankRequest(candidates=pb.Items(scores=[2, 1], numeric_ids=[1, 2]))
    with running_server(config) as server, grpc.insecure_channel(server.address) as channel, redis.frozen():
        response = RerankServiceStub(channel).Rerank(request, timeout=5)
    assert [(note.code, note.count) for note in response.notes] == [(NoteCode.EMBEDDINGS_MISSING, 2)]


def test_a_socket_that_redis_closes_under_a_lookup_is_replaced(redis, opened):
    catalog = opened(redis.url)
    serves(catalog, [1])
    with ThreadPoolExecutor(1) as thread:
        killer = redis.client.connection_pool.get_connection()
        with redis.frozen():
            killer.send_command("CLIENT", "KILL", "TYPE", "normal")
            lookup = thread.submit(look_up, catalog, range(2, 100), "tags")
            time.sleep(0.2)  # For the lookup to be sent. Redis wakes up to the kill first.
        assert killer.read_response() >= 1
        assert_numbered(lookup.result(), range(2, 100))


def test_a_redis_at_its_limit_of_clients_serves_every_caller_in_turn(redis, opened):
    catalog = opened(redis.url, cache_bytes=0)
    redis.client.config_set("maxclients", len(redis.client.client_list()))
    with ThreadPoolExecutor(8) as threads:
        for found in threads.map(lambda _: look_up(catalog, range(100), "tags"), range(200)):
            assert_numbered(found, range(100))
    assert redis.client.info("stats")["rejected_connections"]


def test_a_redis_that_is_loading_its_data_is_down_until_it_has_finished(tmp_path, opened):
    slow_loading = ("--key-load-delay", 2000, "--loading-process-events-interval-bytes", 1024)
    with RedisServer(tmp_path, *slow_loading) as redis, ThreadPoolExecutor(1) as thread:
        load(numbered(1500), CatalogConfig(redis=redis.url))
        catalog = opened(redis.url)
        redis.stop()
        started = thread.submit(redis.start)
        eventually(lambda: redis.process.poll() is None and is_loading(redis))
        assert look_up(catalog, [1, 2]).unreachable == 2
        started.result()
        serves(catalog, [1, 2])


def is_loading(server):
    with contextlib.suppress(RedisConnectionError):
        return server.client.info("persistence")["loading"]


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
