"""The order in which waiting calls get their turns. The tests give the queues their times."""

import math
from time import perf_counter

import pytest

from slatewise.service.transport.admission import DeadlineQueue, Turns
from slatewise.service.transport.calls import Call


def queued(queue, timeout, now):
    call = Call(None, None, timeout)
    call.arrived, call.deadline = now, now + timeout
    queue.add(call, now)
    return call


def run_for(turns, seconds, now):
    """Run one call alone, and tell when it ended."""
    queued(turns, 600, now)
    turns.end_turn(turns.begin_turn(now), now + seconds)
    return now + seconds


def test_near_deadlines_go_first_and_the_rest_keep_their_order():
    queue = DeadlineQueue()
    calls = [queued(queue, timeout, 0) for timeout in (math.inf, 600, 8, 4, math.inf)]
    assert [calls.index(queue.take(1)) for _ in calls] == [3, 2, 0, 1, 4]
    assert [call.queued_seconds for call in calls] == [1] * 5


def test_a_call_without_a_deadline_is_not_passed_over_for_ever():
    queue = DeadlineQueue()
    patient = queued(queue, math.inf, 0)
    queued(queue, 0.05, 11)
    assert queue.take(11) is patient


def test_a_call_that_has_not_waited_is_never_too_late():
    queue = DeadlineQueue()
    call = queued(queue, 0.0001, now := perf_counter())
    assert not queue.is_too_late(call, now)
    assert queue.is_too_late(call, now + 0.01)


@pytest.mark.parametrize(("refused_ago", "is_refused"), [(5, False), (0.01, True)], ids=["burst", "overload"])
def test_a_call_may_wait_for_most_of_its_timeout_unless_others_are_being_refused(refused_ago, is_refused):
    queue = DeadlineQueue()
    call = queued(queue, 25, 0)
    queue.note_refusal(20 - refused_ago)
    assert queue.is_too_late(call, 20) == is_refused


@pytest.mark.parametrize(("pause", "is_refused"), [(0, True), (7, False)])
def test_slow_calls_say_nothing_of_those_after_a_pause(pause, is_refused):
    turns, now = Turns(2), 0
    for _ in range(100):
        now = run_for(turns, 0.24, now)
    call = queued(turns, 0.1, now + pause)
    assert turns.is_too_late(call, now + pause + 0.02) == is_refused


@pytest.mark.parametrize(("timeout", "pause", "expected"), [(0.01, 0, 1), (600, 0, 4), (0.01, 1, 4)])
def test_fewer_calls_run_at_once_while_they_all_end_too_late(timeout, pause, expected):
    turns, now = Turns(4), 0

    def fill():
        while turns.has_turn_for(queued(turns, timeout, now), now):
            turns.begin_turn(now)
        turns.take(now)
        return list(turns.running)

    for _ in range(30):
        running = fill()
        now += 0.02
        for call in running:
            turns.end_turn(call, now)
    now += pause
    assert len(fill()) == expected
