"""The threads that run calls, and the watchdog that keeps slow clients from holding them up."""

import resource
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import Any, TypeVar

import grpc

from slatewise.service.transport.admission import Call, Lanes

T = TypeVar("T")

_TICK_SECONDS = 0.01
_LULL_SECONDS = 0.05
_STALLED_SECONDS = 0.005
_STALLED_SECONDS_WHILE_GROWING = 0.25
_GROWING_PAGES_PER_TICK = 256

_Job = Callable[[], object]


class _Current(threading.local):
    call: Call


class _Done(Future[Any]):
    """grpcio uses a call's future only to count towards a limit of its own, which is not set."""

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        fn(self)


DONE = _Done()


class Workers(ThreadPoolExecutor):
    """An executor for grpcio, whose handlers take their request as a stream and read it with `receive`.

    Turns limit the work, and threads are started as needed: a call that gives its turn back keeps its thread.
    It shares only its type with `ThreadPoolExecutor`: grpcio insists on that, and never reads a result.
    """

    def __init__(self, workers: int, max_queue: int, receive_timeout: float) -> None:
        super().__init__(1)
        self.current = _Current()
        """`current.call` is this thread's call. Its handler must end it at once if it has a `refusal`."""
        self.lanes = Lanes(workers, max_queue)
        self._receiving: dict[Call, float] = {}
        self._receive_timeout = receive_timeout
        self._max_stalled = workers + max_queue
        self._last_arrival = 0.0
        self._jobs: SimpleQueue[tuple[Call, _Job]] = SimpleQueue()
        self._idle: list[None] = []  # Its length counts the idle threads; append and pop are atomic.
        self._max_idle = 2 * workers
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def submit(self, job: Callable[..., T], /, *args: Any, **_: Any) -> Future[T]:
        """Queue a call. grpcio gives its deadline only in the event that is the job's second argument."""
        call = Call(args[1].call_details.deadline - time.time(), self.lanes)
        self._last_arrival = call.arrived
        self.lanes.in_flight.add(call)
        start = partial(self._start, call, partial(job, *args))
        if self.lanes.main.ask(call, start):
            start()
        return DONE

    def receive(self, messages: Iterator[T], call: Call) -> T | None:
        """A call's next message, or None if the call ended. A call that waits long for it loses its turn."""
        self._receiving[call] = perf_counter()
        try:
            return next(messages, None)
        except grpc.RpcError:
            return None
        finally:
            del self._receiving[call]

    def wait_for_lull(self, seconds: float) -> None:
        """Return once no call has come for a moment, or after `seconds`."""
        give_up = perf_counter() + seconds
        while (now := perf_counter()) < give_up:
            time.sleep(_LULL_SECONDS)
            if self._last_arrival < now:
                return

    def stop_waiting(self) -> None:
        """From now on, cancel any call whose client keeps it waiting."""
        self._receive_timeout = _LULL_SECONDS

    def _start(self, call: Call, job: _Job) -> None:
        """Hand the call to a thread. A refusal never blocks, so this thread sends it, which costs less."""
        if call.refusal:
            self.current.call = call
            self.lanes.in_flight.discard(call)
            job()
            return
        self._jobs.put((call, job))
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._work, name="worker", daemon=True).start()

    def _work(self) -> None:
        stays = True
        while stays:
            call, job = self._jobs.get()
            self.current.call = call
            job()
            if stays := len(self._idle) < self._max_idle:
                self._idle.append(None)
            self.lanes.leave(call)
            del self.current.call, call, job  # An idle thread must not keep a call's buffers alive.

    def _watch(self) -> None:
        faults = 0
        while True:
            time.sleep(_TICK_SECONDS)
            # A large message that is still arriving looks like a stall, except that memory grows. Its call
            # keeps the turn for longer, or a burst of such messages would all be taken in at once.
            before, faults = faults, resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            growing = faults - before > _GROWING_PAGES_PER_TICK
            self._set_stalled_aside(_STALLED_SECONDS_WHILE_GROWING if growing else _STALLED_SECONDS)
            self.lanes.drop_hopeless()

    def _set_stalled_aside(self, patience: float) -> None:
        """Free the turns of calls that wait for a client. Cancel the oldest if too old or too many."""
        now, oldest_first = perf_counter(), self._receiving.copy()
        excess = len(oldest_first) - self._max_stalled
        for place, (call, since) in enumerate(oldest_first.items()):
            if now - since < patience:
                return
            if place < excess or now - since > self._receive_timeout:
                call.context.cancel()
            if call in self.lanes.main:
                self.lanes.main.give_back(call)
