"""Full queues, late calls and silent clients."""

import time

import grpc
import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub

from slatewise.service.workers import MAX_SPARE_THREADS
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import TIMEOUT, HeldCall, channel, connected, refusal, request, under_load
from tests.support.server import eventually, running_server

PATIENT = ("--receive-timeout", 600)


def hold(server, opened, count):
    calls = [HeldCall(opened) for _ in range(count)]
    eventually(lambda: server.metrics()("slatewise_in_flight") == count)
    return calls


def test_an_ordinary_burst_gets_through(stub):
    futures = [stub.Rerank.future(request(k=1), timeout=TIMEOUT) for _ in range(1000)]
    assert all(future.result().ids == ["a"] for future in futures)


def test_a_full_queue_sheds_at_once_while_probes_answer():
    with (
        running_server(None, "--workers", 1, "--max-queue", 2, *PATIENT) as server,
        channel(server) as opened,
    ):
        stub, held = RerankServiceStub(opened), hold(server, opened, 3)
        for _ in range(5):
            code, details = refusal(stub.Rerank, request())
            assert (code, details.split(":")[0]) == (StatusCode.RESOURCE_EXHAUSTED, "overloaded")
        assert (server.get("/healthz")[0], server.get("/readyz")[0]) == (200, 200)
        status = HealthStub(opened).Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT).status
        assert status == health_pb2.HealthCheckResponse.SERVING

        assert [call.finish(request(k=1)).result(TIMEOUT).ids for call in held] == [["a"]] * 3
        eventually(lambda: server.metrics()("slatewise_in_flight") == 0)
        assert stub.Rerank(request(k=1)).ids == ["a"]
        metrics = server.metrics()
        assert metrics("slatewise_shed_total") == 5
        assert metrics("grpc_server_handled_total", grpc_code="ResourceExhausted") == 5
        assert metrics("grpc_server_started_total") == metrics("grpc_server_handled_total") == 9


def test_a_call_that_expires_in_the_queue_is_not_computed_and_its_wait_is_timed():
    with running_server(None, "--workers", 1, *PATIENT) as server, channel(server) as opened:
        held = hold(server, opened, 1 + MAX_SPARE_THREADS)
        with pytest.raises(grpc.RpcError) as caught:
            RerankServiceStub(opened).Rerank(request(), timeout=1)
        assert caught.value.code() == StatusCode.DEADLINE_EXCEEDED
        eventually(lambda: server.metrics()("slatewise_in_flight") == len(held) + 1)
        time.sleep(0.2)  # the server's deadline is rounded up from the client's
        held[0].future.cancel()
        eventually(lambda: server.metrics()("grpc_server_handled_total", grpc_code="DeadlineExceeded") == 1)
        metrics = server.metrics()
        assert metrics("slatewise_expired_total") == 1
        assert metrics("slatewise_slates_total") == 0
        assert metrics("grpc_server_handling_seconds_bucket", le="0.1") == 0
        assert metrics("grpc_server_handling_seconds_count") == 2
        for call in held:
            call.finish()


def test_queued_calls_leave_their_large_messages_with_the_client():
    with running_server(None, "--workers", 1, *PATIENT) as server, channel(server) as opened:
        stub, large = RerankServiceStub(opened), request(k=1, experiment_key="x" * 2**22)
        for _ in range(20):  # traffic from which gRPC might learn to open its windows
            stub.Rerank(large)
        held = hold(server, opened, 1 + MAX_SPARE_THREADS)
        before = server.metrics()("process_resident_memory_bytes")
        queued = [stub.Rerank.future(large) for _ in range(50)]
        eventually(lambda: server.metrics()("slatewise_in_flight") == len(held) + len(queued))
        time.sleep(0.5)  # for the messages to flow in, if they can
        assert server.metrics()("process_resident_memory_bytes") - before < len(queued) * 2**22 / 3
        for call in held:
            call.finish()
        assert all(future.result(TIMEOUT).ids == ["a"] for future in queued)


def test_silent_clients_keep_no_one_else_waiting():
    with running_server(None, "--workers", 1, *PATIENT) as server, channel(server) as opened:
        held = hold(server, opened, 20) + [
            HeldCall(opened, "/grpc.health.v1.Health/Check") for _ in range(20)
        ]
        assert RerankServiceStub(opened).Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
        assert HealthStub(opened).Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT).status == 1
        assert not any(call.future.done() for call in held)
        for call in held:
            call.finish()


def test_silent_clients_are_cut_off():
    with running_server(None, "--workers", 1, "--receive-timeout", 0.5) as server, channel(server) as opened:
        held = [HeldCall(opened) for _ in range(2 * MAX_SPARE_THREADS)]
        held.append(HeldCall(opened, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"))
        assert {call.future.exception(TIMEOUT).code() for call in held} == {StatusCode.CANCELLED}
        eventually(lambda: server.metrics()("slatewise_in_flight") == 0)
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
