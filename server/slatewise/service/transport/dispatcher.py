"""A call's way from its arrival to its answer: queue it, read its message, run it, send the reply.

Light calls run on the loop's own thread, several in a row, which keeps the engine's code in the CPU's cache.
A call that is about to take long, or to wait for Redis, starts again on a thread of another lane.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

from slatewise.service.options import ServerOptions
from slatewise.service.transport.admission import DeadlineQueue, Turns
from slatewise.service.transport.calls import Call, Lane, Method, Outcome
from slatewise.service.transport.core import NoMessage, Rpc
from slatewise.service.transport.slow_callers import ReadWindow, cut_off_slow
from slatewise.service.transport.status import (
    CANCELLED,
    EXPIRED,
    QUEUE_FULL,
    TOO_LATE,
    WITHOUT_MESSAGE,
    CallEnded,
    report_bug,
)

_READS_AT_ONCE = 16
_RUN_SECONDS = 0.001
"""How long the loop runs calls before it sends their answers and looks for new ones."""
_SWEEP_SECONDS = 0.005
"""How often the calls that wait for a thread are all checked, and not only the first."""
_SETTLE_SECONDS = 0.05


class Dispatcher:
    """Only the loop's thread uses it, apart from `wait_for_counts`."""

    def __init__(self, options: ServerOptions, max_held_bytes: Callable[[], int]) -> None:
        """Once the messages that wait for a thread add up to `max_held_bytes`, no more are read."""
        self.in_flight: set[Call] = set()
        self.last_arrival = 0.0
        self._options, self._max_held_bytes = options, max_held_bytes
        self._most_waiting = options.most_calls
        self.queue = DeadlineQueue()
        self._reads_at_once = min(_READS_AT_ONCE, self._most_waiting)
        self._window = ReadWindow(self._reads_at_once)
        # The loop is one of the workers. If it is the only one, it lends its turn to a thread.
        # Without a spare turn, patient calls that wait for a silent Redis would keep out all the rest.
        workers, heavy = max(1, options.workers - 1), max(1, options.workers // 2)
        self._lanes = {Lane.WORKER: Turns(workers, has_spare=True), Lane.HEAVY: Turns(heavy)}
        self._threads = ThreadPoolExecutor(workers + 1 + heavy, "worker")
        self._held_bytes = 0
        self._next_sweep = 0.0
        self._may_run = self._may_read = True

    def admit_unary(self, method: Method, rpc: Rpc) -> None:
        """Take a new call of a unary method."""
        self.admit(Call(method, rpc, rpc.timeout))

    def admit(self, call: Call) -> None:
        """Take a new call, with or without its message."""
        self.in_flight.add(call)
        self.last_arrival = now = call.arrived
        waiting = len(self.queue.waiting)
        is_next = self._may_read and waiting < self._window.room()
        if not is_next and waiting >= self._options.max_queue:
            self._refuse(call, QUEUE_FULL, self.queue, now)
        elif is_next and call.message is None:
            self._read(call)
        else:
            self.queue.add(call, now)

    def run_light_calls(self) -> bool:
        """Serve the queue for a moment. Returns whether there is more to do at once."""
        queue, outcomes = self.queue, []
        now = perf_counter()
        stop = now + _RUN_SECONDS
        while queue.waiting and now < stop:
            call = queue.waiting[0][-1]
            ahead = self._window.taken() if call.message is None else 0
            if queue.is_too_late(call, now, ahead):
                self._refuse(queue.take(now), TOO_LATE, queue, now)
            elif call.message is not None and self._may_run:
                outcomes.append((call, call.method.run(queue.take(now))))
                queue.note_run(now, perf_counter())
            elif call.message is None and self._may_read and self._window.room():
                self._read(queue.take(now))
            else:
                break
            now = perf_counter()
        for call, outcome in outcomes:
            self._conclude(call, outcome)
        return now >= stop

    def tick(self, now: float) -> None:
        """Do what depends on the time alone."""
        self._window.pass_over_stalled(now, calls_wait=bool(self.queue.waiting))
        cut_off_slow(self._window.reading, now, self._options.receive_timeout, self._most_waiting)
        for turns in self._lanes.values():
            for call in turns.running:
                call.stop_if_abandoned()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            for lane in self._lanes:
                self._sweep(lane, now)

    def wait_for_counts(self) -> None:
        """On another thread: wait until the answers that are on their way have been counted.

        A caller may have its answer a moment before the loop hears that it was sent.
        """
        sending = {call for call in self.in_flight.copy() if call.is_answered}
        give_up = perf_counter() + _SETTLE_SECONDS
        while not sending.isdisjoint(self.in_flight) and perf_counter() < give_up:
            time.sleep(0.001)

    def _read(self, call: Call) -> None:
        call.start()
        self._window.enter(call.rpc)
        call.rpc.receive_only(partial(self._on_message, call))

    def _on_message(self, call: Call, message: bytes | NoMessage) -> None:
        self._window.leave(call.rpc, len(message) if isinstance(message, bytes) else 0)
        if isinstance(message, NoMessage):
            self._fail(call, call.abandoned() or WITHOUT_MESSAGE[message])
        elif len(self.queue.waiting) >= self._options.max_queue + self._reads_at_once:
            self._refuse(call, QUEUE_FULL, self.queue, perf_counter())
        else:
            call.message = message
            self.queue.add(call, perf_counter())

    def _conclude(self, call: Call, outcome: Outcome) -> None:
        try:
            if isinstance(outcome, Lane):
                self._move(call, outcome)
            elif isinstance(outcome, CallEnded):
                self._fail(call, outcome)
            elif (now := perf_counter()) >= call.deadline:
                self._fail(call, EXPIRED)
            else:
                response, account = outcome
                call.is_answered = True
                call.send(response, partial(self._on_sent, call, account, now - call.arrived))
        except Exception as error:  # The calls that ran beside it must still be answered.
            report_bug(error)

    def _on_sent(self, call: Call, account: Callable[[], None], seconds: float, was_sent: bool) -> None:
        try:
            if was_sent:
                call.method.count_success(call, seconds)
                account()
            else:
                call.method.count_failure(call, call.abandoned() or CANCELLED)
        finally:
            self.in_flight.remove(call)

    def _refuse(self, call: Call, status: CallEnded, queue: DeadlineQueue, now: float) -> None:
        if not call.rpc.cancelled:
            queue.note_refusal(now)
        self._fail(call, call.abandoned() or status)

    def _fail(self, call: Call, ended: CallEnded) -> None:
        try:
            call.start()
            call.method.count_failure(call, ended)
        finally:
            self.in_flight.remove(call)
            call.send_error(ended)

    def _move(self, call: Call, lane: Lane) -> None:
        turns, now = self._lanes[lane], perf_counter()
        if len(turns.waiting) >= self._options.max_queue and not turns.has_turn_for(call, now):
            self._refuse(call, QUEUE_FULL, turns, now)
            return
        call.lane = lane
        call.rpc.watch(call.stop_if_abandoned)
        self._held_bytes += len(call.message or b"")
        turns.add(call, now)
        self._advance(lane)

    def _sweep(self, lane: Lane, now: float) -> None:
        turns = self._lanes[lane]
        for call in turns.take_all(lambda call: _is_hopeless(call, turns, now), now):
            self._held_bytes -= len(call.message or b"")
            self._refuse(call, TOO_LATE, turns, now)
        self._advance(lane)

    def _advance(self, lane: Lane) -> None:
        """Hand out a lane's free turns."""
        turns, now = self._lanes[lane], perf_counter()
        while turns.waiting and turns.has_turn_for(call := turns.waiting[0][-1], now):
            self._held_bytes -= len(call.message or b"")
            if _is_hopeless(call, turns, now):
                self._refuse(turns.take(now), TOO_LATE, turns, now)
            else:
                self._threads.submit(self._run_on_thread, turns.begin_turn(now))
        self._may_run = self._options.workers > 1 or not self._lanes[Lane.WORKER].running
        self._may_read = self._may_run and self._held_bytes <= self._max_held_bytes()

    def _run_on_thread(self, call: Call) -> None:
        call.rpc.call_on_loop(partial(self._on_thread_done, call, call.method.run(call)))

    def _on_thread_done(self, call: Call, outcome: Outcome) -> None:
        lane = call.lane
        self._lanes[lane].end_turn(call, perf_counter())
        self._conclude(call, outcome)
        self._advance(lane)


def _is_hopeless(call: Call, turns: Turns, now: float) -> bool:
    return call.rpc.cancelled or turns.is_too_late(call, now)
