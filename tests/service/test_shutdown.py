"""SIGTERM: not ready, wait, drain, exit 0."""

import signal

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import numbered
from tests.service.calls import TIMEOUT, HeldCall, channel, connected, heavy, request, under_load
from tests.support.server import eventually, running_server

SERVING, NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING
PATIENT = ("--receive-timeout", 600, "--shutdown-grace", 600)


def test_it_goes_not_ready_then_drains_every_accepted_call():
    with running_server(None, *PATIENT, "--shutdown-delay", 600) as server, channel(server) as opened:
        stub = RerankServiceStub(opened)
        watch = HealthStub(opened).Watch(health_pb2.HealthCheckRequest(service="slatewise.v1.RerankService"))
        assert next(watch).status == SERVING
        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == NOT_SERVING
        assert (server.get("/readyz")[0], server.get("/healthz")[0]) == (503, 200)
        assert stub.Rerank(request(k=1)).ids == ["a"]

        held = [HeldCall(opened) for _ in range(80)]
        queued = [stub.Rerank.future(heavy(2500)) for _ in range(20)]
        eventually(lambda: server.metrics()("grpc_server_started_total") == 101)
        server.process.send_signal(signal.SIGTERM)  # ends the delay
        with pytest.raises(grpc.RpcError) as ended:
            next(watch)
        assert ended.value.code() == StatusCode.UNAVAILABLE
        assert server.get("/healthz")[0] == 200

        futures = [call.finish(request(k=1)) for call in held]
        assert all(future.result(TIMEOUT).ids == ["a"] for future in futures)
        assert all(len(future.result(TIMEOUT).indices) == 2500 for future in queued)
        assert server.process.wait(TIMEOUT) == 0
        events = [entry["event"] for entry in server.logs() if entry["event"] != "slow_call"]
        assert events == ["starting", "ready", "draining", "stopped"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_under_load_every_call_that_was_started_is_answered(stop):
    with running_server(None, *PATIENT) as server, connected(server) as stub:
        with under_load(lambda: stub.Rerank(request(k=1), timeout=TIMEOUT).ids[0], threads=8) as outcomes:
            eventually(lambda: outcomes["a"] > 200)
            server.process.send_signal(stop)
            assert server.process.wait(TIMEOUT) == 0
        assert outcomes["a"] == server.logs("stopped")[0]["answered"]
        # gRPC's core cancels a call that crosses its GOAWAY on the wire, without handing it over.
        assert outcomes.keys() <= {"a", StatusCode.UNAVAILABLE, StatusCode.CANCELLED}


def test_a_burst_that_is_still_arriving_is_answered():
    with running_server(None, *PATIENT) as server, connected(server) as stub:
        futures = [stub.Rerank.future(request(k=1), timeout=TIMEOUT) for _ in range(200)]
        futures[0].result()
        server.process.send_signal(signal.SIGTERM)
        assert all(future.result().ids == ["a"] for future in futures)
        assert server.process.wait(TIMEOUT) == 0


def test_the_grace_bounds_the_drain():
    with running_server(None, *PATIENT, "--shutdown-grace", 0.2) as server, channel(server) as opened:
        silent = HeldCall(opened)
        eventually(lambda: server.metrics()("slatewise_in_flight") == 1)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(TIMEOUT) == 0
        assert silent.finish().exception(TIMEOUT).code() == StatusCode.UNAVAILABLE


def test_the_grace_bounds_the_wait_for_a_silent_redis(tmp_path):
    with RedisServer(tmp_path) as redis:
        load(numbered(3), CatalogConfig(redis=redis.url))
        config = {
            "catalogs": {"videos": {"redis": f"{redis.url}?socket_timeout=600", "timeout": 60}},
            "policies": {"default": {"catalog": "videos"}},
        }
        with (
            running_server(config, "--shutdown-grace", 0.2) as server,
            connected(server) as stub,
            redis.frozen(),
        ):
            waiting = stub.Rerank.future(request({"ids": ["1"], "scores": [1]}))
            eventually(lambda: server.metrics()("grpc_server_started_total") == 1)
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(45) == 0
            assert waiting.exception(TIMEOUT).code() == StatusCode.UNAVAILABLE
