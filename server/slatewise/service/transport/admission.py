"""Who runs next: a few calls at a time, the most urgent first, and none that would finish too late.

A queue that serves every call in order fails under overload, because each call reaches the front just as
its caller gives up. Here a waiting call is refused as soon as it could no longer finish in time, so all the
work that is done is of use. As in CoDel, a passing burst may use most of the timeout, but while refusals
go on, the queue is kept short. A call that finds a free turn is never refused.
"""

import heapq
import itertools
import threading
from collections.abc import Callable
from time import perf_counter

import grpc

QUEUE_FULL = "overloaded: the server's queue is full; retry later or on another replica"
TOO_LATE = "overloaded: the call would wait too long for its deadline; retry later or on another replica"

_SPARE_SHARE = 0.1
"""So much of a timeout is kept, so that a refusal arrives in time for the caller to fall back."""
_SPARE_SHARE_UNDER_OVERLOAD = 0.4
"""Under overload, calls also wait where the server cannot see it."""
_OVERLOAD_SECONDS = 0.1
"""How long after a refusal the server still counts as overloaded."""
_LONGEST_DEFERRAL = 10
"""Seconds after which even a call without a deadline goes ahead of every new one."""
_MISSES_BEFORE_NARROWING = 10
_NARROW_SECONDS = 5


class Call:
    """One unary call, or one message of a stream. Times are those of `perf_counter`."""

    __slots__ = (
        "arrived",
        "context",
        "deadline",
        "lanes",
        "lookup_seconds",
        "queued_seconds",
        "receive_seconds",
        "refusal",
    )

    context: grpc.ServicerContext
    """Set by the handler."""

    def __init__(self, timeout: float, lanes: "Lanes") -> None:
        self.lanes = lanes
        self.arrived = perf_counter()
        self.deadline = self.arrived + timeout
        self.queued_seconds = 0.0
        """How long it has waited for turns."""
        self.receive_seconds: float | None = None
        """The rest of the time before work on its answer began, if that has."""
        self.lookup_seconds = 0.0
        self.refusal: str | None = None
        """Why it was given no turn."""

    def due(self, overloaded: bool = False) -> float:
        """When its answer should be ready."""
        spare = _SPARE_SHARE_UNDER_OVERLOAD if overloaded else _SPARE_SHARE
        return self.arrived + (1 - spare) * (self.deadline - self.arrived)

    def is_abandoned(self) -> bool:
        """Whether nobody waits for the answer any more."""
        return perf_counter() >= self.deadline or not self.context.is_active()


Resume = Callable[[], object]


class Turns:
    """A semaphore for calls, with a bounded queue in order of deadline."""

    def __init__(self, size: int, max_waiting: int) -> None:
        self._size = self._full_size = size
        self._max_waiting = max_waiting
        self._lock = threading.Lock()
        self._held_since: dict[Call, float] = {}
        self._waiting: list[tuple[float, int, float, Call, Resume]] = []  # A heap.
        self._order = itertools.count()
        self._usual_seconds = 0.001  # The median length of a recent turn.
        self._misses = 0  # Up by two for a turn that ends past its deadline, and down by one for any other.
        self._narrow_until = self._overloaded_until = 0.0

    def __contains__(self, call: Call) -> bool:
        return call in self._held_since

    def ask(self, call: Call, resume: Resume) -> bool:
        """Give the call a turn, or set its `refusal`.

        Returns True if that happened at once. Otherwise another thread calls `resume` when it has.
        """
        now = perf_counter()
        with self._lock:
            if len(self._held_since) < self._size:
                self._held_since[call] = now
            elif len(self._waiting) < self._max_waiting:
                rank = min(call.due(), call.arrived + _LONGEST_DEFERRAL)
                heapq.heappush(self._waiting, (rank, next(self._order), now, call, resume))
                return False
            else:
                call.refusal, self._overloaded_until = QUEUE_FULL, now + _OVERLOAD_SECONDS
        return True

    def wait(self, call: Call) -> None:
        """Block until the call has a turn or a `refusal`."""
        undecided = threading.Lock()
        undecided.acquire()
        if not self.ask(call, undecided.release):
            undecided.acquire()

    def give_back(self, call: Call) -> None:
        """End the call's turn, if it has one."""
        with self._lock:
            if (since := self._held_since.pop(call, None)) is None:
                return
            now = perf_counter()
            # Equal steps up and down settle on the median, which a few very long calls do not move.
            self._usual_seconds *= 1.1 if now - since > self._usual_seconds else 1 / 1.1
            if now < call.deadline:
                self._misses = max(0, self._misses - 1)
            elif len(self._held_since) + 1 >= self._size:
                self._note_miss(now)
        if self._waiting:
            self.advance()

    def advance(self) -> None:
        """Refuse the calls at the front that are too late, and hand out the free turns."""
        decided = []
        with self._lock:
            now = perf_counter()
            if now > self._narrow_until:
                self._size = self._full_size
            while self._waiting:
                _, _, asked, call, resume = self._waiting[0]
                if now + self._usual_seconds > call.due(overloaded=now < self._overloaded_until):
                    call.refusal, self._overloaded_until = TOO_LATE, now + _OVERLOAD_SECONDS
                elif len(self._held_since) < self._size:
                    self._held_since[call] = now
                else:
                    break
                heapq.heappop(self._waiting)
                call.queued_seconds += now - asked
                decided.append(resume)
        for resume in decided:
            resume()

    def _note_miss(self, now: float) -> None:
        """When all turns are in use and over a third end too late, run one call fewer for a while.

        Calls share a core, so four of 15 ms each all miss a deadline of 50 ms that two would meet.
        """
        self._misses += 2
        if self._misses >= _MISSES_BEFORE_NARROWING:
            self._size, self._misses = max(1, self._size - 1), 0
            self._narrow_until = now + _NARROW_SECONDS


class Lanes:
    """Every call starts in the main lane. Heavy ones move to a lane of their own, with half as many turns."""

    def __init__(self, workers: int, max_queue: int) -> None:
        self.main = Turns(workers, max_queue)
        self.in_flight: set[Call] = set()
        """The calls that are queued or running."""
        self.stop_flags: dict[Call, bytearray] = {}
        """The flags of the long selections under way."""
        self._heavy = Turns(max(1, workers // 2), workers + max_queue)
        self._waiting_bytes: dict[Call, float] = {}

    def move_to_heavy(self, call: Call, held_bytes: float, max_bytes: float) -> None:
        """Trade the call's turn for one in the heavy lane, or set its `refusal`.

        Once the calls that wait there hold `max_bytes`, a further one keeps its turn while it waits.
        That leaves the rest in the main queue, where they hold little.
        """
        if call in self._heavy:
            return
        self._waiting_bytes[call] = held_bytes
        if sum(self._waiting_bytes.copy().values()) <= max_bytes:
            self.main.give_back(call)
        self._heavy.wait(call)
        del self._waiting_bytes[call]
        self.main.give_back(call)

    def leave(self, call: Call) -> None:
        """Give back whatever the call holds."""
        self.in_flight.discard(call)
        self.main.give_back(call)
        if call in self._heavy:
            self._heavy.give_back(call)

    def drop_hopeless(self) -> None:
        """Stop the selections that nobody waits for, and refuse the waiting calls that are too late."""
        for call, flag in self.stop_flags.copy().items():
            flag[0] = call.is_abandoned()
        self.main.advance()
        self._heavy.advance()
