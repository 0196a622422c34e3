"""StreamRerank. Each message is a call of its own, with its own deadline, place in the queue and error.

A stream's next message is read only when the last has been answered, which keeps the answers in order.
"""

import math
from functools import partial
from time import perf_counter

from grpc import StatusCode

from slatewise.service.options import ServerOptions
from slatewise.service.transport.calls import Call, Method
from slatewise.service.transport.core import NoMessage, OnSent, Rpc
from slatewise.service.transport.dispatcher import Dispatcher
from slatewise.service.transport.status import CallEnded
from slatewise.service.wire.envelope import open_envelope, wrap_error, wrap_response
from slatewise_client.model.errors import InvalidInput

TOO_MANY = "overloaded: the server has too many open streams; call Rerank, or another replica"

LONGEST_LIFE_SECONDS = 30
"""gRPC does not tell a handler that its connection has aged, so a stream must end within the grace."""


class Streams:
    """The open streams."""

    def __init__(self, method: Method, dispatcher: Dispatcher, options: ServerOptions) -> None:
        self._method, self._dispatcher = method, dispatcher
        self._most = options.most_calls
        self._life = min(options.max_connection_age or math.inf, LONGEST_LIFE_SECONDS)
        self._opened_at: dict[Rpc, float] = {}  # The oldest is first.
        self._idle: set[Rpc] = set()

    def open(self, rpc: Rpc) -> None:
        """Take a new stream."""
        if len(self._opened_at) >= self._most:
            rpc.finish(StatusCode.RESOURCE_EXHAUSTED, TOO_MANY)
            return
        self._opened_at[rpc] = perf_counter()
        rpc.watch()
        self._listen(rpc)

    def tick(self, now: float) -> None:
        """End the idle streams that are old enough."""
        old = []
        for rpc, opened_at in self._opened_at.items():
            if now - opened_at < self._life:
                break
            old.append(rpc)
        for rpc in self._idle.intersection(old):
            self._end(rpc)

    def end_all(self) -> None:
        """From now on, end each stream as soon as it has answered all that it has read."""
        self._life = 0

    def answer(self, rpc: Rpc, message: bytes, then: OnSent | None = None) -> None:
        """Send the answer to a stream's latest message, and go on to the next."""
        rpc.send(message, partial(self._on_sent, rpc, then))

    def _listen(self, rpc: Rpc) -> None:
        self._idle.add(rpc)
        rpc.receive(partial(self._on_message, rpc))

    def _on_message(self, rpc: Rpc, message: bytes | NoMessage) -> None:
        if rpc not in self._idle:
            return  # `tick` has ended the stream. The client sends any unanswered message again.
        if isinstance(message, NoMessage):
            self._end(rpc)
            return
        self._idle.remove(rpc)
        call = _StreamedCall(self._method, rpc, self._opened_at[rpc] + rpc.timeout - perf_counter(), self)
        call.start()
        try:
            call.message, timeout = open_envelope(message)
        except InvalidInput as error:
            self._method.count_failure(call, ended := CallEnded.by(error))
            call.send_error(ended)
            return
        if timeout is not None:
            call.deadline = min(call.deadline, call.arrived + timeout)
        self._dispatcher.admit(call)

    def _on_sent(self, rpc: Rpc, then: OnSent | None, was_sent: bool) -> None:
        if was_sent and perf_counter() - self._opened_at[rpc] < self._life:
            self._listen(rpc)
        else:
            self._end(rpc)
        if then is not None:
            then(was_sent)

    def _end(self, rpc: Rpc) -> None:
        del self._opened_at[rpc]
        self._idle.discard(rpc)
        rpc.finish(StatusCode.OK)


class _StreamedCall(Call):
    __slots__ = ("_streams",)

    def __init__(self, method: Method, rpc: Rpc, timeout: float, streams: Streams) -> None:
        super().__init__(method, rpc, timeout)
        self._streams = streams

    def send(self, response: bytes, then: OnSent) -> None:
        self._streams.answer(self.rpc, wrap_response(response), then)

    def send_error(self, ended: CallEnded) -> None:
        self._streams.answer(self.rpc, wrap_error(ended.as_message()))
