"""What surrounds every call: admit it, wait for its message, time it, and turn its error into a status."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, perf_counter

import grpc
from grpc import StatusCode

from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.request import Catalog, Found
from slatewise.service.telemetry.logs import log_bug
from slatewise.service.telemetry.metrics import Metrics, RpcMetrics
from slatewise.service.telemetry.tracing import Tracing
from slatewise.service.transport.admission import Call
from slatewise.service.workers import Workers
from slatewise_client.model.errors import NotFound, SlatewiseError, Unavailable
from slatewise_client.response import DETAIL_KEY
from slatewise_client.v1 import rerank_pb2 as pb

MAX_STATUS_BYTES = 1000
"""Clients drop a status above 8 KiB, and percent-encoding triples each byte outside ASCII."""

HEAVY_WORK = 50_000_000
"""A call that is likely to need more work than this, about 50 ms, runs in the heavy lane."""

_LIKELY_SHARE = 0.2
"""Selection is lazy, and seldom needs more than this share of its worst case."""

NO_MESSAGE = "the call ended without a request message"
_AT_ONCE_SECONDS = 0.05

Reply = tuple[bytes, Callable[[], None]]
"""A response, and what to do if it is sent: a call may yet time out or be cancelled."""
Answer = Callable[[bytes, Call], Reply]

_last_bug = -1.0


class CallEnded(Exception):
    """Ends a whole call with a status, where a `SlatewiseError` would spoil only one request of a batch."""

    def __init__(self, code: StatusCode, details: str, detail: pb.ErrorDetail | None = None) -> None:
        self.code, self.details, self.detail = code, details, detail

    @classmethod
    def by(cls, error: Exception) -> "CallEnded":
        """The status of any error."""
        if isinstance(error, CallEnded):
            return error
        return cls(*status_of(error), error.detail if isinstance(error, CatalogOutOfReach) else None)

    def as_message(self) -> pb.Error:
        """The status of one request of a batch or a stream."""
        return pb.Error(code=self.code.value[0], message=self.details, detail=self.detail)


class CatalogOutOfReach(Unavailable):
    """Tells a client which hard rules are in force, so that it does not fall back under older ones."""

    def __init__(self, message: str, hard_rules_digest: bytes) -> None:
        super().__init__(message)
        self.detail = pb.ErrorDetail(hard_rules_digest=hard_rules_digest)


def require_caller(call: Call) -> None:
    """Raise `CallEnded` if the call is past its deadline, was refused a turn or was cancelled."""
    if perf_counter() >= call.deadline:
        raise CallEnded(StatusCode.DEADLINE_EXCEEDED, "the deadline passed before the call was answered")
    if call.refusal:
        raise CallEnded(StatusCode.RESOURCE_EXHAUSTED, call.refusal)
    if not call.context.is_active():
        raise CallEnded(StatusCode.CANCELLED, "the call was cancelled")


class CallBudget(Budget):
    """A budget that moves a heavy call out of the way of light ones, and stops one that is abandoned."""

    __slots__ = ("_message_bytes", "call")

    def __init__(self, limits: Limits, call: Call, message_bytes: int) -> None:
        super().__init__(limits)
        self.call, self._message_bytes = call, message_bytes

    def proceed(self, work: float = 0) -> None:
        """Return when the call may go on to do so much more work, or raise `CallEnded`."""
        if self.limits.max_work - self.work + work > HEAVY_WORK:
            held = self._message_bytes + self.memory
            self.call.lanes.move_to_heavy(self.call, held, self.limits.max_memory_bytes)
        require_caller(self.call)

    def seconds_left(self) -> float:
        """See `Budget.seconds_left`."""
        return self.call.due() - perf_counter()

    @contextmanager
    def long_work(self, work: float) -> Iterator[bytearray]:
        """See `Budget.long_work`."""
        self.proceed(_LIKELY_SHARE * work)
        stopped = self.call.lanes.stop_flags[self.call] = bytearray(1)
        try:
            yield stopped
        finally:
            del self.call.lanes.stop_flags[self.call]
            if stopped[0]:
                require_caller(self.call)  # This replaces the engine's error, which would blame a limit.


class TimedCatalog:
    """A catalog that adds the time of each lookup to the call whose budget pays for it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @property
    def dim(self) -> int | None:
        return self._catalog.dim

    @property
    def attributes(self) -> tuple[str, ...] | None:
        return self._catalog.attributes

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        assert isinstance(budget, CallBudget)
        began = perf_counter()
        try:
            return self._catalog.lookup(ids, embeddings, attributes, budget)
        finally:
            budget.call.lookup_seconds += perf_counter() - began


class Method:
    """One method of the service: how its calls are answered, and where they are counted."""

    def __init__(
        self, name: str, answer: Answer, workers: Workers, rpc: RpcMetrics, metrics: Metrics, tracing: Tracing
    ) -> None:
        self._name, self._tracing = name, tracing
        self._answer, self._workers, self._rpc, self._metrics = answer, workers, rpc, metrics
        self.count_start, self._count_success = rpc.started.add, rpc.handled[StatusCode.OK].add

    def unary_handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """The handler is declared to take a stream, which is the same on the wire.

        That way it runs before the message is read, and so it sees the calls that are shed, that expire
        in the queue or that never send one.
        """
        return grpc.stream_unary_rpc_method_handler(self._handle)

    def run(self, call: Call, message: bytes) -> bytes:
        """Answer and count a call whose message is in. It waits for a turn if it has none."""
        try:
            if call not in call.lanes.main:
                call.lanes.main.wait(call)
            require_caller(call)
            call.receive_seconds = perf_counter() - call.arrived - call.queued_seconds
            response, on_sending = self._answer(message, call)
            require_caller(call)  # An answer that comes too late is no success.
            on_sending()
        except Exception as error:
            raise self.failure(call, error, message) from None
        self._count_success(seconds := perf_counter() - call.arrived)
        if seconds >= self._tracing.threshold:
            self._tracing.report(call, self._name, message, StatusCode.OK)
        return response

    def failure(self, call: Call, error: Exception, message: bytes = b"") -> CallEnded:
        """Count a call that ends with this error, and give its status."""
        ended = CallEnded.by(error)
        seconds: float | None = perf_counter() - call.arrived
        if ended.code is StatusCode.DEADLINE_EXCEEDED:
            self._metrics.expired.add()
        elif call.refusal:
            self._metrics.shed.add()
            seconds = None  # Quick refusals would flatter the latency.
        self._rpc.handled[ended.code].add(seconds)
        self._tracing.report(call, self._name, message, ended.code)
        # A new exception, since the traceback of the old one holds the request.
        return CallEnded(ended.code, ended.details, ended.detail)

    def _handle(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        self.count_start()
        call = self._workers.current.call
        call.context = context
        try:
            return self.run(call, self._receive(messages, call))
        except CallEnded as ended:
            if ended.detail is not None:
                context.set_trailing_metadata(((DETAIL_KEY, ended.detail.SerializeToString()),))
            return context.abort(ended.code, ended.details)

    def _receive(self, messages: Iterator[bytes], call: Call) -> bytes:
        try:
            require_caller(call)
            asked = perf_counter()
            if (message := self._workers.receive(messages, call)) is not None:
                return message
            call.lanes.main.give_back(call)
            if _was_too_large(call, asked):
                self._metrics.oversized.add()
                raise CallEnded(StatusCode.RESOURCE_EXHAUSTED, "")  # gRPC has already told the caller why.
            require_caller(call)
            raise CallEnded(StatusCode.CANCELLED, NO_MESSAGE)
        except CallEnded as ended:
            raise self.failure(call, ended) from None


def _was_too_large(call: Call, asked: float) -> bool:
    """Whether gRPC refused the message that was asked for at that time, and did not come.

    gRPC does not tell the handler. It shows only in that the call ends as soon as its message is asked
    for, with time left. A caller that hangs up at that very moment looks the same.
    """
    if perf_counter() >= min(asked + _AT_ONCE_SECONDS, call.due(overloaded=True)):
        return False
    ended = threading.Event()
    return not call.context.add_callback(ended.set) or ended.wait(_AT_ONCE_SECONDS)


def status_of(error: Exception) -> tuple[StatusCode, str]:
    """A refusal keeps its message. Anything else is a bug, logged at most once a second and kept private."""
    global _last_bug
    if not isinstance(error, SlatewiseError):
        if monotonic() - _last_bug >= 1:
            _last_bug = monotonic()
            log_bug("internal_error", error)
        return StatusCode.INTERNAL, "internal error; the server's log has the details"
    message = str(error).encode(errors="backslashreplace")
    if len(message) > MAX_STATUS_BYTES:
        message = message[: MAX_STATUS_BYTES - 3] + b"..."
    return _code_of(error), message.decode(errors="ignore")


def _code_of(error: SlatewiseError) -> StatusCode:
    if isinstance(error, NotFound):
        return StatusCode.NOT_FOUND
    return StatusCode.UNAVAILABLE if isinstance(error, Unavailable) else StatusCode.INVALID_ARGUMENT
