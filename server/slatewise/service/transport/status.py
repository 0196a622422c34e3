"""The one place where an error becomes a gRPC status."""

from time import monotonic

from grpc import StatusCode

from slatewise.service.telemetry.logs import log_bug
from slatewise.service.transport.core import NoMessage, Rpc
from slatewise_client.model.errors import NotFound, SlatewiseError, Unavailable
from slatewise_client.response import DETAIL_KEY
from slatewise_client.v1 import rerank_pb2 as pb

MAX_STATUS_BYTES = 1000
"""Clients drop a status above 8 KiB, and percent-encoding triples each byte outside ASCII."""

_last_bug = -1.0


class CallEnded(Exception):
    """Ends a whole call with a status, where a `SlatewiseError` would spoil only one request of a batch."""

    def __init__(self, code: StatusCode, details: str, detail: pb.ErrorDetail | None = None) -> None:
        self.code, self.details, self.detail = code, details, detail

    @classmethod
    def by(cls, error: BaseException) -> "CallEnded":
        """The status of any error. It is a new exception, since the old one's traceback holds the request."""
        if isinstance(error, CallEnded):
            return cls(error.code, error.details, error.detail)
        return cls(*status_of(error), error.detail if isinstance(error, CatalogOutOfReach) else None)

    def as_message(self) -> pb.Error:
        """The status of one request of a batch or a stream."""
        return pb.Error(code=self.code.value[0], message=self.details, detail=self.detail)

    def send(self, rpc: Rpc) -> None:
        """End a gRPC call with this status."""
        trailers = None if self.detail is None else [(DETAIL_KEY, self.detail.SerializeToString())]
        rpc.finish(self.code, self.details, trailers)


class CatalogOutOfReach(Unavailable):
    """Tells a client which hard rules are in force, so that it does not fall back under older ones."""

    def __init__(self, message: str, hard_rules_digest: bytes) -> None:
        super().__init__(message)
        self.detail = pb.ErrorDetail(hard_rules_digest=hard_rules_digest)


# These statuses are shared by all calls. Never raise one, or it would keep that call's traceback.
EXPIRED = CallEnded(StatusCode.DEADLINE_EXCEEDED, "the deadline passed before the call was answered")
CANCELLED = CallEnded(StatusCode.CANCELLED, "the call was cancelled")
QUEUE_FULL = CallEnded(
    StatusCode.RESOURCE_EXHAUSTED, "overloaded: the server's queue is full; retry later or on another replica"
)
TOO_LATE = CallEnded(
    StatusCode.RESOURCE_EXHAUSTED,
    "overloaded: the call would wait too long for its deadline; retry later or on another replica",
)
OVERSIZED = CallEnded(StatusCode.RESOURCE_EXHAUSTED, "")  # gRPC has already told the caller why.
WITHOUT_MESSAGE = {
    NoMessage.ENDED: CallEnded(StatusCode.CANCELLED, "the call ended without a request message"),
    NoMessage.REFUSED: OVERSIZED,
    # This is the code that gRPC's table of statuses gives to a second message.
    NoMessage.SEVERAL: CallEnded(
        StatusCode.UNIMPLEMENTED, "the method takes one request message, not several"
    ),
}


def status_of(error: BaseException) -> tuple[StatusCode, str]:
    """A refusal keeps its message. Anything else is a bug, which is logged and kept private."""
    if not isinstance(error, SlatewiseError):
        report_bug(error)
        return StatusCode.INTERNAL, "internal error; the server's log has the details"
    message = str(error).encode(errors="backslashreplace")
    if len(message) > MAX_STATUS_BYTES:
        message = message[: MAX_STATUS_BYTES - 3] + b"..."
    return _code_of(error), message.decode(errors="ignore")


def report_bug(error: BaseException) -> None:
    """Log an unexpected exception, unless another was logged in the last second."""
    global _last_bug
    if monotonic() - _last_bug >= 1:
        _last_bug = monotonic()
        log_bug("internal_error", error)


def _code_of(error: SlatewiseError) -> StatusCode:
    if isinstance(error, NotFound):
        return StatusCode.NOT_FOUND
    return StatusCode.UNAVAILABLE if isinstance(error, Unavailable) else StatusCode.INVALID_ARGUMENT
