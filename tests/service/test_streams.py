"""StreamRerank through the bare stubs."""

import queue
import signal

import grpc
import pytest
from grpc import StatusCode

from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import STREAM, TIMEOUT, connected, heavy, refusal, request
from tests.service.stuck import stuck_server
from tests.support.server import eventually, running_server


class OpenStream:
    def __init__(self, stub):
        self._messages = queue.SimpleQueue()
        self.answers = stub.StreamRerank(iter(self._messages.get, None), timeout=TIMEOUT)
        self.answers.add_done_callback(lambda _: self._messages.put(None))

    def send(self, message, **fields):
        self._messages.put(pb.StreamRerankRequest(request=message, **fields))

    def ask(self, message, **fields):
        self.send(message, **fields)
        return next(self.answers)

    def ends_with_ok(self):
        return list(self.answers) == [] and self.answers.code() == StatusCode.OK


def code_of(answer):
    return next(code for code in StatusCode if code.value[0] == answer.error.code)


def test_each_message_gets_the_unary_answer_in_order_and_is_counted(server, stub):
    requests = [
        request(k=1),
        request(policy_name="none"),
        request(k=2),
        request({"scores": ["NaN"]}),
        request(),
    ]
    before = server.metrics()
    answers = list(stub.StreamRerank(pb.StreamRerankRequest(request=each) for each in requests))
    after = server.metrics()
    assert [answer.response for answer in answers[::2]] == [stub.Rerank(each) for each in requests[::2]]
    errors = [(code_of(answer), answer.error.message) for answer in answers[1::2]]
    assert errors == [refusal(stub.Rerank, each) for each in requests[1::2]]

    def counted(name, **labels):
        labels |= {"grpc_method": "StreamRerank", "grpc_type": "bidi_stream"}
        return after(name, **labels) - before(name, **labels)

    assert counted("grpc_server_started_total") == counted("grpc_server_handling_seconds_count") == 5
    codes = ("OK", "NotFound", "InvalidArgument")
    assert [counted("grpc_server_handled_total", grpc_code=code) for code in codes] == [3, 1, 1]


def test_bad_bytes_spoil_no_other_message(raw):
    good = pb.StreamRerankRequest(request=request(k=1)).SerializeToString()
    call = raw.stream_stream(STREAM, response_deserializer=pb.StreamRerankResponse.FromString)
    *bad, last = call(iter([b"\xff", b"", good[:-1], good + good, b"\x0a\x01\xff", good]), timeout=TIMEOUT)
    assert [code_of(answer) for answer in bad] == [StatusCode.INVALID_ARGUMENT] * 5
    assert "exactly one, not 0" in bad[1].error.message
    assert last.response.ids == ["a"]


def test_a_message_has_its_own_deadline_which_stops_its_work(server, stub):
    stream, slates = OpenStream(stub), server.metrics()("slatewise_slates_total")
    assert code_of(stream.ask(heavy(), timeout_ms=50)) == StatusCode.DEADLINE_EXCEEDED
    assert code_of(stream.ask(request(), timeout_ms=0)) == StatusCode.DEADLINE_EXCEEDED
    assert server.metrics()("slatewise_slates_total") == slates
    assert stream.ask(request(k=1)).response.ids == ["a"]
    stream.answers.cancel()


def test_a_message_waits_and_is_shed_like_a_call(tmp_path):
    with stuck_server(tmp_path) as (server, opened, release):
        stream = OpenStream(RerankServiceStub(opened))
        assert code_of(stream.ask(request(), timeout_ms=1000)) == StatusCode.RESOURCE_EXHAUSTED
        assert server.metrics()("slatewise_shed_total") == 1
        stream.send(request(k=1))
        eventually(lambda: server.metrics()("slatewise_in_flight") == 2)
        release()
        assert next(stream.answers).response.ids == ["a"]


def test_idle_streams_starve_nobody_and_their_number_is_bounded():
    with running_server(None, "--workers", 1, "--max-queue", 99) as server, connected(server) as stub:
        idle = [OpenStream(stub) for _ in range(100)]
        assert all(stream.ask(request(k=1)).response.ids == ["a"] for stream in idle)
        eventually(lambda: server.metrics()("slatewise_in_flight") == 0)
        assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
        assert OpenStream(stub).answers.code() == StatusCode.RESOURCE_EXHAUSTED
        idle[0].answers.cancel()
        eventually(lambda: stub.StreamRerank(iter([])).code() == StatusCode.OK)


def test_a_stream_ends_with_ok_at_the_age_of_a_connection():
    with running_server(None, "--max-connection-age", 1) as server, connected(server) as stub:
        stream = OpenStream(stub)
        assert stream.ask(request(k=1)).response.ids == ["a"]
        assert stream.ends_with_ok()


def test_a_drain_answers_what_was_read_and_then_ends_every_stream(tmp_path):
    with stuck_server(tmp_path, "--shutdown-grace", 600) as (server, opened, release):
        idle, busy = OpenStream(RerankServiceStub(opened)), OpenStream(RerankServiceStub(opened))
        busy.send(request(k=1))
        eventually(lambda: server.metrics()("slatewise_in_flight") == 2)
        server.process.send_signal(signal.SIGTERM)
        assert idle.ends_with_ok()
        release()
        assert next(busy.answers).response.ids == ["a"]
        assert busy.ends_with_ok()
        assert server.process.wait(TIMEOUT) == 0


def test_a_client_that_stops_reading_is_cut_off():
    options = [("grpc.http2.bdp_probe", 0)]  # Or this client's gRPC would read on its behalf.
    with (
        running_server(None, "--receive-timeout", 0.3, "--workers", 1, "--max-queue", 0) as server,
        grpc.insecure_channel(server.address, options) as opened,
    ):
        stub = RerankServiceStub(opened)
        stream = OpenStream(stub)
        large = heavy(1000)
        large.candidates.ids.extend(f"{item:0200}" for item in range(1000))
        stream.send(request(k=1))  # This answer is small enough to be sent though nobody reads.
        for _ in range(50):
            stream.send(large)
        eventually(lambda: server.metrics()("slatewise_slates_total") > 0)
        eventually(lambda: stub.StreamRerank(iter([])).code() == StatusCode.OK, 20)  # Its room is free again.
        with pytest.raises(grpc.RpcError):
            list(stream.answers)
        assert server.metrics()("slatewise_slates_total") == 1
