"""What surrounds every call: admit it, wait for its message, time it, and turn its error into a status."""

import threading
from collections.abc import Callable, Iterator
from time import monotonic, perf_counter

import grpc
from grpc import StatusCode

from slatewise.service.logs import log_bug
from slatewise.service.metrics import Metrics, RpcMetrics
from slatewise.service.workers import TICK_SECONDS, Workers
from slatewise_client.model.errors import NotFound, SlatewiseError, Unavailable

Answer = Callable[[bytes, grpc.ServicerContext], bytes]


MAX_STATUS_BYTES = 1000
"""Clients drop a status above 8 KiB, and percent-encoding triples each byte outside ASCII."""

OVERLOADED = "overloaded: the server's queue is full; retry later or on another replica"
NO_MESSAGE = "the call ended without a request message"

_last_bug = -1.0


def framed(
    answer: Answer, workers: Workers, rpc: RpcMetrics, metrics: Metrics
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """The handler of a unary method.

    It is declared to take a stream, which is the same on the wire. That way it runs before the message
    is read, and so it sees the calls that are shed, that expire in the queue or that never send one.
    """
    count_start, count_success = rpc.started.add, rpc.handled[StatusCode.OK].add
    take_turn, end_turn = workers.turns.get, workers.turns.put

    def handle(messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        count_start()
        arrived = workers.current.arrived
        if arrived is None:
            metrics.shed.add()
            rpc.handled[StatusCode.RESOURCE_EXHAUSTED].add(None)  # Not timed: that would hide the overload.
            context.abort(StatusCode.RESOURCE_EXHAUSTED, OVERLOADED)
        was_active, asked = context.is_active(), perf_counter()
        message = workers.receive(messages, context, arrived)
        if message is None and was_active and _was_too_large(context, asked):
            metrics.oversized.add()
            rpc.handled[StatusCode.RESOURCE_EXHAUSTED].add(perf_counter() - arrived)
            context.abort(StatusCode.RESOURCE_EXHAUSTED, "")  # gRPC has already told the caller why.
        take_turn()
        try:
            require_caller(context)
            if message is not None:
                response = answer(message, context)
                count_success(perf_counter() - arrived)
                return response
            code, details = StatusCode.CANCELLED, NO_MESSAGE
        except CallerGone as gone:
            code, details = gone.args
            if code is StatusCode.DEADLINE_EXCEEDED:
                metrics.expired.add()
        except Exception as error:
            code, details = status_of(error)
        finally:
            end_turn(None)
        rpc.handled[code].add(perf_counter() - arrived)
        return context.abort(code, details)

    return grpc.stream_unary_rpc_method_handler(handle)


def _was_too_large(context: grpc.ServicerContext, asked: float) -> bool:
    """Whether gRPC refused the message that was asked for at that time, and did not come.

    gRPC does not tell the handler. It shows only in that the call ends as soon as its message is asked
    for, with time left. A caller that hangs up at that very moment looks the same.
    """
    if perf_counter() - asked >= TICK_SECONDS or context.time_remaining() <= 0:
        return False
    ended = threading.Event()
    return not context.add_callback(ended.set) or ended.wait(TICK_SECONDS)


class CallerGone(Exception):
    """Nobody waits for the answer any more. Its arguments are the call's status code and details."""


def require_caller(context: grpc.ServicerContext) -> None:
    """Raise `CallerGone` if the call is past its deadline or was cancelled."""
    if context.time_remaining() <= 0:
        raise CallerGone(StatusCode.DEADLINE_EXCEEDED, "the deadline passed before the call was answered")
    if not context.is_active():
        raise CallerGone(StatusCode.CANCELLED, "the call was cancelled")


def status_of(error: Exception) -> tuple[StatusCode, str]:
    """A refusal keeps its message. Anything else is a bug, logged at most once a second and kept private."""
    global _last_bug
    if not isinstance(error, SlatewiseError):
        if monotonic() - _last_bug >= 1:
            _last_bug = monotonic()
            log_bug("internal_error", error)
        return StatusCode.INTERNAL, "internal error; the server's log has the details"
    message = str(error).encode(errors="backslashreplace")
    if len(message) > MAX_STATUS_BYTES:
        message = message[: MAX_STATUS_BYTES - 3] + b"..."
    return _code_of(error), message.decode(errors="ignore")


def _code_of(error: SlatewiseError) -> StatusCode:
    if isinstance(error, NotFound):
        return StatusCode.NOT_FOUND
    return StatusCode.UNAVAILABLE if isinstance(error, Unavailable) else StatusCode.INVALID_ARGUMENT
