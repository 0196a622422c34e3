"""A call, and the method that answers and counts it."""

import enum
from collections.abc import Callable
from time import perf_counter

from grpc import StatusCode

from slatewise.service.telemetry.metrics import Metrics, RpcMetrics
from slatewise.service.telemetry.tracing import CallTimes, Tracing
from slatewise.service.transport.core import OnSent, Rpc
from slatewise.service.transport.status import CANCELLED, EXPIRED, OVERSIZED, QUEUE_FULL, TOO_LATE, CallEnded


class Lane(enum.IntEnum):
    """Where a call runs. Every call starts on the loop."""

    LOOP = 0
    WORKER = 1
    HEAVY = 2


class NeedsLane(BaseException):
    """Raised by an answer that is about to take too long for its lane. It starts afresh in this one.

    It is no `Exception`, so that code which handles errors lets it pass.
    """

    def __init__(self, lane: Lane) -> None:
        self.lane = lane


Reply = tuple[bytes, Callable[[], None]]
"""A response, and what to do once it has been sent."""


class Call(CallTimes):
    """A unary call. A message of a stream is a call too, which differs in how its answer is sent."""

    __slots__ = (
        "_has_started",
        "deadline",
        "is_answered",
        "lane",
        "message",
        "method",
        "queued_at",
        "rpc",
        "stop",
    )

    def __init__(self, method: "Method", rpc: Rpc, timeout: float) -> None:
        CallTimes.__init__(self)
        self.method, self.rpc = method, rpc
        self.deadline = self.arrived + timeout
        self.queued_at = self.arrived
        self._has_started = self.is_answered = False
        self.lane = Lane.LOOP
        self.message: bytes | None = None
        """None until it has been read."""
        self.stop = bytearray(1)
        """The loop sets this byte to end a selection that nobody waits for."""

    def start(self) -> None:
        """Count it as started, the first time that it leaves the queue."""
        if not self._has_started:
            self._has_started = True
            self.method.count_start()

    def abandoned(self) -> CallEnded | None:
        """The call's status, if nobody waits for its answer any more."""
        if perf_counter() >= self.deadline:
            return EXPIRED
        return CANCELLED if self.rpc.cancelled else None

    def stop_if_abandoned(self) -> None:
        """End its selection, if nobody waits for it any more."""
        self.stop[0] = self.abandoned() is not None

    def send(self, response: bytes, then: OnSent) -> None:
        """Send its answer."""
        self.rpc.answer(response, then)

    def send_error(self, ended: CallEnded) -> None:
        """Send a status in place of its answer."""
        ended.send(self.rpc)


Answer = Callable[[bytes, Call], Reply]
"""May be called again for the same call, after `NeedsLane`. So its effects wait until it has been sent."""

Outcome = Reply | CallEnded | Lane
"""What came of running a call: its answer, its error, or the lane that it needs."""


class Method:
    """One method of the service: how its calls are answered, and where they are counted."""

    def __init__(
        self, name: str, answer: Answer, rpc: RpcMetrics, metrics: Metrics, tracing: Tracing
    ) -> None:
        self._name, self._answer = name, answer
        self._rpc, self._metrics, self._tracing = rpc, metrics, tracing
        self.count_start, self._count_success = rpc.started.add, rpc.handled[StatusCode.OK].add

    def run(self, call: Call) -> Outcome:
        """Answer a call whose message is in, on any thread. This never raises."""
        if ended := call.abandoned():
            return ended
        if call.receive_seconds is None:
            call.receive_seconds = perf_counter() - call.arrived - call.queued_seconds
        try:
            return self._answer(call.message or b"", call)
        except NeedsLane as needed:
            return needed.lane
        except BaseException as error:  # Not even a plug-in that calls `sys.exit` may stop the loop.
            return CallEnded.by(error)

    def count_success(self, call: Call, seconds: float) -> None:
        """Count a call whose answer was ready after so many seconds, and has been sent."""
        self._count_success(seconds)
        if seconds >= self._tracing.threshold:
            self._report(call, seconds, StatusCode.OK)

    def count_failure(self, call: Call, ended: CallEnded) -> None:
        """Count a call that ends with this status."""
        seconds, is_shed = perf_counter() - call.arrived, ended is QUEUE_FULL or ended is TOO_LATE
        if is_shed:
            self._metrics.shed.add()
        elif ended is OVERSIZED:
            self._metrics.oversized.add()
        elif ended.code is StatusCode.DEADLINE_EXCEEDED:
            self._metrics.expired.add()
        self._rpc.handled[ended.code].add(None if is_shed else seconds)  # Quick refusals would flatter it.
        self._report(call, seconds, ended.code)

    def _report(self, call: Call, seconds: float, code: StatusCode) -> None:
        self._tracing.report(self._name, call.message or b"", call.rpc.metadata, call, seconds, code)
