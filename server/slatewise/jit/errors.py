"""Says where a kernel is wrong and why, in one line. Numba's own messages run to a page."""

import re
from typing import Any, Self

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PLACE = re.compile(r'File "(.+)", line (\d+)')
_STEP = re.compile(r"During: .* at (.+) \((\d+)\)")
_REASON = re.compile(r"specific error:\s+TypingError: (?!Failed in)(.+)")
_PREAMBLE = ("Failed in nopython", "Internal error", "During:")


class KernelError(SyntaxError):
    """A mistake in a kernel's source. Like any `SyntaxError` it has a `msg`, a `filename` and a `lineno`."""

    @classmethod
    def at(cls, function: Any, cause: str) -> Self:
        """A mistake in a function as a whole."""
        return cls(cause, (function.__code__.co_filename, function.__code__.co_firstlineno, None, None))

    @classmethod
    def from_numba(cls, function: Any, error: Exception) -> Self:
        """The first cause and the first place in Numba's message, which are those of the innermost call."""
        text = _COLOUR.sub("", str(error))
        lines = [line.strip(" >") for line in text.splitlines() if line.strip()]
        cause, *rest = [line for line in lines if not line.startswith(_PREAMBLE)] or [type(error).__name__]
        if reason := _REASON.search(text):
            cause = reason[1]
        elif cause.endswith(":") and rest:
            cause += f" {rest[0]}"
        if place := _PLACE.search(text) or _STEP.search(text):
            return cls(cause, (place[1], int(place[2]), None, None))
        loc = getattr(error, "loc", None)
        return cls(cause, (loc.filename, loc.line, None, None)) if loc else cls.at(function, cause)
