"""What surrounds every call: admit it, wait for its message, drop it if its caller has gone, time it."""

import threading
from collections.abc import Callable, Iterator
from time import perf_counter

import grpc
from grpc import StatusCode

from slatewise.service.metrics import Metrics, RpcMetrics
from slatewise.service.status import NO_MESSAGE, OVERLOADED, CallerGone, require_caller, status_of
from slatewise.service.workers import TICK_SECONDS, Workers

Answer = Callable[[bytes, grpc.ServicerContext], bytes]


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
