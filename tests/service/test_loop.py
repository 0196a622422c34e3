"""Nothing that a call or a reload does may stall or stop the loop."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise.engine.columns import Labels
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Limits
from slatewise.service.budget import CallBudget
from slatewise.service.transport.calls import Call, NeedsLane
from slatewise_client.v1 import rerank_pb2 as pb
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import numbered
from tests.service.calls import TIMEOUT, TWINS, connected, counting, heavy, in_flight, refusal, request
from tests.support.server import eventually, running_server, write_config

PLUGIN = """
import sys

from slatewise.plugin import Floats, Indices, SimilarityKind, Space, kernel

TOUCHY = SimilarityKind("touchy", lowest=0)


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    for pair in range(len(right)):
        out[pair] = 0


def cost(shape):
    if shape.slots == 2:
        {failure}
    return 10
"""


def by_id(item, **fields):
    return request({"ids": [str(item)], "scores": [1]}, policy_name="stored", **fields)


@contextmanager
def redis_server(folder, *flags, limits=None, cache_ttl=600):
    """A server whose policy `stored` reads Redis, a stub, and that Redis."""
    with RedisServer(folder) as redis:
        load(numbered(50), CatalogConfig(redis=redis.url))
        config = {
            "catalogs": {
                "videos": {"redis": f"{redis.url}?socket_timeout=600", "timeout": 60, "cache_ttl": cache_ttl}
            },
            "policies": {"default": {}, "stored": {"catalog": "videos"}},
            "limits": limits or {},
        }
        with running_server(config, *flags) as server, connected(server) as stub:
            yield server, stub, redis


def test_calls_that_wait_for_redis_hold_up_neither_plain_calls_nor_cached_ones(tmp_path):
    with redis_server(tmp_path) as (server, stub, redis):
        stub.Rerank(by_id(0), timeout=TIMEOUT)
        with redis.frozen():
            waiting = [stub.Rerank.future(by_id(item)) for item in range(1, 50)]
            in_flight(server, len(waiting))
            assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
            assert stub.Rerank(by_id(0), timeout=TIMEOUT).ids == ["0"]
            assert len(stub.Rerank(heavy(2500), timeout=TIMEOUT).indices) == 2500
            assert not any(future.done() for future in waiting)
        assert [future.result(TIMEOUT).ids for future in waiting] == [[str(n)] for n in range(1, 50)]


def test_patient_calls_on_a_silent_redis_do_not_keep_a_hurried_one_from_its_stale_items(tmp_path):
    with redis_server(tmp_path, cache_ttl=0.01) as (server, stub, redis):
        stub.Rerank(by_id(0), timeout=TIMEOUT)
        time.sleep(0.02)
        with redis.frozen():
            patient = [stub.Rerank.future(by_id(item), timeout=TIMEOUT) for item in range(1, 10)]
            in_flight(server, len(patient))
            slate = stub.Rerank(by_id(0), timeout=3)
            assert (slate.ids, slate.notes) == (["0"], [])


def test_the_large_messages_of_calls_that_are_running_hold_up_no_other(tmp_path):
    with redis_server(tmp_path, limits={"max_memory_bytes": 2**24}) as (server, stub, redis), redis.frozen():
        waiting = [stub.Rerank.future(by_id(item, experiment_key="x" * 6_000_000)) for item in range(3)]
        in_flight(server, len(waiting))
        time.sleep(0.5)  # for their messages to be read
        assert stub.Rerank(request(k=1), timeout=20).ids == ["a"]
        assert not any(future.done() for future in waiting)


def test_the_queue_for_threads_is_bounded_and_cancelled_calls_leave_it(tmp_path):
    with redis_server(tmp_path, "--workers", 2, "--max-queue", 3) as (server, stub, redis), redis.frozen():
        futures = []
        for item in range(4):
            futures.append(stub.Rerank.future(by_id(item), timeout=TIMEOUT))
            in_flight(server, len(futures))
        assert refusal(stub.Rerank, by_id(9))[0] == StatusCode.RESOURCE_EXHAUSTED
        for future in futures[2:]:
            future.cancel()
        in_flight(server, 2)


def test_a_batch_that_moves_to_a_thread_counts_its_errors_and_slates_once(server, stub):
    batch = pb.BatchRerankRequest(requests=[request(), request(policy_name="unknown"), heavy(2500)])
    with counting(server) as counted:
        stub.BatchRerank(batch, timeout=TIMEOUT)
    assert (counted("slatewise_batch_errors_total"), counted("slatewise_slates_total")) == (1, 2)


def test_a_light_call_passes_a_batch_whose_policies_are_slow_to_check(server, stub):
    def with_new_policy(number):
        boosts = [{"when": [{"attribute": "tag", "any_of": [f"{number}-{n}"]}], "add": 1} for n in range(30)]
        return request(TWINS | {"attributes": {"tag": {"values": list("xyz")}}}, policy={"boosts": boosts})

    batch = pb.BatchRerankRequest(requests=[with_new_policy(number) for number in range(250)])
    with counting(server) as counted:
        slow = stub.BatchRerank.future(batch, timeout=TIMEOUT)
        eventually(lambda: counted("grpc_server_started_total") == 1)
        assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
        assert counted("grpc_server_handled_total", grpc_method="BatchRerank") == 0
        assert all(result.HasField("response") for result in slow.result().results)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can shrink a pipe")
def test_a_log_that_nobody_reads_holds_up_neither_calls_nor_the_shutdown():
    command = [sys.executable, "-m", "slatewise", "serve", "--port", "0", "--admin-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, ExitStack() as stack:
        stack.callback(process.kill)
        ready = next(json.loads(line) for line in process.stderr if b'"ready"' in line)
        fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
        stub = stack.enter_context(connected(SimpleNamespace(address=f"127.0.0.1:{ready['port']}")))
        for _ in range(40):  # Each is logged in about 200 bytes.
            assert refusal(stub.Rerank, request(policy_name="unknown"))[0] == StatusCode.NOT_FOUND
            time.sleep(0.1)
        process.terminate()
        assert process.wait(TIMEOUT) == 0


def test_a_reload_that_waits_for_its_file_holds_up_no_call():
    with running_server({}, "--reload-interval", 0) as server, connected(server) as stub:
        server.config_path.unlink()
        os.mkfifo(server.config_path)
        server.process.send_signal(signal.SIGHUP)
        with server.config_path.open("w"):  # This returns once the reload has the file open.
            assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
            write_config(server.config_path, {})


@pytest.mark.parametrize("failure", ["raise RuntimeError('a secret')", "sys.exit(3)"])
def test_a_plugin_that_raises_spoils_only_its_own_call(tmp_path, failure):
    (tmp_path / "touchy.py").write_text(PLUGIN.format(failure=failure))
    (info := tmp_path / "touchy-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: touchy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[slatewise.similarities]\ntouchy = touchy:TOUCHY\n")
    good, bad = (request(k=k, policy={"similarity": [{"kind": "touchy"}]}) for k in (1, 2))
    with running_server(env={"PYTHONPATH": str(tmp_path)}) as server, connected(server) as stub:
        code, details = refusal(stub.Rerank, bad)
        assert (code, "secret" in details) == (StatusCode.INTERNAL, False)
        assert stub.Rerank(good, timeout=TIMEOUT).ids == ["a"]
        eventually(lambda: server.logs("internal_error"))
        in_flight(server, 0)


def test_many_values_that_python_must_respell_are_no_work_for_the_loop():
    call = Call(None, SimpleNamespace(cancelled=False), TIMEOUT)
    labels = Labels(Keys.of([f"['unseen {number}', 'b']" for number in range(2000)]))
    with pytest.raises(NeedsLane):
        labels.parts(CallBudget(Limits(), call))
