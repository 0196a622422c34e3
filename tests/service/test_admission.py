"""The order in which waiting calls get their turns."""

import math
import time
from functools import partial

import pytest

from slatewise.service.transport.admission import QUEUE_FULL, TOO_LATE, Call, Lanes


def queue_up(timeouts, max_queue=10):
    """Lanes whose one turn is taken, the call that has it, the waiting calls, and those resumed so far."""
    lanes, resumed = Lanes(1, max_queue), []
    running, *waiting = (Call(timeout, lanes) for timeout in (0.001, *timeouts))
    for call in (running, *waiting):
        lanes.main.ask(call, partial(resumed.append, call))
    return lanes, running, waiting, resumed


def test_near_deadlines_go_first_and_the_rest_keep_their_order():
    lanes, running, waiting, resumed = queue_up([math.inf, 600, 8, 4, math.inf])
    assert running.refusal is None  # However short its deadline, it found a free turn.
    for served in range(1, 6):
        lanes.leave(running)
        assert len(resumed) == served
        running = resumed[-1]
    assert [waiting.index(call) for call in resumed] == [3, 2, 0, 1, 4]
    assert all(call.refusal is None and call.queued_seconds > 0 for call in resumed)


def test_calls_that_are_too_late_or_too_many_are_refused_and_take_no_turn():
    lanes, running, (late, patient, extra), resumed = queue_up([0.01, 600, 600], max_queue=2)
    time.sleep(0.01)
    lanes.leave(running)
    assert resumed == [late, patient]
    assert (late.refusal, patient.refusal, extra.refusal) == (TOO_LATE, None, QUEUE_FULL)
    assert [call in lanes.main for call in (late, patient, extra)] == [False, True, False]


@pytest.mark.parametrize(("before", "refusal"), [([], None), ([0], TOO_LATE)], ids=["burst", "overload"])
def test_a_call_may_wait_for_most_of_its_timeout_unless_others_are_being_refused(before, refusal):
    lanes, running, (*_, call), _ = queue_up([*before, 5])
    call.arrived -= 20  # So four fifths of its timeout have passed.
    lanes.leave(running)
    assert call.refusal == refusal


@pytest.mark.parametrize(("timeout", "turns"), [(0, 1), (600, 4)])
def test_fewer_calls_run_at_once_when_they_all_end_too_late(timeout, turns):
    lanes = Lanes(4, 100)
    for _ in range(30):
        calls = [Call(600, lanes) for _ in range(5)]
        for call in calls:
            lanes.main.ask(call, lambda: None)
        running = sum(call in lanes.main for call in calls)
        for call in calls:
            call.deadline = call.arrived + timeout
            lanes.leave(call)
    assert running == turns
