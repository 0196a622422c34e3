"""Callers that break the protocol or hang up. Each gets the right status, and leaves nothing behind."""

import gzip

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub

from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import (
    BATCH,
    RERANK,
    STREAM,
    TIMEOUT,
    channel,
    counting,
    heavy,
    in_flight,
    refusal,
    request,
)
from tests.service.http2 import bare_connection, framed
from tests.service.stuck import stuck_server
from tests.support.server import eventually, running_server

WIRE = request(k=1).SerializeToString()
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
DESCRIBE = "/slatewise.v1.RerankService/Describe"


@pytest.mark.parametrize("path", ["/slatewise.v1.RerankService/rerank", "/other.Service/Rerank", "/"])
def test_an_unknown_method_is_unimplemented_and_makes_no_series(server, raw, path):
    with counting(server) as counted:
        assert refusal(raw.unary_unary(path), WIRE)[0] == StatusCode.UNIMPLEMENTED
    assert counted("grpc_server_started_total") == 0


@pytest.mark.parametrize("path", [RERANK, BATCH, DESCRIBE, HEALTH_CHECK])
@pytest.mark.parametrize(
    ("count", "code", "label"),
    [(0, StatusCode.CANCELLED, "Canceled"), (2, StatusCode.UNIMPLEMENTED, "Unimplemented")],
)
def test_a_unary_call_needs_exactly_one_message(server, raw, path, count, code, label):
    with counting(server) as counted:
        found, details = refusal(raw.stream_unary(path), iter([WIRE] * count))
    assert found == code
    assert "request message" in details
    assert counted("grpc_server_handled_total", grpc_code=label) == (path != HEALTH_CHECK)
    assert counted("slatewise_slates_total") == 0


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_message_gets_the_same_slate(stub, compression):
    message = heavy(500, k=10)
    assert stub.Rerank(message, compression=compression).indices == stub.Rerank(message).indices


@pytest.mark.parametrize(
    "data",
    [framed(gzip.compress(WIRE)[:-12], True), framed(b"no gzip", True), framed(WIRE)[:-3]],
    ids=["cut gzip", "no gzip", "cut message"],
)
def test_a_message_that_cannot_be_unpacked_fails_and_is_counted_once(server, data):
    with counting(server) as counted, bare_connection(server) as connection:
        connection.begin(grpc_encoding="gzip")
        connection.send(data, is_last=True)
        assert connection.status() != 0
        eventually(lambda: counted("grpc_server_handled_total") == 1)
    assert counted("slatewise_slates_total") == counted("grpc_server_handled_total", grpc_code="OK") == 0


@pytest.mark.parametrize("how", ["cancel", "disconnect"])
@pytest.mark.parametrize("sent", [0, 3, 20, None], ids=["nothing", "part of a header", "part", "all"])
def test_a_caller_that_hangs_up_while_sending_is_counted_as_cancelled(server, sent, how):
    with counting(server) as counted, bare_connection(server) as connection:
        connection.begin()
        connection.send(framed(WIRE)[:sent])
        connection.settle()
        in_flight(server, 1)
        if how == "cancel":
            connection.cancel()
            in_flight(server, 0)
    assert counted("grpc_server_handled_total", grpc_code="Canceled") == 1
    assert counted("grpc_server_started_total") == counted("grpc_server_handled_total") == 1
    assert counted("slatewise_slates_total") == counted("slatewise_oversized_total") == 0


def test_callers_that_hang_up_in_the_queue_or_while_redis_is_asked_get_no_slate(tmp_path):
    with stuck_server(tmp_path) as (server, opened, release):
        futures = [RerankServiceStub(opened).Rerank.future(request(k=1)) for _ in range(20)]
        in_flight(server, 1 + len(futures))
        opened.close()
        with bare_connection(server) as connection:
            connection.settle()
        release()
        in_flight(server, 0)
        assert server.metrics()("grpc_server_handled_total", grpc_code="Canceled") == 21
        assert server.metrics()("slatewise_slates_total") == server.metrics()("slatewise_shed_total") == 0


@pytest.mark.parametrize("how", ["hangs up", "never reads"])
def test_an_answer_that_is_not_taken_is_not_counted_as_a_slate(how):
    large = heavy(
        10_000, policy={"relevance_weight": 1}
    )  # Its answer is more than flow control lets through.
    flags = ["--receive-timeout", 0.5 if how == "never reads" else 600]
    with running_server(None, *flags) as server, channel(server) as opened:
        large.candidates.ids.extend(f"{number:0200}" for number in range(10_000))
        unread = opened.unary_stream(BATCH)(pb.BatchRerankRequest(requests=[large] * 8).SerializeToString())
        eventually(lambda: server.metrics()("grpc_server_started_total") == 1)
        if how == "hangs up":
            unread.cancel()
        eventually(lambda: server.metrics()("grpc_server_handled_total", grpc_code="Canceled") == 1)
        assert server.metrics()("slatewise_slates_total") == server.metrics()("slatewise_in_flight") == 0


def test_thousands_of_odd_calls_leave_no_memory_behind(server):
    """Each holds a header of 6 kB, so keeping those of any one kind would take 12 MB."""
    options = {"metadata": [("padding", "x" * 6000)], "timeout": TIMEOUT}

    def resident_after(rounds):
        for _ in range(rounds):
            with channel(server) as opened:
                for _ in range(50):
                    opened.unary_unary("/no/Method").future(WIRE, **options).code()
                    for count in (0, 2):
                        opened.stream_unary(RERANK).future(iter([WIRE] * count), **options).code()
                    opened.unary_unary(RERANK).future(WIRE, **options).cancel()
                    opened.stream_stream(STREAM)(iter([b""]), **options).cancel()
                    watch = HealthStub(opened).Watch(health_pb2.HealthCheckRequest(), **options)
                    next(watch)
                    watch.cancel()
        in_flight(server, 0)
        return server.metrics()("process_resident_memory_bytes")

    before = resident_after(10)
    assert resident_after(40) - before < 8e6
