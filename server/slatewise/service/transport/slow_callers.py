"""Limits on waiting for callers. A slow one holds no thread, but its message takes memory."""

import resource
from time import perf_counter

from slatewise.service.transport.core import Rpc

_STALLED_SECONDS = 0.002
_GROWING_PAGES_PER_SECOND = 10_000
_GROWTH_LASTS_SECONDS = 0.02
_STEP_SECONDS_WHILE_GROWING = 0.05
_CROWDED_SECONDS = 0.25
"""However many callers there are, each has this long."""


def cut_off_slow(waiting: dict[Rpc, float], now: float, timeout: float, most: int) -> None:
    """Cancel the calls that have waited for `timeout`, and the oldest if there are more than `most`.

    `waiting` says since when each call has waited, the oldest first.
    """
    while waiting:
        rpc, since = next(iter(waiting.items()))
        if now - since < (min(timeout, _CROWDED_SECONDS) if len(waiting) > most else timeout):
            return
        del waiting[rpc]
        rpc.cancel()


class ReadWindow:
    """Lets only a few messages be read at a time, so that those of a burst stay with their callers.

    A message that is slow to come gives up its place, or a few silent callers would block all the others.
    But gRPC tells nothing of a message until it is whole, so a large one looks just as silent. The one sign
    of it is that the process grows, and while it does, places are given up slowly.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.reading: dict[Rpc, float] = {}
        """Every call whose message has been asked for, and since when."""
        self._places: dict[Rpc, float] = {}
        self._pages = 0
        self._measured_at = self._growing_until = self._next_step = 0.0

    def room(self) -> int:
        """How many more messages may be asked for."""
        return self._size - len(self._places)

    def taken(self) -> int:
        """How many messages are expected at any moment."""
        return len(self._places)

    def enter(self, rpc: Rpc) -> None:
        """A call's message has been asked for."""
        self.reading[rpc] = self._places[rpc] = perf_counter()

    def leave(self, rpc: Rpc) -> None:
        """Its message has come, or never will."""
        self.reading.pop(rpc, None)
        self._places.pop(rpc, None)

    def pass_over_stalled(self, now: float) -> None:
        """Free the places of the messages that are slow to come. They are still read when they do."""
        is_growing = self._is_growing(now)
        stalled = [rpc for rpc, since in self._places.items() if now - since >= _STALLED_SECONDS]
        if is_growing:
            if now < self._next_step or self.room():
                return
            stalled, self._next_step = stalled[:1], now + _STEP_SECONDS_WHILE_GROWING
        for rpc in stalled:
            del self._places[rpc]

    def _is_growing(self, now: float) -> bool:
        pages = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        seconds = min(now - self._measured_at, _GROWTH_LASTS_SECONDS)
        if pages - self._pages > _GROWING_PAGES_PER_SECOND * seconds:
            self._growing_until = now + _GROWTH_LASTS_SECONDS
        self._pages, self._measured_at = pages, now
        return now < self._growing_until
