"""Keeps gRPC's network threads from interrupting a loop that is behind.

Each packet wakes one of them, which takes the core from the loop. Under a flood, those switches cost as much
as the answers. A thread in Linux's batch class waits for the loop's time slice to end, and then reads all
that has come. That adds a few milliseconds to a call, so it lasts only while calls are waiting anyway.
"""

import contextlib
import math
import os
import sys
import threading

_BACKLOG = 10
"""With more waiting calls than this, the loop is behind."""
_CALM_SECONDS = 0.2


class Preemption:
    """Moves gRPC's threads between the normal class and the batch class, which needs no privilege."""

    def __init__(self) -> None:
        self._is_batching = False
        self._calm_at = -math.inf

    def tick(self, now: float, waiting_calls: int) -> None:
        """Follow the length of the queue."""
        if waiting_calls > _BACKLOG:
            self._calm_at = now + _CALM_SECONDS
        if self._is_batching != (now < self._calm_at):
            self._is_batching = not self._is_batching
            with contextlib.suppress(OSError):  # A sandbox may forbid it, and the server works without it.
                _classify_native_threads(self._is_batching)


def _classify_native_threads(is_batch: bool) -> None:
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return
    of_python = {thread.native_id for thread in threading.enumerate()}
    for thread in set(map(int, os.listdir("/proc/self/task"))) - of_python:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setscheduler(thread, os.SCHED_BATCH if is_batch else os.SCHED_OTHER, os.sched_param(0))
