"""Limits on waiting for callers. A slow one holds no thread, but its message takes memory."""

import resource
from time import perf_counter

from slatewise.service.transport.core import Rpc

_STALLED_SECONDS = 0.002
_STEP_SECONDS_WHILE_FLOODED = 0.05
_LARGE_MESSAGE_BYTES = 2**19
_USUAL_INFLOW = 40e6
"""Bytes a second. Any more add up to an excess, which drains at this rate."""
_FLOOD_EXCESS, _MOST_EXCESS = 2e6, 10e6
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
    But gRPC tells nothing of a message until it is whole, so a large one looks just as silent. The signs of
    those are that the process grows and that others arrive. While they last, places are given up slowly.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.reading: dict[Rpc, float] = {}
        """Every call whose message has been asked for, and since when."""
        self._places: dict[Rpc, float] = {}
        self._pages = 0
        self._excess = self._measured_at = self._next_step = 0.0

    def room(self) -> int:
        """How many more messages may be asked for."""
        return self._size - len(self._places)

    def taken(self) -> int:
        """How many messages are expected at any moment."""
        return len(self._places)

    def enter(self, rpc: Rpc) -> None:
        """A call's message has been asked for."""
        self.reading[rpc] = self._places[rpc] = perf_counter()

    def leave(self, rpc: Rpc, size: int) -> None:
        """Its message of so many bytes has come, or none ever will."""
        self.reading.pop(rpc, None)
        self._places.pop(rpc, None)
        if size > _LARGE_MESSAGE_BYTES:
            self._excess += size

    def pass_over_stalled(self, now: float, calls_wait: bool) -> None:
        """Free the places of the messages that are slow to come. They are still read when they do."""
        stalled = [rpc for rpc, since in self._places.items() if now - since >= _STALLED_SECONDS]
        self._measure_inflow(now)
        if not self._places and not calls_wait:
            self._excess = 0  # The burst is over, or the growth had another cause.
        if self._excess > _FLOOD_EXCESS:
            if now < self._next_step or self.room():
                return
            stalled, self._next_step = stalled[:1], now + _STEP_SECONDS_WHILE_FLOODED
        for rpc in stalled:
            del self._places[rpc]

    def _measure_inflow(self, now: float) -> None:
        pages = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        grown = (pages - self._pages) * resource.getpagesize()
        excess = self._excess + grown - _USUAL_INFLOW * (now - self._measured_at)
        self._excess, self._pages, self._measured_at = min(max(excess, 0), _MOST_EXCESS), pages, now
