"""Where a call's time went: a log line if it was slow or refused, and spans if OpenTelemetry is set up."""

import logging
import os
from collections.abc import Iterable
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from grpc import StatusCode

from slatewise.service.telemetry.logs import log
from slatewise.service.wire.fields import request_id_in

if TYPE_CHECKING:
    from slatewise.service.telemetry.spans import SpanSender

LINES_PER_SECOND = 10


class CallTimes:
    """Where a call's time has gone so far. Times are those of `perf_counter`."""

    __slots__ = ("arrived", "lookup_seconds", "queued_seconds", "receive_seconds")

    def __init__(self) -> None:
        self.arrived = perf_counter()
        self.queued_seconds = self.lookup_seconds = 0.0
        self.receive_seconds: float | None = None
        """The time outside the queue before work on its answer began, if that has."""


class Tracing:
    """Is told, on the loop's thread, of the calls that are refused or take at least `threshold` seconds."""

    def __init__(self, slow_seconds: float) -> None:
        self._slow_seconds = slow_seconds
        self._spans = _spans_if_asked_for()
        self.threshold = 0.0 if self._spans else slow_seconds
        self._second = self._lines = self._skipped = 0

    def report(
        self,
        method: str,
        message: bytes,
        metadata: Iterable[tuple[str, str | bytes]],
        times: CallTimes,
        seconds: float,
        code: StatusCode,
    ) -> None:
        """A call has ended. A refusal's own words are left out, as they may name an item."""
        noteworthy = code is not StatusCode.OK or seconds >= self._slow_seconds
        skipped = self._take_line() if noteworthy else None
        if skipped is None and self._spans is None:
            return
        request_id = request_id_in(np.frombuffer(message, np.uint8), method == "BatchRerank")
        phases = _phases(times, seconds)
        if skipped is not None:
            log(
                "slow_call" if code is StatusCode.OK else "refused_call",
                logging.WARNING,
                method=method,
                code=code.name,
                request_id=request_id or None,
                **{
                    f"{name}_ms": round(1000 * each, 3) for name, each in {"total": seconds, **phases}.items()
                },
                skipped=skipped,
            )
        if self._spans is not None:
            self._spans.emit(method, request_id, code, dict(metadata), times.arrived, phases)

    def close(self) -> None:
        """Send the spans that are waiting."""
        if self._spans is not None:
            self._spans.close()

    def _take_line(self) -> int | None:
        """How many lines were skipped since the last one, or None if this one must be skipped too."""
        if (second := int(perf_counter())) != self._second:
            self._second, self._lines = second, 0
        if self._lines == LINES_PER_SECOND:
            self._skipped += 1
            return None
        skipped, self._skipped, self._lines = self._skipped, 0, self._lines + 1
        return skipped


def _phases(call: CallTimes, seconds: float) -> dict[str, float]:
    """The seconds of each phase that the call reached. They add up to the whole."""
    rest = max(seconds - call.queued_seconds, 0)
    if call.receive_seconds is None:
        return {"queue": call.queued_seconds, "receive": rest}
    return {
        "queue": call.queued_seconds,
        "receive": call.receive_seconds,
        "lookup": call.lookup_seconds,
        "selection": max(rest - call.receive_seconds - call.lookup_seconds, 0),
    }


def _spans_if_asked_for() -> "SpanSender | None":
    """Tracing is on only if the standard variables name somewhere to send spans."""
    variable = os.environ.get
    has_endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or variable("OTEL_EXPORTER_OTLP_ENDPOINT")
    exporter = variable("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    if exporter == "none" or variable("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    # A platform may set these variables in every pod, so a server that cannot follow them still serves.
    try:
        from slatewise.service.telemetry.spans import SpanSender

        return SpanSender(exporter)
    except ImportError:
        reason = "OpenTelemetry is not installed; install slatewise[tracing]"
    except Exception as error:  # The SDK raises many types for a setting that it cannot follow.
        reason = f"{type(error).__name__}: {error}"
    log("tracing_off", logging.WARNING, reason=reason)
    return None
