"""Why a call gave no slate. The message is the server's own, unless the request never reached it."""

from collections.abc import Iterable

from grpc import StatusCode


class SlatewiseError(Exception):
    """The base of every error. `code` is the gRPC status."""

    code = StatusCode.UNKNOWN

    @property
    def message(self) -> str:
        """The cause, in words."""
        return str(self)


class InvalidInput(SlatewiseError, ValueError):
    """The request is wrong, or past one of the server's limits. The message names the field."""

    code = StatusCode.INVALID_ARGUMENT


class MessageTooLarge(InvalidInput):
    """The request has more bytes than the server takes."""

    code = StatusCode.RESOURCE_EXHAUSTED


class NotFound(SlatewiseError, LookupError):
    """The request names a policy or a catalog that the server does not have."""

    code = StatusCode.NOT_FOUND


class TransientError(SlatewiseError):
    """The same request may succeed later. A client with `fallback` answers these by itself."""


class Unavailable(TransientError):
    """No replica could be reached, or none could reach a catalog that the request needs."""

    code = StatusCode.UNAVAILABLE


class Overloaded(TransientError):
    """The server's queue is full."""

    code = StatusCode.RESOURCE_EXHAUSTED


class DeadlineExceeded(TransientError, TimeoutError):
    """No answer came within the timeout."""

    code = StatusCode.DEADLINE_EXCEEDED


_KINDS: dict[StatusCode, type[SlatewiseError]] = {
    StatusCode.INVALID_ARGUMENT: InvalidInput,
    StatusCode.NOT_FOUND: NotFound,
    StatusCode.RESOURCE_EXHAUSTED: MessageTooLarge,
    StatusCode.UNAVAILABLE: Unavailable,
    StatusCode.CANCELLED: Unavailable,  # what a stopping server answers to a call that it never started
    StatusCode.DEADLINE_EXCEEDED: DeadlineExceeded,
}


def error_of(code: StatusCode, message: str) -> SlatewiseError:
    """The error for a gRPC status."""
    if code is StatusCode.RESOURCE_EXHAUSTED and message.startswith("overloaded"):
        return Overloaded(message)
    error = _KINDS.get(code, SlatewiseError)(message)
    error.code = code
    return error


def wrong(field: str, wanted: str, value: object) -> InvalidInput:
    """The error for a value that cannot be sent."""
    return InvalidInput(f"{field}: must be {wanted}, not {value!r:.80}")


def unknown(field: str, name: object, valid: Iterable[str]) -> InvalidInput:
    """The error for a name that is not one of the valid ones."""
    return InvalidInput(f"{field}: unknown name {name!r:.80}; valid names: {', '.join(sorted(valid))}")
