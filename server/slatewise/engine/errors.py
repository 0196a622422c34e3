"""The ways in which a request can be refused. Messages are written for the caller."""

from collections.abc import Iterable


class SlatewiseError(Exception):
    """The base of every refusal."""


class InvalidInput(SlatewiseError, ValueError):
    """A request, a policy or a file is wrong. The message names the field and the item."""


class LimitExceeded(InvalidInput):
    """A request asks for more than the limits allow."""


class NotFound(SlatewiseError, LookupError):
    """A request names a policy or a catalog that does not exist."""


class Unavailable(SlatewiseError):
    """A catalog that the request cannot do without is out of reach. A retry may succeed."""


def quoted(value: object) -> str:
    """Show a caller's value in a message: on one line, and short enough for a gRPC status."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def unknown(field: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not one of the valid ones."""
    return f"{field}: unknown name {quoted(name)}; valid names: {', '.join(sorted(valid)) or '(none)'}"
