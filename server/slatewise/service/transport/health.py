"""gRPC's health and reflection services. They pass through no queue, so they answer under overload."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from slatewise.service.transport.core import Handler, NoMessage, Rpc
from slatewise.service.transport.slow_callers import cut_off_slow
from slatewise.service.transport.status import WITHOUT_MESSAGE

MAX_REQUEST_BYTES = 4096
_MOST_WAITING = 1024
_PATIENCE_AT_SHUTDOWN = 0.05
_HEALTH = "grpc.health.v1.Health"
_REFLECTION_V1 = "grpc.reflection.v1.ServerReflection"  # It is the same on the wire as v1alpha.


class HealthAndReflection:
    """The port opens only once the server is ready, so the status starts as SERVING."""

    def __init__(self, service: str, receive_timeout: float) -> None:
        self._names = ("", service)
        self._status: Any = HealthCheckResponse.SERVING
        self._reflection: Any = reflection.ReflectionServicer([service, _HEALTH, reflection.SERVICE_NAME])
        self._receive_timeout = receive_timeout
        self._reading: dict[Rpc, float] = {}
        self._watches: dict[Rpc, Callable[[], None]] = {}
        """For each watch that has no send under way, how to bring it up to date."""
        self._is_ending = False

    def handlers(self) -> dict[str, Handler]:
        """By path."""
        return {
            f"/{_HEALTH}/Check": partial(self._read_health_request, self._check),
            f"/{_HEALTH}/Watch": partial(self._read_health_request, self._watch),
            f"/{reflection.SERVICE_NAME}/ServerReflectionInfo": self._read_reflection_request,
            f"/{_REFLECTION_V1}/ServerReflectionInfo": self._read_reflection_request,
        }

    def tick(self, now: float) -> None:
        """Cancel the calls whose client keeps them waiting."""
        cut_off_slow(self._reading, now, self._receive_timeout, _MOST_WAITING)

    def stop_serving(self) -> None:
        """Report NOT_SERVING from now on."""
        self._status = HealthCheckResponse.NOT_SERVING
        self._update_watches()

    def end_streams(self) -> None:
        """End watches and reflection streams, which would otherwise use up the whole shutdown grace."""
        self._is_ending, self._receive_timeout = True, _PATIENCE_AT_SHUTDOWN
        self._update_watches()

    def _read_health_request(self, serve: Callable[[Rpc, bool], None], rpc: Rpc) -> None:
        def on_message(message: bytes | NoMessage) -> None:
            self._reading.pop(rpc, None)
            if isinstance(message, NoMessage):
                WITHOUT_MESSAGE[message].send(rpc)
            elif (request := _parse(HealthCheckRequest, message, rpc)) is not None:
                serve(rpc, request.service in self._names)

        self._reading[rpc] = perf_counter()
        rpc.receive_only(on_message)

    def _check(self, rpc: Rpc, is_known: bool) -> None:
        if is_known:
            rpc.answer(HealthCheckResponse(status=self._status).SerializeToString())
        else:
            rpc.finish(StatusCode.NOT_FOUND)

    def _watch(self, rpc: Rpc, is_known: bool) -> None:
        rpc.watch(lambda: self._watches.pop(rpc, None))
        self._update_watch(rpc, is_known, None)

    def _update_watch(self, rpc: Rpc, is_known: bool, last_sent: int | None, is_open: bool = True) -> None:
        if rpc.cancelled or not is_open:
            return
        status = self._status if is_known else HealthCheckResponse.SERVICE_UNKNOWN
        again = partial(self._update_watch, rpc, is_known, status)
        if status != last_sent:
            rpc.send(HealthCheckResponse(status=status).SerializeToString(), again)
        elif self._is_ending:
            rpc.finish(StatusCode.UNAVAILABLE, "the server is shutting down")
        else:
            self._watches[rpc] = again

    def _update_watches(self) -> None:
        watches, self._watches = self._watches, {}
        for update in watches.values():
            update()

    def _read_reflection_request(self, rpc: Rpc) -> None:
        self._reading[rpc] = perf_counter()
        rpc.receive(partial(self._reflect, rpc))

    def _reflect(self, rpc: Rpc, message: bytes | NoMessage) -> None:
        self._reading.pop(rpc, None)
        if isinstance(message, NoMessage):
            rpc.finish(StatusCode.OK)
        elif (request := _parse(ServerReflectionRequest, message, rpc)) is not None:
            (response,) = self._reflection.ServerReflectionInfo([request], None)
            rpc.send(response.SerializeToString(), lambda _: self._read_reflection_request(rpc))


def _parse(kind: Any, message: bytes, rpc: Rpc) -> Any:
    """The request. If it is a bad one, this ends the call and gives None."""
    if len(message) > MAX_REQUEST_BYTES:
        rpc.finish(StatusCode.INVALID_ARGUMENT, f"larger than {MAX_REQUEST_BYTES} bytes")
        return None
    try:
        return kind.FromString(message)
    except DecodeError:
        rpc.finish(StatusCode.INVALID_ARGUMENT, f"not a valid {kind.DESCRIPTOR.full_name}")
        return None
