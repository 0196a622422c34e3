"""The threads that run calls, behind a bounded queue that no client can block."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from time import perf_counter
from typing import Any, TypeVar

import grpc

T = TypeVar("T")

TICK_SECONDS = 0.05
MAX_SPARE_THREADS = 64

_Job = tuple[Callable[..., object], tuple[Any, ...], float]


class _Current(threading.local):
    arrived: float | None = None


class _Done(Future[Any]):
    """grpcio uses a call's future only to count towards a limit of its own, which is not set."""

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        fn(self)


class Workers(ThreadPoolExecutor):
    """An executor for grpcio, whose handlers take their request as a stream and read it with `receive`.

    It shares only its type with `ThreadPoolExecutor`: grpcio insists on that, and never reads a result.
    """

    def __init__(self, threads: int, max_queue: int, receive_timeout: float) -> None:
        super().__init__(1)
        self.current = _Current()
        """`current.arrived` is when this thread's call came, or None if its handler must refuse it."""
        self.turns: SimpleQueue[None] = SimpleQueue()
        """A semaphore: a handler takes a turn to compute, so that spare threads add no concurrency."""
        for _ in range(threads):
            self.turns.put(None)
        self._last_arrival = 0.0
        self._capacity = threads + max_queue
        self._receive_timeout = receive_timeout
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._admitted: list[None] = []  # Its length is a counter; append and pop are atomic.
        self._receiving: dict[grpc.ServicerContext, float] = {}
        self._size = 0
        self._done = _Done()
        self._resize(threads)
        threading.Thread(target=self._watch, args=[threads], name="watchdog", daemon=True).start()

    @property
    def in_flight(self) -> int:
        """Calls that are queued or running."""
        return len(self._admitted)

    def submit(self, job: Callable[..., T], /, *args: Any, **_: Any) -> Future[T]:
        """Queue a call. When the queue is full, run it here and now, so that its handler refuses it."""
        self._last_arrival = now = perf_counter()
        if len(self._admitted) < self._capacity:
            self._admitted.append(None)
            self._jobs.put((job, args, now))
        else:
            job(*args)
        return self._done

    def receive(self, messages: Iterator[T], context: grpc.ServicerContext, since: float) -> T | None:
        """A call's next message. None if the call ended, or had none within the timeout from `since`."""
        self._receiving[context] = since
        try:
            return next(messages, None)
        except grpc.RpcError:
            return None
        finally:
            del self._receiving[context]

    def wait_for_lull(self, seconds: float) -> None:
        """Return once no call has come for a tick, or after `seconds`."""
        give_up = perf_counter() + seconds
        while (now := perf_counter()) < give_up:
            time.sleep(TICK_SECONDS)
            if self._last_arrival < now:
                return

    def stop_waiting(self) -> None:
        """From now on, cancel any call whose client keeps it waiting."""
        self._receive_timeout = 0

    def _work(self) -> None:
        while (entry := self._jobs.get()) is not None:
            job, args, self.current.arrived = entry
            try:
                job(*args)
            finally:
                self._admitted.pop()
            del entry, job, args  # An idle thread must not keep a call's buffers alive.

    def _watch(self, threads: int) -> None:
        """Start spare threads while others wait on slow clients, and cancel those calls at the timeout."""
        before: dict[grpc.ServicerContext, float] = {}
        while True:
            time.sleep(TICK_SECONDS)
            now = self._receiving.copy()
            stalled = [context for context, since in now.items() if before.get(context) == since]
            for context in stalled:
                if perf_counter() - now[context] > self._receive_timeout:
                    context.cancel()
            # Two spares per stalled call, so that even a queue full of them clears in a few ticks.
            self._resize(threads + min(2 * len(stalled), MAX_SPARE_THREADS))
            before = now

    def _resize(self, size: int) -> None:
        for _ in range(self._size, size):
            threading.Thread(target=self._work, name="worker", daemon=True).start()
        for _ in range(size, self._size):
            self._jobs.put(None)
        self._size = size
