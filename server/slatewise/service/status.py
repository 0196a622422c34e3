"""The one place where an exception becomes a gRPC status."""

import time

from grpc import ServicerContext, StatusCode

from slatewise.engine.errors import NotFound, SlatewiseError, Unavailable
from slatewise.service.logs import log_bug

MAX_MESSAGE_BYTES = 1000
"""Clients drop a status above 8 KiB, and percent-encoding triples each byte outside ASCII."""

OVERLOADED = "overloaded: the server's queue is full; retry later or on another replica"
NO_MESSAGE = "the call ended without a request message"

_last_bug = -1.0


class CallerGone(Exception):
    """Nobody waits for the answer any more. Its arguments are the call's status code and details."""


def require_caller(context: ServicerContext) -> None:
    """Raise `CallerGone` if the call is past its deadline or was cancelled."""
    if context.time_remaining() <= 0:
        raise CallerGone(StatusCode.DEADLINE_EXCEEDED, "the deadline passed before the call was answered")
    if not context.is_active():
        raise CallerGone(StatusCode.CANCELLED, "the call was cancelled")


def status_of(error: Exception) -> tuple[StatusCode, str]:
    """A refusal keeps its message. Anything else is a bug, logged at most once a second and kept private."""
    global _last_bug
    if not isinstance(error, SlatewiseError):
        if time.monotonic() - _last_bug >= 1:
            _last_bug = time.monotonic()
            log_bug("internal_error", error)
        return StatusCode.INTERNAL, "internal error; the server's log has the details"
    message = str(error).encode(errors="backslashreplace")
    if len(message) > MAX_MESSAGE_BYTES:
        message = message[: MAX_MESSAGE_BYTES - 3] + b"..."
    return _code_of(error), message.decode(errors="ignore")


def _code_of(error: SlatewiseError) -> StatusCode:
    if isinstance(error, NotFound):
        return StatusCode.NOT_FOUND
    return StatusCode.UNAVAILABLE if isinstance(error, Unavailable) else StatusCode.INVALID_ARGUMENT
