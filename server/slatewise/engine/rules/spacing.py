"""How late a quota's items can come, when windowed caps keep them apart and pins take slots."""

from slatewise.engine.column import has_value
from slatewise.engine.job import charge
from slatewise.engine.rules.marks import ANY_VALUE, ATTRIBUTE, COUNT, SPAN, Rules, column_for
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Bytes, Ints


@inline
def _caps_on(rules: Rules, quota: int) -> int:
    """A bit for each windowed cap that covers the quota's value."""
    caps, attribute, bits = rules.job.setup.caps, rules.job.setup.quotas[quota, ATTRIBUTE], 0
    for cap in range(len(caps)):
        covers = (rules.cap_codes[cap] == ANY_VALUE) | (rules.cap_codes[cap] == rules.quota_codes[quota])
        bits |= (covers & (caps[cap, ATTRIBUTE] == attribute) & (caps[cap, SPAN] > 0)) << cap
    return bits


@inline
def _has_room(holds: Bytes, here: int, window: int, most: int) -> bool:
    """Whether every window around an empty position holds fewer than `most` of the value."""
    count = 0
    for position in range(max(0, here + 1 - window), min(here + window, len(holds))):
        count += holds[position] - (holds[position - window] if position > here and position >= window else 0)
        if count >= most:
            return False
    return True


@kernel
def find_latest_slots(
    rules: Rules, quota: int, slot: int, within: int, kept: int, holds: Bytes, latest: Ints
) -> bool:
    """Fill `latest` with ascending free slots from `slot` on, each as late as the `kept` caps allow.

    Returns whether there are enough. If not, the first few are `slot` itself: they are overdue.
    """
    job, left = rules.job, len(latest)
    caps, timeline, binding = job.setup.caps, job.timeline, kept & _caps_on(rules, quota)
    column, code = column_for(rules, job.setup.quotas, quota), rules.quota_codes[quota]
    for position in range(len(timeline) if binding else 0):
        holds[position] = timeline[position] >= 0 and has_value(column, timeline[position], code)
    for here in range(job.history + within - 1, job.history + slot - 1, -1):
        if left == 0:
            break
        fits = timeline[here] < 0
        for cap in range(len(caps) if binding else 0):
            if fits and binding >> cap & 1:
                charge(job, 10 + 2 * min(caps[cap, SPAN], len(timeline)))
                fits = _has_room(holds, here, caps[cap, SPAN], caps[cap, COUNT])
        if fits:
            left -= 1
            holds[here], latest[left] = 1, here - job.history
    for index in range(left):
        latest[index] = slot
    return left == 0
