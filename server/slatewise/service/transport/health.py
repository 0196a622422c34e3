"""gRPC's health and reflection services, on threads of their own so that they answer under load."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from slatewise.service.calls import NO_MESSAGE
from slatewise.service.workers import Workers

MAX_REQUEST_BYTES = 4096
_THREADS, _MAX_QUEUE = 2, 1024
_REFLECTION_V1 = "grpc.reflection.v1.ServerReflection"  # It is the same on the wire as v1alpha.

Send = Callable[[Any], None]


class HealthAndReflection:
    """grpcio's own servicers, behind the same guards against overload and silent clients as the rest."""

    def __init__(self, service: str, receive_timeout: float) -> None:
        self._names = (health.OVERALL_HEALTH, service)
        self._workers = Workers(_THREADS, _MAX_QUEUE, receive_timeout)
        self._health: Any = health.HealthServicer()
        self._reflection: Any = reflection.ReflectionServicer(
            [service, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )
        self._watches: dict[grpc.ServicerContext, Send] = {}
        for name in self._names:  # The port opens only once the server is ready.
            self._health.set(name, health_pb2.HealthCheckResponse.SERVING)

    def add_to(self, server: grpc.Server) -> None:
        """Register the services."""
        check = self._handler(grpc.stream_unary_rpc_method_handler, self._check)
        watch = self._handler(grpc.stream_stream_rpc_method_handler, self._watch, non_blocking=True)
        reflect = self._handler(grpc.stream_stream_rpc_method_handler, self._reflect)
        server.add_registered_method_handlers(health.SERVICE_NAME, {"Check": check, "Watch": watch})
        for name in (reflection.SERVICE_NAME, _REFLECTION_V1):
            server.add_registered_method_handlers(name, {"ServerReflectionInfo": reflect})

    def stop_serving(self) -> None:
        """Report NOT_SERVING from now on. A watcher that has stopped reading delays this by 1 s at most."""
        telling = threading.Thread(target=self._health.enter_graceful_shutdown, daemon=True)
        telling.start()
        telling.join(1)

    def end_streams(self) -> None:
        """End watches and reflection streams, which would otherwise use up the whole shutdown grace."""
        self._workers.stop_waiting()
        for context, send in self._watches.copy().items():
            context.set_code(grpc.StatusCode.UNAVAILABLE)
            context.set_details("the server is shutting down")
            send(None)

    def _handler(
        self, declare: Callable[..., Any], behavior: Callable[..., Any], non_blocking: bool = False
    ) -> Any:
        def admit(messages: Iterator[bytes], context: grpc.ServicerContext, *send: Send) -> Any:
            call = self._workers.current.call
            call.context = context
            if call.refusal:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, call.refusal)
            return behavior(messages, context, *send)

        # grpcio reads these from the function. A non-blocking handler gets `send`, and holds no thread.
        vars(admit).update(experimental_thread_pool=self._workers, experimental_non_blocking=non_blocking)
        return declare(admit, response_serializer=lambda response: response.SerializeToString())

    def _requests(self, kind: Any, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
        call = self._workers.current.call
        while (message := self._workers.receive(messages, call)) is not None:
            if len(message) > MAX_REQUEST_BYTES:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"larger than {MAX_REQUEST_BYTES} bytes")
            try:
                yield kind.FromString(message)
            except DecodeError:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not a valid {kind.DESCRIPTOR.full_name}")

    def _health_request(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
        request = next(self._requests(health_pb2.HealthCheckRequest, messages, context), None)
        if request is None:
            context.abort(grpc.StatusCode.CANCELLED, NO_MESSAGE)
        if request.service not in self._names:
            request.service = "unknown"  # Or the servicer would store every name that a client makes up.
        return request

    def _check(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
        return self._health.Check(self._health_request(messages, context), context)

    def _watch(self, messages: Iterator[bytes], context: grpc.ServicerContext, send: Send) -> None:
        def forget() -> None:
            self._watches.pop(context, None)

        self._health.Watch(self._health_request(messages, context), context, send)
        self._watches[context] = send
        if not context.add_callback(forget):
            forget()

    def _reflect(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
        requests = self._requests(reflection_pb2.ServerReflectionRequest, messages, context)
        return self._reflection.ServerReflectionInfo(requests, context)
