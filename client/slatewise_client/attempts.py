"""When to try a call again. Every RPC is free of side effects, so a retry is always safe."""

import random
import time
from typing import Any

from slatewise_client.errors import SlatewiseError, Unavailable, error_of, wrong

_PAUSES = (0.0, 0.002, 0.01, 0.05, 0.25)
"""Seconds before each retry; the last repeats. The first goes to another replica, so it need not wait."""
_RETRIES_BEFORE_FALLBACK = 2
_LONGEST_TIMEOUT = 86_400
_JITTER = random.SystemRandom()  # leaves the caller's seeded generator alone, and differs across forks


class Attempts:
    """The tries of one call, which share one deadline."""

    error: SlatewiseError
    """Why the last try failed."""

    def __init__(self, timeout: float, has_fallback: bool) -> None:
        if not timeout <= _LONGEST_TIMEOUT:
            raise wrong("timeout", f"at most {_LONGEST_TIMEOUT} seconds", timeout)
        self._deadline = time.monotonic() + timeout
        self._has_fallback = has_fallback
        self._retries = 0

    @property
    def seconds_left(self) -> float:
        """The timeout of the next try."""
        return max(self._deadline - time.monotonic(), 0.0)

    def pause_after(self, failure: Any) -> float | None:
        """How long to wait after a `grpc.RpcError` before the next try, or None to give up."""
        self.error = error_of(failure.code(), failure.details() or "")
        if not isinstance(self.error, Unavailable):
            return None
        if self._has_fallback and self._retries == _RETRIES_BEFORE_FALLBACK:
            return None  # an outage should not cost every page view its whole timeout
        pause = _PAUSES[min(self._retries, len(_PAUSES) - 1)] * _JITTER.uniform(0.5, 1)
        self._retries += 1
        return pause if 2 * pause < self.seconds_left else None
