"""gRPC's core, driven through one completion queue. No other module knows `cygrpc`.

`cygrpc` is the private layer that `grpc.server` is written on. HTTP/2, TLS, compression, keepalive and
connection ages all lie below it. pyproject.toml caps grpcio's version, and tests/service/test_core.py checks
each thing that this module assumes.

No operation blocks. Each takes a callback, which `Core.poll` calls when the operation is done.
"""

import enum
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined,unused-ignore]

Metadata = Sequence[tuple[str, str | bytes]]

_POSTED_CALLS = 32
"""New calls that gRPC can hand over between two polls. Any more wait inside it."""
_NO_FLAGS = 0
_OK = grpc.StatusCode.OK.value[0]


class NoMessage(enum.Enum):
    """Why a receive gave no message."""

    ENDED = enum.auto()
    """The caller has sent its last message, or the call is over."""
    REFUSED = enum.auto()
    """gRPC has ended the call itself, because the message was too large or could not be decompressed."""
    SEVERAL = enum.auto()
    """The method takes one message, and there was a second."""


OnMessage = Callable[[bytes | NoMessage], object]
OnSent = Callable[[bool], object]
"""Is told whether gRPC wrote the message to the connection. It does not if the call is over."""


class Rpc:
    """One gRPC call, with at most one receive and one send under way. It is freed with its last reference."""

    __slots__ = ("_call", "_has_sent", "_is_watched", "_sending", "cancelled", "metadata", "timeout")

    def __init__(self, event: Any, sending: dict["Rpc", float]) -> None:
        self._call, self._sending = event.call, sending
        self._has_sent = self._is_watched = False
        self.metadata: Metadata = event.invocation_metadata
        self.timeout: float = event.call_details.deadline - time.time()
        """The seconds that the call had left on arrival. Without a deadline, it is huge."""
        self.cancelled = False
        """Whether the call is known to have been cut short. See `watch`."""

    def receive(self, then: OnMessage) -> None:
        """Ask for the next message. Until then, the caller can send only as much as flow control allows."""
        self._call.start_server_batch((cygrpc.ReceiveMessageOperation(_NO_FLAGS),), (_received, then))

    def receive_only(self, then: OnMessage) -> None:
        """Ask for the one message of a method that takes no stream, and see that no other follows."""
        self._call.start_server_batch((cygrpc.ReceiveMessageOperation(_NO_FLAGS),), (self._on_first, then))

    def send(self, message: bytes, then: OnSent) -> None:
        """Send one message of a stream."""
        self._send([cygrpc.SendMessageOperation(message, _NO_FLAGS)], self._on_sent, then)

    def answer(self, message: bytes, then: OnSent | None = None) -> None:
        """Send the only message, and end the call with OK."""
        status = cygrpc.SendStatusFromServerOperation(None, _OK, b"", _NO_FLAGS)
        self._send_last([cygrpc.SendMessageOperation(message, _NO_FLAGS), status], then)

    def finish(self, code: grpc.StatusCode, details: str = "", trailers: Metadata | None = None) -> None:
        """End the call with a status. This does nothing to a call that is already over."""
        self._send_last(
            [cygrpc.SendStatusFromServerOperation(trailers, code.value[0], details, _NO_FLAGS)], None
        )

    def cancel(self) -> None:
        """End the call with CANCELLED. Whatever is under way then completes."""
        self.cancelled = True
        self._call.cancel()

    def watch(self, on_end: Callable[[], object] | None = None) -> None:
        """Have `cancelled` set if the caller hangs up. This costs an event, so short calls do without."""
        if not self._is_watched:
            self._is_watched = True
            operation = cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS)
            self._call.start_server_batch((operation,), (self._on_closed, on_end))

    def call_on_loop(self, function: Callable[[], object]) -> None:
        """Wake `Core.poll`, and have it call a function. This alone may be used from any thread."""
        self._call.start_server_batch((), (_call, function))

    def _send_last(self, operations: list[Any], then: OnSent | None) -> None:
        if self._is_watched:
            self._send(operations, self._on_sent, then)
        else:  # gRPC would cancel a call that is freed before its close was asked for, which takes longer.
            operations.append(cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS))
            self._send(operations, self._on_sent_and_closed, then)

    def _send(self, operations: list[Any], handle: Callable[..., None], then: OnSent | None) -> None:
        if not self._has_sent:
            self._has_sent = True
            operations.insert(0, cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS))
        self._sending[self] = time.perf_counter()
        self._call.start_server_batch(operations, (handle, then))

    def _on_first(self, event: Any, then: OnMessage) -> None:
        if (message := event.batch_operations[0].message()) is None:
            _received(event, then)
        else:
            operation = cygrpc.ReceiveMessageOperation(_NO_FLAGS)
            self._call.start_server_batch((operation,), (_received_second, (message, then)))

    def _on_sent(self, event: Any, then: OnSent | None) -> None:
        self._sending.pop(self, None)
        if then is not None:
            then(event.success)

    def _on_sent_and_closed(self, event: Any, then: OnSent | None) -> None:
        self._sending.pop(self, None)
        if then is not None:
            then(not event.batch_operations[-1].cancelled())  # Such a batch always reports success.

    def _on_closed(self, event: Any, then: Callable[[], object] | None) -> None:
        self.cancelled = event.batch_operations[0].cancelled()
        if then is not None:
            then()


def _received(event: Any, then: OnMessage) -> None:
    message = event.batch_operations[0].message()
    if message is None:
        message = NoMessage.ENDED if event.success else NoMessage.REFUSED
    then(message)


def _received_second(event: Any, earlier: tuple[bytes, OnMessage]) -> None:
    first, then = earlier
    is_only = event.success and event.batch_operations[0].message() is None
    then(first if is_only else NoMessage.SEVERAL)


def _call(event: Any, function: Callable[[], object]) -> None:
    function()


Handler = Callable[[Rpc], object]
"""Takes each new call of one method."""


class Core:
    """A gRPC server without threads of its own in Python. One thread uses it, and all its calls."""

    def __init__(self, settings: Mapping[str, int]) -> None:
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server([(name.encode(), value) for name, value in settings.items()], False)
        self._server.register_completion_queue(self._queue)
        self._handlers: dict[bytes, Handler] = {}
        self._is_accepting = False
        self.sending: dict[Rpc, float] = {}
        """The calls with a send under way, and when it began by `perf_counter`. The oldest is first."""
        self.has_stopped = False

    def listen(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        """Bind an address. Returns the port, or 0 if gRPC refuses the address or the credentials."""
        secret = None if credentials is None else credentials._credentials  # type: ignore[attr-defined]
        return int(self._server.add_http2_port(address.encode(), secret))

    def start(self, handlers: Mapping[str, Handler]) -> None:
        """Take calls. `handlers` are by path, such as /grpc.health.v1.Health/Check."""
        self._handlers = {path.encode(): handler for path, handler in handlers.items()}
        self._server.start()
        self._is_accepting = True
        for _ in range(_POSTED_CALLS):
            self._accept()

    def poll(self, patience: float, longest: float) -> None:
        """Wait up to `patience` seconds for an event. Then handle all that are ready, for up to `longest`."""
        poll = self._queue.poll
        event = poll(time.time() + patience)
        stop = time.perf_counter() + longest
        while (tag := event.tag) is not None:
            handle, callback = tag
            handle(event, callback)
            if time.perf_counter() > stop:
                return
            event = poll(0)

    def stop(self) -> None:
        """Take no more calls. `has_stopped` is set once every call is freed and every connection closed."""
        self._is_accepting = False
        self._server.shutdown(self._queue, (self._on_stopped, None))

    def cancel_all(self) -> None:
        """After `stop`, end the remaining calls with UNAVAILABLE."""
        self._server.cancel_all_calls()

    def _accept(self) -> None:
        self._server.request_call(self._queue, self._queue, (self._on_call, None))

    def _on_call(self, event: Any, _: None) -> None:
        if self._is_accepting:
            self._accept()
        if event.success:
            self._handlers.get(event.call_details.method, _refuse_unknown)(Rpc(event, self.sending))

    def _on_stopped(self, event: Any, _: None) -> None:
        self.has_stopped = True


def _refuse_unknown(rpc: Rpc) -> None:
    rpc.finish(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
