"""The one loop that serves every call: poll gRPC, run the light calls, and now and then look at the clock."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter

from slatewise.service.options import ServerOptions
from slatewise.service.transport.calls import Method
from slatewise.service.transport.core import Core, Handler
from slatewise.service.transport.dispatcher import Dispatcher
from slatewise.service.transport.health import HealthAndReflection
from slatewise.service.transport.preemption import Preemption
from slatewise.service.transport.slow_callers import cut_off_slow
from slatewise.service.transport.status import report_bug
from slatewise.service.transport.streams import Streams

_TICK_SECONDS = 0.01
_BUSY_TICK_SECONDS = 0.002
"""While calls wait in the queue. So short a timeout costs a reset of the CPU's timer, at each poll."""
_POLL_SECONDS = 0.01
"""Under a flood there is always another event. After this long, the waiting calls get their turn."""
_LULL_SECONDS, _LONGEST_WAIT_FOR_LULL = 0.05, 0.5
_CLOSE_SECONDS = 0.5


class Loop:
    """Serves on the thread that calls `run`, and only while it does."""

    def __init__(
        self,
        core: Core,
        dispatcher: Dispatcher,
        service: str,
        methods: Mapping[str, Method],
        options: ServerOptions,
    ) -> None:
        self._core, self._dispatcher, self._options = core, dispatcher, options
        self._streams = Streams(methods["StreamRerank"], dispatcher, options)
        self._preemption = Preemption()
        self.health = HealthAndReflection(service, options.receive_timeout)
        self._handlers: dict[str, Handler] = self.health.handlers()
        for name, method in methods.items():
            unary = partial(dispatcher.admit_unary, method)
            self._handlers[f"/{service}/{name}"] = self._streams.open if name == "StreamRerank" else unary

    def start(self) -> None:
        """Begin to take calls."""
        self._core.start(self._handlers)

    def run(self, until: Callable[[], bool], seconds: float = math.inf) -> None:
        """Serve until a condition holds, or for so many seconds."""
        give_up = perf_counter() + seconds
        while not until() and perf_counter() < give_up:
            try:
                self._serve_until_tick()
                self._tick(perf_counter())
            except Exception as error:  # A fault in one call's handling must not end the others.
                report_bug(error)

    def drain(self) -> None:
        """Stop taking calls, and finish the accepted ones within the grace."""
        core, began = self._core, perf_counter()

        def is_lull() -> bool:
            return perf_counter() - max(began, self._dispatcher.last_arrival) > _LULL_SECONDS

        self.run(is_lull, _LONGEST_WAIT_FOR_LULL)  # Stopping cancels the calls that are still inside gRPC.
        core.stop()
        self._streams.end_all()
        self.health.end_streams()
        self.run(self._has_stopped, self._options.shutdown_grace)
        core.cancel_all()
        self.run(self._has_stopped, _CLOSE_SECONDS)  # A thread that waits for Redis may still hold its call.

    def _has_stopped(self) -> bool:
        return self._core.has_stopped and not self._dispatcher.in_flight

    def _serve_until_tick(self) -> None:
        core, dispatcher = self._core, self._dispatcher
        began = perf_counter()
        while True:
            has_more = dispatcher.run_light_calls()
            tick = _BUSY_TICK_SECONDS if dispatcher.queue.waiting else _TICK_SECONDS
            left = began + tick - perf_counter()
            core.poll(0 if has_more else left, _POLL_SECONDS)
            if left <= 0:
                return

    def _tick(self, now: float) -> None:
        self._dispatcher.tick(now)
        self._preemption.tick(now, len(self._dispatcher.queue.waiting))
        self._streams.tick(now)
        self.health.tick(now)
        cut_off_slow(self._core.sending, now, self._options.receive_timeout, self._options.most_calls)
