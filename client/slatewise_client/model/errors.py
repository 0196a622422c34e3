"""Why a call gave no slate. Messages are written for the caller."""

from collections.abc import Iterable
from typing import Any


class SlatewiseError(Exception):
    """The base of every error."""

    code: Any = None
    """The `grpc.StatusCode`, when a client raised the error."""

    @property
    def message(self) -> str:
        """The cause, in words."""
        return str(self)


class InvalidInput(SlatewiseError, ValueError):
    """A request, a policy or a file is wrong. The message names the field and the item."""


class LimitExceeded(InvalidInput):
    """A request asks for more than the limits allow."""


class MessageTooLarge(LimitExceeded):
    """A request has more bytes than the server takes."""


class NotFound(SlatewiseError, LookupError):
    """A request names a policy or a catalog that does not exist."""


class TransientError(SlatewiseError):
    """The same request may succeed later. A client with `fallback` answers these by itself."""


class Unavailable(TransientError):
    """The server, or a catalog that the request cannot do without, is out of reach."""


class Overloaded(TransientError):
    """The server, or a proxy in front of it, has no room for the call."""


class DeadlineExceeded(TransientError, TimeoutError):
    """No answer came within the timeout."""


def quoted(value: object) -> str:
    """Show a caller's value in a message, short enough for a gRPC status."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def unknown(field: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not one of the valid ones."""
    return f"{field}: unknown name {quoted(name)}; valid names: {', '.join(sorted(valid)) or '(none)'}"


def must_be(field: str, wanted: str, value: object) -> InvalidInput:
    """The error for a value of the wrong type or range."""
    return InvalidInput(f"{field}: must be {wanted}, not {quoted(value)}")


def wrong_length(field: str, length: int, count: int) -> InvalidInput:
    """The error for a column that does not have an entry for each item."""
    counted = "history ids" if field.startswith("history") else "scores"
    return InvalidInput(f"{field}: describes {length} items, but there are {count} {counted}")
