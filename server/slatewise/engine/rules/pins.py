"""Pins go into the timeline before any other item, so that caps and quotas see them coming."""

from slatewise.engine.rules.caps import bar
from slatewise.engine.rules.marks import Rules, marks_of
from slatewise.jit.bits import trailing_zeros
from slatewise.jit.kernel import kernel


@kernel
def place_pins(rules: Rules) -> int:
    """Returns the first pinned item that breaks a hard cap where it was asked for, or -1.

    Pins beyond the slate's end move up, in order. One that then breaks a hard cap is left out.
    """
    job = rules.job
    for pin in range(len(job.pinned)):
        slot = min(job.pin_slots[pin], len(job.top) - len(job.pinned) + pin)
        bar(rules, slot)
        marks = marks_of(rules, job.pinned[pin])
        if not marks & rules.hard:
            job.timeline[job.history + slot] = job.pinned[pin]
            job.relaxed_caps |= marks & rules.soft
            job.relaxed_slots += marks & rules.soft != 0
        elif slot == job.pin_slots[pin]:
            job.broken_cap = trailing_zeros(marks & rules.hard)
            return int(job.pinned[pin])
    return -1


@kernel
def move_pin_up(rules: Rules, slot: int) -> int:
    """For a slot that no other item fits: take out the next pin that does, or return -1."""
    timeline = rules.job.timeline
    for later in range(rules.job.history + slot + 1, len(timeline)):
        item = timeline[later]
        if item >= 0:
            timeline[later] = -1
            bar(rules, slot)
            if not marks_of(rules, item) & rules.hard:
                return int(item)
            timeline[later] = item
    return -1
