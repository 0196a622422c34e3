"""Full queues, late calls, heavy calls and silent clients."""

import platform
import re
import signal
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub

from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import (
    TIMEOUT,
    HeldCall,
    channel,
    connected,
    counting,
    heavy,
    in_flight,
    refusal,
    request,
    under_load,
)
from tests.service.stuck import stuck_server
from tests.support.server import eventually, running_server

PATIENT = ("--receive-timeout", 600)


def test_an_ordinary_burst_gets_through(stub):
    futures = [stub.Rerank.future(request(k=1), timeout=TIMEOUT) for _ in range(1000)]
    assert all(future.result().ids == ["a"] for future in futures)


def test_a_full_queue_sheds_at_once_while_probes_answer(tmp_path):
    with stuck_server(tmp_path, "--max-queue", 2) as (server, opened, release):
        stub = RerankServiceStub(opened)
        queued = [stub.Rerank.future(request(k=1), timeout=TIMEOUT) for _ in range(2)]
        in_flight(server, 3)
        for _ in range(5):
            code, details = refusal(stub.Rerank, request())
            assert (code, details.split(":")[0]) == (StatusCode.RESOURCE_EXHAUSTED, "overloaded")
        assert (server.get("/healthz")[0], server.get("/readyz")[0]) == (200, 200)
        status = HealthStub(opened).Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT).status
        assert status == health_pb2.HealthCheckResponse.SERVING

        release()
        assert [future.result().ids for future in queued] == [["a"]] * 2
        in_flight(server, 0)
        assert stub.Rerank(request(k=1)).ids == ["a"]
        metrics = server.metrics()
        assert metrics("slatewise_shed_total") == 5
        assert metrics("grpc_server_handled_total", grpc_code="ResourceExhausted") == 5
        assert metrics("grpc_server_started_total") == metrics("grpc_server_handled_total") == 9


def test_a_waiting_call_is_refused_before_its_deadline_and_a_patient_one_is_kept(tmp_path):
    with stuck_server(tmp_path) as (server, opened, release):
        stub = RerankServiceStub(opened)
        patient = stub.Rerank.future(request(k=1))
        error = stub.Rerank.future(request(), timeout=2).exception()
        assert (error.code(), error.details().split(":")[0]) == (StatusCode.RESOURCE_EXHAUSTED, "overloaded")
        assert server.metrics()("slatewise_shed_total") == 1
        assert server.metrics()("slatewise_slates_total") == 0
        release()
        assert patient.result(TIMEOUT).ids == ["a"]
        in_flight(server, 0)
        assert server.metrics()("grpc_server_handling_seconds_bucket", le="1.0") == 0  # Waiting is timed.
        assert server.metrics()("grpc_server_handling_seconds_count") == 2


def test_an_answer_that_comes_after_the_deadline_is_not_counted_as_ok(tmp_path):
    with stuck_server(tmp_path, timeout=4) as (server, _, release):
        time.sleep(0.2)
        server.process.send_signal(signal.SIGSTOP)  # Or it would give up on Redis, and answer in time.
        time.sleep(4)
        release()
        server.process.send_signal(signal.SIGCONT)
        in_flight(server, 0)
        metrics = server.metrics()
        assert metrics("grpc_server_handled_total", grpc_code="DeadlineExceeded") == 1
        assert metrics("grpc_server_handled_total") == metrics("slatewise_expired_total") == 1


def test_a_flood_is_answered_or_refused_and_every_call_is_counted_once(server, stub):
    message = heavy(2000, k=200)
    with counting(server) as counted:
        futures = [stub.Rerank.future(message, timeout=0.5) for _ in range(600)]
        seen = Counter(future.code() for future in futures)
    assert seen.keys() <= {StatusCode.OK, StatusCode.RESOURCE_EXHAUSTED, StatusCode.DEADLINE_EXCEEDED}
    assert counted("grpc_server_started_total") == counted("grpc_server_handled_total")
    assert counted("grpc_server_handled_total", grpc_code="OK") >= seen[StatusCode.OK] > 0
    assert counted("slatewise_shed_total") >= seen[StatusCode.RESOURCE_EXHAUSTED]


@pytest.mark.parametrize("strategy", ["mmr", "cover"])
def test_work_stops_when_its_deadline_passes(server, stub, strategy):
    message = heavy() if strategy == "mmr" else heavy(7000, k=2, policy={"strategy": "cover"})
    with counting(server) as counted:
        futures = [stub.Rerank.future(message, timeout=0.05) for _ in range(4)]
        codes = {future.code() for future in futures}
    assert codes <= {StatusCode.DEADLINE_EXCEEDED, StatusCode.RESOURCE_EXHAUSTED}
    assert counted("slatewise_slates_total") == 0  # A selection that ran to its end would count here,
    assert counted("grpc_server_handled_total", grpc_code="InvalidArgument") == 0  # or here.


@pytest.mark.parametrize("batch", [False, True])
def test_light_calls_pass_heavy_ones_which_stop_when_cancelled(server, stub, batch):
    method, message = stub.Rerank, heavy()
    if batch:
        method, message = stub.BatchRerank, pb.BatchRerankRequest(requests=[heavy(1000)] * 100)
    with counting(server) as counted:
        futures = [method.future(message) for _ in range(12)]
        eventually(lambda: counted("grpc_server_started_total") == 12)
        assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
        cancelled = sum(future.cancel() for future in futures)
    assert cancelled >= 8  # Had the light call waited for one of the four workers, 9 would have ended first.
    assert counted("grpc_server_handled_total", grpc_code="Canceled") >= 8
    assert counted("grpc_server_handled_total") == 13


def test_heavy_calls_wait_their_turn_even_when_they_hold_too_much_to_step_aside():
    with running_server({"limits": {"max_memory_bytes": 4 * 2**20}}) as server, connected(server) as stub:
        padded = heavy(2500, experiment_key="x" * 2**20)
        futures = [stub.Rerank.future(padded, timeout=TIMEOUT) for _ in range(16)]
        assert [len(future.result().indices) for future in futures] == [2500] * 16


def test_queued_calls_leave_their_large_messages_with_the_client(tmp_path):
    with stuck_server(tmp_path) as (server, opened, release):
        stub, large = RerankServiceStub(opened), request(k=1, experiment_key="x" * 2**22)
        before = server.metrics()("process_resident_memory_bytes")
        queued = [stub.Rerank.future(large) for _ in range(50)]
        in_flight(server, 1 + len(queued))
        time.sleep(0.5)  # for the messages to flow in, if they can
        assert server.metrics()("process_resident_memory_bytes") - before < len(queued) * 2**22 / 3
        release()
        assert all(future.result(TIMEOUT).ids == ["a"] for future in queued)


@pytest.mark.skipif(platform.system() != "Linux", reason="it reads /proc")
def test_a_burst_of_large_messages_is_read_a_few_at_a_time():
    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    count, size = 200, 2**22
    with running_server() as server, connected(server) as stub:
        before, large = peak(), request(k=1, experiment_key="x" * size)
        futures = [stub.Rerank.future(large) for _ in range(count)]
        assert all(future.result(TIMEOUT).ids == ["a"] for future in futures)
        assert peak() - before < count * size / 2


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_the_memory_of_a_burst_of_large_messages_is_given_back(server, stub):
    def resident():
        return server.metrics()("process_resident_memory_bytes")

    before, size = resident(), 60 * 2**20
    large = request(k=1, experiment_key="x" * size)
    futures = [stub.Rerank.future(large, timeout=TIMEOUT) for _ in range(8)]
    assert all(future.result().ids == ["a"] for future in futures)
    eventually(lambda: resident() < before + size)


def test_silent_clients_keep_no_one_else_waiting():
    with running_server(None, *PATIENT) as server, channel(server) as opened:
        held = [HeldCall(opened) for _ in range(200)]
        checks = [HeldCall(opened, "/grpc.health.v1.Health/Check") for _ in range(100)]
        in_flight(server, len(held))
        assert RerankServiceStub(opened).Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
        assert HealthStub(opened).Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT).status == 1
        assert not any(call.future.done() for call in held + checks)
        assert all(call.finish(request(k=1)).result(TIMEOUT).ids == ["a"] for call in held)
        for call in checks:
            call.finish()


def test_past_the_size_of_the_queue_the_longest_silent_client_is_cut_off():
    with (
        running_server(None, "--workers", 1, "--max-queue", 2, *PATIENT) as server,
        channel(server) as opened,
    ):
        held = []
        for count in range(1, 6):
            held.append(HeldCall(opened))
            eventually(lambda count=count: server.metrics()("grpc_server_started_total") == count)
        assert [call.future.exception(TIMEOUT).code() for call in held[:2]] == [StatusCode.CANCELLED] * 2
        assert RerankServiceStub(opened).Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
        assert held[-1].finish(request(k=1)).result(TIMEOUT).ids == ["a"]
        for call in held:
            call.finish()


def test_silent_clients_are_cut_off():
    with running_server(None, "--workers", 1, "--receive-timeout", 0.5) as server, channel(server) as opened:
        held = [HeldCall(opened) for _ in range(128)]
        held.append(HeldCall(opened, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"))
        assert {call.future.exception(TIMEOUT).code() for call in held} == {StatusCode.CANCELLED}
        in_flight(server, 0)
        assert server.metrics()("grpc_server_handled_total", grpc_code="Canceled") == len(held) - 1
        for call in held:
            call.finish()


def test_connections_age_out_without_a_failed_call():
    clients = set()

    def has_seen_three_connections():
        connections = psutil.Process(server.process.pid).net_connections()
        clients.update(
            each.raddr.port for each in connections if each.raddr and each.laddr.port == server.port
        )
        return len(clients) >= 3

    with running_server(None, "--max-connection-age", 0.5) as server, connected(server) as stub:
        with under_load(lambda: stub.Rerank(request(k=1), timeout=TIMEOUT).ids[0]) as outcomes:
            eventually(has_seen_three_connections)
        assert outcomes.keys() == {"a"}
