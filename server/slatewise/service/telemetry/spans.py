"""Sends a call's spans over OTLP. They are made after the call, from its times, so it carries no context."""

import os
import threading
from collections.abc import Mapping
from itertools import product
from time import perf_counter, time_ns

from grpc import Compression, StatusCode
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

import slatewise
from slatewise_client.model.errors import unknown
from slatewise_client.v1 import rerank_pb2 as pb

CLOSE_SECONDS = 2

_SERVICE = pb.DESCRIPTOR.services_by_name["RerankService"].full_name
_PREFIXES = ("OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_")
_SERVER_ERRORS = {StatusCode.DEADLINE_EXCEEDED, StatusCode.INTERNAL, StatusCode.UNAVAILABLE}
"""By OpenTelemetry's conventions for gRPC, the other codes that we give are not a server span's errors."""


class SpanSender:
    """The SDK reads the other `OTEL_*` variables: the endpoint, headers, sampler, propagators and so on."""

    def __init__(self, exporter: str) -> None:
        if exporter != "otlp":
            raise ValueError(unknown("OTEL_TRACES_EXPORTER", exporter, ["otlp", "none"]))
        ours = {"service.name": "slatewise", "service.version": slatewise.__version__}
        resource = Resource.create(ours).merge(OTELResourceDetector().detect())  # The variables win.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_otlp_exporter()))
        self._tracer = self._provider.get_tracer("slatewise", slatewise.__version__)

    def emit(
        self,
        method: str,
        request_id: str,
        code: StatusCode,
        metadata: Mapping[str, str | bytes],
        arrived: float,
        phases: Mapping[str, float],
    ) -> None:
        """A span in the caller's trace, with a child for each phase. The phases are laid end to end."""
        at = time_ns() - round(1e9 * (perf_counter() - arrived))
        method = f"{_SERVICE}/{method}"
        attributes = {"rpc.system.name": "grpc", "rpc.method": method, "rpc.status_code": code.name}
        if request_id:
            attributes["slatewise.request_id"] = request_id
        caller = propagate.extract(metadata)
        span = self._tracer.start_span(method, caller, trace.SpanKind.SERVER, attributes, start_time=at)
        if not span.is_recording():
            return
        inside = trace.set_span_in_context(span)
        for name, seconds in phases.items():
            child = self._tracer.start_span(name, inside, start_time=at)
            child.end(at := at + round(1e9 * seconds))
        if code in _SERVER_ERRORS:
            span.set_attribute("error.type", code.name)
            span.set_status(trace.StatusCode.ERROR)
        span.end(at)

    def close(self) -> None:
        """Send what is waiting, but do not let a collector that is down hold up the exit."""
        sender = threading.Thread(target=self._provider.shutdown, name="spans", daemon=True)
        sender.start()
        sender.join(CLOSE_SECONDS)


def _otlp_exporter() -> SpanExporter:
    _check_tls_files()
    protocol = _setting("PROTOCOL") or "http/protobuf"
    if protocol == "http/protobuf":
        return HttpExporter()
    if protocol != "grpc":
        raise ValueError(unknown("OTEL_EXPORTER_OTLP_PROTOCOL", protocol, ["http/protobuf", "grpc"]))
    for prefix in _PREFIXES:
        certificate, key = f"{prefix}CLIENT_CERTIFICATE", f"{prefix}CLIENT_KEY"
        if bool(os.environ.get(certificate)) != bool(os.environ.get(key)):  # gRPC would abort the process.
            raise ValueError(f"set both {certificate} and {key}, or neither")
    # The standard allows "none" and an empty value, but this exporter refuses both.
    is_plain = _setting("COMPRESSION").strip().lower() in ("", "none")
    return GrpcExporter(compression=Compression.NoCompression if is_plain else None)


def _setting(name: str) -> str:
    """An exporter's variable. The one for traces wins over the general one."""
    return next(filter(None, (os.environ.get(prefix + name) for prefix in _PREFIXES)), "")


def _check_tls_files() -> None:
    """Over HTTP, a missing file would fail every export. Over gRPC, an empty one can abort the process."""
    for prefix, name in product(_PREFIXES, ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]):
        path = os.environ.get(prefix + name)
        if path and not (os.access(path, os.R_OK) and os.path.getsize(path)):
            raise ValueError(f"{prefix}{name}: {path} is missing, unreadable or empty")
