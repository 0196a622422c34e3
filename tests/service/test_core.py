"""What `transport/core.py` assumes of grpcio's private layer. Run these before raising grpcio's cap.

Each test drives a bare `Core` on its own thread, against a stock client.
"""

import queue
import threading
import time
import weakref

import grpc
import pytest
from grpc import StatusCode

from slatewise.service.transport.core import Core, NoMessage

PATH = "/test.Service/Method"
LARGEST = 2**20
TIMEOUT = 60


class Bench:
    """A core with one method, and a channel to it."""

    def __init__(self):
        self.core, self._arrived = Core({"grpc.max_receive_message_length": LARGEST}), []
        self.address = f"127.0.0.1:{self.core.listen('127.0.0.1:0', None)}"
        self.core.start({PATH: self._arrived.append})
        self.channel = grpc.insecure_channel(self.address, [("grpc.use_local_subchannel_pool", 1)])

    def poll_until(self, condition):
        give_up = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < give_up
            self.core.poll(0.005, 1)

    def poll_for(self, seconds):
        end = time.monotonic() + seconds
        self.poll_until(lambda: time.monotonic() > end)

    def next_rpc(self):
        self.poll_until(lambda: self._arrived)
        return self._arrived.pop(0)

    def call(self, *messages, **options):
        """The client's future, and the server's end of the call."""
        return self.channel.stream_unary(PATH).future(iter(messages), **options), self.next_rpc()

    def result(self, operation, *args):
        """What an operation passes to its callback."""
        results = []
        operation(*args, results.append)
        self.poll_until(lambda: results)
        return results[0]

    def code(self, future):
        self.poll_until(future.done)
        return future.code()


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.channel.close()
    if not bench.core.has_stopped:
        bench.core.stop()
        bench.core.cancel_all()
    bench.poll_for(0.05)


def test_a_call_brings_its_metadata_and_deadline_before_its_message(bench):
    silence = queue.SimpleQueue()
    call = bench.channel.stream_unary(PATH)
    future = call.future(iter(silence.get, None), timeout=500, metadata=[("a", "b"), ("c-bin", b"\0")])
    rpc = bench.next_rpc()
    assert 400 < rpc.timeout < 510  # gRPC rounds a timeout up.
    assert {("a", "b"), ("c-bin", b"\0")} <= {(key, value) for key, value in rpc.metadata}
    assert not future.done()
    silence.put(None)


def test_no_deadline_is_a_huge_timeout(bench):
    _, rpc = bench.call(b"")
    assert rpc.timeout > 1e9


@pytest.mark.parametrize("compression", list(grpc.Compression))
@pytest.mark.parametrize("message", [b"", b"x" * LARGEST], ids=["empty", "largest"])
def test_a_message_arrives_whole_and_is_answered(bench, message, compression):
    future, rpc = bench.call(message, compression=compression)
    assert bench.result(rpc.receive_only) == message
    assert bench.result(rpc.answer, b"answer") is True
    assert future.result(TIMEOUT) == b"answer"
    assert not bench.core.sending


@pytest.mark.parametrize(
    ("messages", "reason"),
    [([], NoMessage.ENDED), ([b"a", b""], NoMessage.SEVERAL), ([b"x" * (LARGEST + 1)], NoMessage.REFUSED)],
    ids=["none", "two", "too large"],
)
def test_a_receive_tells_why_it_has_no_message(bench, messages, reason):
    _future, rpc = bench.call(*messages)
    assert bench.result(rpc.receive_only) is reason


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_grpc_itself_refuses_a_message_that_is_too_large(bench, compression):
    future, rpc = bench.call(b"x" * (LARGEST + 1), compression=compression)
    assert bench.result(rpc.receive_only) is NoMessage.REFUSED
    assert bench.code(future) == StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("by", ["caller", "server"])
def test_a_cancellation_completes_the_receive_that_is_under_way(bench, by):
    silence, results = queue.SimpleQueue(), []
    future = bench.channel.stream_unary(PATH).future(iter(silence.get, None))
    rpc = bench.next_rpc()
    rpc.receive_only(results.append)
    (future if by == "caller" else rpc).cancel()
    bench.poll_until(lambda: results)
    assert (results, bench.code(future)) == ([NoMessage.ENDED], StatusCode.CANCELLED)
    silence.put(None)


@pytest.mark.parametrize("is_watched", [False, True])
def test_an_answer_to_a_caller_that_has_left_is_reported_unsent(bench, is_watched):
    future, rpc = bench.call(b"request")
    bench.result(rpc.receive_only)
    future.cancel()
    if is_watched:
        rpc.watch()
        bench.poll_until(lambda: rpc.cancelled)
    else:
        bench.poll_for(0.5)
    assert bench.result(rpc.answer, b"answer") is False


def test_a_watched_call_that_ends_well_is_not_cancelled(bench):
    _future, rpc = bench.call(b"request")
    ends = []
    rpc.watch(lambda: ends.append(rpc.cancelled))
    bench.result(rpc.receive_only)
    assert bench.result(rpc.answer, b"answer") is True
    bench.poll_until(lambda: ends)
    assert ends == [False]


def test_a_status_reaches_the_caller_although_its_message_was_never_read(bench):
    future, rpc = bench.call(b"x" * LARGEST)
    rpc.finish(StatusCode.NOT_FOUND, "no “such” thing", [("detail-bin", b"\xff")])
    assert (bench.code(future), future.details()) == (StatusCode.NOT_FOUND, "no “such” thing")
    assert dict(future.trailing_metadata())["detail-bin"] == b"\xff"


def test_a_send_to_a_caller_that_does_not_read_stays_under_way_until_it_is_cancelled(bench):
    _stream = bench.channel.unary_stream(PATH)(b"")
    rpc, results = bench.next_rpc(), []
    rpc.send(b"x" * 2**26, results.append)
    bench.poll_for(0.5)
    assert (results, list(bench.core.sending)) == ([], [rpc])
    rpc.cancel()
    bench.poll_until(lambda: results)
    assert (results, bench.core.sending) == ([False], {})


def test_another_thread_can_wake_the_poll_even_through_a_call_that_is_over(bench):
    future, rpc = bench.call(b"")
    rpc.watch()
    future.cancel()
    bench.poll_until(lambda: rpc.cancelled)
    threads = []
    waker = threading.Timer(0.1, rpc.call_on_loop, [lambda: threads.append(threading.current_thread())])
    waker.start()
    bench.core.poll(TIMEOUT, 1)
    assert threads == [threading.current_thread()]


def test_more_calls_than_were_posted_wait_inside_grpc(bench):
    futures = [bench.channel.unary_unary(PATH).future(b"") for _ in range(500)]
    time.sleep(0.2)
    for _ in futures:
        bench.next_rpc().answer(b"")
    assert {bench.code(future) for future in futures} == {StatusCode.OK}


def test_a_callback_is_let_go_once_its_call_has_ended(bench):
    def then(_):
        pass

    future, rpc = bench.call(b"")
    rpc.answer(b"", then)
    held = weakref.ref(then)
    del then, rpc
    bench.poll_until(lambda: held() is None)
    assert bench.code(future) == StatusCode.OK


def test_a_stop_lets_an_accepted_call_finish_and_then_completes(bench):
    future, rpc = bench.call(b"request")
    bench.core.stop()
    bench.poll_for(0.2)
    assert not bench.core.has_stopped
    assert bench.result(rpc.receive_only) == b"request"
    rpc.answer(b"answer")
    del rpc
    bench.poll_until(lambda: bench.core.has_stopped)
    assert future.result(TIMEOUT) == b"answer"


def test_the_calls_that_outlast_a_stop_end_as_unavailable(bench):
    future, rpc = bench.call(b"request")
    bench.core.stop()
    bench.core.cancel_all()
    assert bench.code(future) == StatusCode.UNAVAILABLE
    del rpc
    bench.poll_until(lambda: bench.core.has_stopped)
