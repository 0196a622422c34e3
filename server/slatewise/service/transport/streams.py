"""StreamRerank. Each message is a call of its own, with its own deadline, turn, metrics and error.

A stream has a thread, and holds a turn only while it answers, so an idle one delays nobody.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import grpc
import numpy as np

from slatewise.jit.kernel import entry
from slatewise.jit.types import InBytes
from slatewise.service.calls import CallEnded, Method
from slatewise.service.options import ServerOptions
from slatewise.service.transport.admission import Call, Lanes
from slatewise.service.wire.fields import (
    DELIMITED,
    MALFORMED,
    VARINT,
    delimited,
    malformed,
    next_field,
    varint,
)
from slatewise.service.workers import DONE
from slatewise_client.model.errors import InvalidInput
from slatewise_client.v1 import rerank_pb2 as pb

T = TypeVar("T")

TOO_MANY = "overloaded: the server has too many open streams; call Rerank, or another replica"

LONGEST_LIFE_SECONDS = 30
"""gRPC does not tell a handler that its connection has aged, so a stream must end within the grace."""

_TICK_SECONDS = 0.05
_REQUEST, _TIMEOUT_MS = 1, 2  # The fields of StreamRerankRequest.

Send = Callable[[bytes | None], None]
"""Sends an answer, and waits until gRPC has taken it. None ends the stream with OK."""


class _Stream(NamedTuple):
    context: grpc.ServicerContext
    send: Send
    opened: float


class _Envelope(NamedTuple):
    """What a StreamRerankRequest holds."""

    requests: int
    """How many times it has the field `request`, or -1 if it is malformed."""
    start: int
    stop: int
    timeout_ms: int
    """-1 if unset."""


class Streams(ThreadPoolExecutor):
    """The open streams, and the executor through which grpcio starts them. See `Workers` about its type."""

    def __init__(self, method: Method, lanes: Lanes, options: ServerOptions) -> None:
        super().__init__(1)
        self._method, self._lanes = method, lanes
        self._room = threading.Semaphore(options.workers + options.max_queue)
        self._acceptor: threading.Thread | None = None
        self._life = min(options.max_connection_age or math.inf, LONGEST_LIFE_SECONDS)
        self._send_timeout = options.receive_timeout
        self._listening: dict[_Stream, bool] = {}  # Whoever removes a stream from here may send on it.
        self._sending_since: dict[_Stream, float] = {}
        threading.Thread(target=self._watch, name="streams", daemon=True).start()

    def handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """The handler of the method."""

        def handle(messages: Iterator[bytes], context: grpc.ServicerContext, send: Send) -> None:
            if threading.current_thread() is self._acceptor:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, TOO_MANY)
            try:
                self._serve(messages, _Stream(context, send, perf_counter()))
            finally:
                self._room.release()

        # grpcio reads these from the function. A non-blocking handler gets `send`, which any thread may call.
        vars(handle).update(experimental_thread_pool=self, experimental_non_blocking=True)
        return grpc.stream_stream_rpc_method_handler(handle)

    def submit(self, job: Callable[..., T], /, *args: Any, **_: Any) -> Future[T]:
        """Give a new stream a thread. With too many open, run it here and now, so that it is refused."""
        if self._room.acquire(blocking=False):
            threading.Thread(target=job, args=args, name="stream", daemon=True).start()
        else:
            self._acceptor = threading.current_thread()
            job(*args)
        return DONE

    def end_all(self) -> None:
        """From now on, end each stream as soon as it has answered all that it has read."""
        self._life = 0

    def _serve(self, messages: Iterator[bytes], stream: _Stream) -> None:
        stream_deadline = stream.opened + stream.context.time_remaining()
        while True:
            self._listening[stream] = True
            try:
                message = next(messages, None)
            except grpc.RpcError:
                message = None
            if not self._listening.pop(stream, False):
                return  # `_watch` has ended the stream. The client sends any unanswered message again.
            if message is None:
                break
            answer = self._answer(message, stream, stream_deadline - perf_counter())
            self._sending_since[stream] = now = perf_counter()
            stream.send(answer)
            del self._sending_since[stream], message, answer
            if now - stream.opened >= self._life:
                break
        stream.send(None)

    def _answer(self, message: bytes, stream: _Stream, timeout: float) -> bytes:
        self._method.count_start()
        envelope = _Envelope(*_read_envelope.call(np.frombuffer(message, np.uint8)))
        if envelope.timeout_ms >= 0:
            timeout = min(timeout, envelope.timeout_ms / 1000)
        call = Call(timeout, self._lanes)
        call.context = stream.context
        self._lanes.in_flight.add(call)
        try:
            if envelope.requests != 1:
                raise self._method.failure(call, _envelope_error(envelope))
            response = self._method.run(call, message[envelope.start : envelope.stop])
            return delimited(pb.StreamRerankResponse.RESPONSE_FIELD_NUMBER, response)
        except CallEnded as ended:
            return pb.StreamRerankResponse(error=ended.as_message()).SerializeToString()
        finally:
            self._lanes.leave(call)

    def _watch(self) -> None:
        """End the idle streams that are old enough, and cancel those whose client has stopped reading."""
        while True:
            time.sleep(_TICK_SECONDS)
            now = perf_counter()
            for stream in self._listening.copy():
                if now - stream.opened >= self._life and self._listening.pop(stream, False):
                    stream.send(None)
            for stream, since in self._sending_since.copy().items():
                if now - since > self._send_timeout:
                    stream.context.cancel()


def _envelope_error(envelope: _Envelope) -> InvalidInput:
    if envelope.requests < 0:
        return malformed("StreamRerankRequest")
    return InvalidInput(f"request: a StreamRerankRequest must hold exactly one, not {envelope.requests}")


@entry
def _read_envelope(wire: InBytes) -> tuple[int, int, int, int]:
    """The fields of `_Envelope`, read without parsing the request."""
    requests, first, last, timeout_ms, at = 0, 0, 0, -1, 0
    while at < len(wire):
        number, wire_type, start, at = next_field(wire, at, len(wire))
        if wire_type == MALFORMED:
            return -1, 0, 0, -1
        if number == _REQUEST and wire_type == DELIMITED:
            requests, first, last = requests + 1, start, at
        elif number == _TIMEOUT_MS and wire_type == VARINT:
            timeout_ms = varint(wire, start, at)[0] & 0xFFFFFFFF
    return requests, first, last, timeout_ms
