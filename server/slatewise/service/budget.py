"""The budget of a server's call, which tells from the work ahead which lane the call belongs in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.request import Catalog, Found
from slatewise.service.transport.admission import due
from slatewise.service.transport.calls import Call, Lane, NeedsLane
from slatewise.service.transport.status import CallEnded

LIGHT_WORK = 15_000_000
"""A call that is likely to need more work than this leaves the loop. In practice it is 2 to 5 ms."""
HEAVY_WORK = 50_000_000
"""A call that is likely to need more work than this, up to 50 ms, runs in the heavy lane."""

_LIKELY_SHARE = 0.2
"""Selection is lazy, and seldom needs more than this share of its worst case."""


class CallBudget(Budget):
    """Moves a long call out of the way of short ones, and stops one that is abandoned."""

    __slots__ = ("call",)

    def __init__(self, limits: Limits, call: Call) -> None:
        Budget.__init__(self, limits)
        self.call = call

    @property
    def spent(self) -> float:
        """The work so far."""
        return self.limits.max_work - self.work

    def spend(self, work: float, memory: float = 0) -> None:
        """See `Budget.spend`."""
        Budget.spend(self, work, memory)
        if self.limits.max_work - self.work > LIGHT_WORK:
            self.expect(0)

    def expect(self, work: float) -> None:
        """Return if the call may go on, in its lane, to do so much more work. Otherwise raise."""
        total = self.spent + work
        self._require(Lane.HEAVY if total > HEAVY_WORK else Lane.WORKER if total > LIGHT_WORK else Lane.LOOP)

    def leave_loop(self) -> None:
        """Return if the call runs on a thread, and its caller still waits. Otherwise raise."""
        self._require(Lane.WORKER)

    def before_waiting(self) -> float:
        """See `Budget.before_waiting`."""
        self.leave_loop()
        return due(self.call) - perf_counter()

    @contextmanager
    def long_work(self, work: float) -> Iterator[bytearray]:
        """See `Budget.long_work`."""
        self.expect(_LIKELY_SHARE * work)
        try:
            yield self.call.stop
        finally:
            if self.call.stop[0]:
                self._require_caller()  # This replaces the engine's error, which would blame a limit.

    def _require(self, lane: Lane) -> None:
        self._require_caller()
        if lane > self.call.lane:
            raise NeedsLane(lane)

    def _require_caller(self) -> None:
        if ended := self.call.abandoned():
            raise CallEnded.by(ended)


class TimedCatalog:
    """A catalog that adds the time of each lookup to the call whose budget pays for it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @property
    def dim(self) -> int | None:
        return self._catalog.dim

    @property
    def attributes(self) -> tuple[str, ...] | None:
        return self._catalog.attributes

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        assert isinstance(budget, CallBudget)
        began = perf_counter()
        try:
            return self._catalog.lookup(ids, embeddings, attributes, budget)
        finally:
            budget.call.lookup_seconds += perf_counter() - began
