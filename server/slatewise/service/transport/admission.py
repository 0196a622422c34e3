"""Who runs next: the most urgent call first, and none that would finish too late.

A queue that serves every call in order fails under overload, because each call reaches the front just as
its caller gives up. Here a waiting call is refused as soon as it could no longer finish in time, so all the
work that is done is of use. As in CoDel, a passing burst may use most of the timeout, but while refusals
go on, the queue is kept short. A call that has not had to wait is never refused.

Only the loop's thread uses these classes. Times are those of `perf_counter`.
"""

import heapq
import itertools
import math
from collections.abc import Callable

from slatewise.service.transport.calls import Call

_SPARE_SHARE = 0.1
"""So much of a timeout is kept, so that a refusal arrives in time for the caller to fall back."""
_SPARE_SHARE_UNDER_OVERLOAD = 0.4
"""Under overload, calls also wait where the server cannot see it."""
_OVERLOAD_SECONDS = 0.1
"""How long after a refusal the server still counts as overloaded."""
_LONGEST_DEFERRAL = 10
"""Seconds after which even a call without a deadline goes ahead of every new one."""
_NO_WAIT_SECONDS = 0.001
"""Every call passes through a queue. One that has been there for less than this has not had to wait."""
_IDLE_SECONDS = 0.1
"""After a pause of this length, earlier calls say nothing of how long the next ones will take."""
_FIRST_GUESS_SECONDS = 0.001
_MISSES_BEFORE_NARROWING = 10
_NARROW_SECONDS = 5


def due(call: Call, spare_share: float = _SPARE_SHARE) -> float:
    """When a call's answer should be ready."""
    return call.arrived + (1 - spare_share) * (call.deadline - call.arrived)


class DeadlineQueue:
    """Calls that wait for the same place to run, nearest deadline first."""

    def __init__(self) -> None:
        self.waiting: list[tuple[float, int, Call]] = []
        """A heap, so the last field of the first entry is the call at the front."""
        self._order = itertools.count()
        self._usual_seconds = _FIRST_GUESS_SECONDS  # The median length of a recent run.
        self._overloaded_until = self._last_busy = -math.inf

    def add(self, call: Call, now: float) -> None:
        """Queue a call."""
        if now - self._last_busy > _IDLE_SECONDS and self._is_idle():
            self._forget()
        call.queued_at = now
        rank = min(due(call), call.arrived + _LONGEST_DEFERRAL)
        heapq.heappush(self.waiting, (rank, next(self._order), call))

    def take(self, now: float) -> Call:
        """Remove the call at the front."""
        call = heapq.heappop(self.waiting)[-1]
        call.queued_seconds += now - call.queued_at
        return call

    def take_all(self, is_wanted: Callable[[Call], bool], now: float) -> list[Call]:
        """Remove some calls, wherever they are in the queue."""
        taken = [call for *_, call in self.waiting if is_wanted(call)]
        if gone := set(taken):
            self.waiting = sorted(entry for entry in self.waiting if entry[-1] not in gone)
        for call in taken:
            call.queued_seconds += now - call.queued_at
        return taken

    def is_too_late(self, call: Call, now: float, ahead: int = 0) -> bool:
        """Whether a waiting call should be refused, because it would end too late after so many others."""
        if now - call.queued_at < _NO_WAIT_SECONDS:
            return False
        spare_share = _SPARE_SHARE_UNDER_OVERLOAD if now < self._overloaded_until else _SPARE_SHARE
        return now + (ahead + 1) * self._usual_seconds > due(call, spare_share)

    def note_refusal(self, now: float) -> None:
        """Keep the queue short for a while."""
        self._overloaded_until = now + _OVERLOAD_SECONDS

    def note_run(self, began: float, now: float) -> None:
        """Learn how long a call runs."""
        # Equal steps up and down settle on the median, which a few very long calls do not move.
        self._usual_seconds *= 1.1 if now - began > self._usual_seconds else 1 / 1.1
        self._last_busy = now

    def _is_idle(self) -> bool:
        return not self.waiting

    def _forget(self) -> None:
        self._usual_seconds = _FIRST_GUESS_SECONDS


class Turns(DeadlineQueue):
    """A queue for a few threads, each of which runs one call at a time."""

    def __init__(self, size: int, has_spare: bool = False) -> None:
        """The spare turn is for a call that has under half the time left of any that runs."""
        super().__init__()
        self.running: dict[Call, float] = {}
        """The calls that have a turn, and since when."""
        self._size = self._full_size = size
        self._has_spare = has_spare
        self._misses = 0  # Up by two for a turn that ends past its deadline, and down by one for any other.
        self._narrow_until = -math.inf

    def has_turn_for(self, call: Call, now: float) -> bool:
        """Whether this call may run now."""
        if now > self._narrow_until:
            self._size = self._full_size
        if self._has_spare and len(self.running) == self._full_size:
            return all(2 * (call.deadline - now) < other.deadline - now for other in self.running)
        return len(self.running) < self._size

    def begin_turn(self, now: float) -> Call:
        """Give a turn to the call at the front."""
        call = self.take(now)
        self.running[call] = now
        return call

    def end_turn(self, call: Call, now: float) -> None:
        """When all turns are in use and over a third end too late, run one call fewer for a while.

        Calls share a core, so four of 15 ms each all miss a deadline of 50 ms that two would meet.
        """
        if now < call.deadline:
            self._misses = max(0, self._misses - 1)
        elif len(self.running) >= self._size:
            self._misses += 2
        if self._misses >= _MISSES_BEFORE_NARROWING:
            self._size, self._misses = max(1, self._size - 1), 0
            self._narrow_until = now + _NARROW_SECONDS
        self.note_run(self.running.pop(call), now)

    def _is_idle(self) -> bool:
        return not self.waiting and not self.running

    def _forget(self) -> None:
        super()._forget()
        self._size, self._misses = self._full_size, 0
