"""Which values a cap has no room for in one slot, given the history, the slate and the pins ahead."""

from slatewise.engine.column import values_of
from slatewise.engine.rules.marks import ANY_VALUE, ATTRIBUTE, COUNT, NO_ITEM, SPAN, Rules, column_for
from slatewise.jit.kernel import kernel


@kernel
def _bar_full_values(rules: Rules, cap: int, start: int, end: int) -> None:
    """Mark the values that have reached the cap in `timeline[start:end]`."""
    caps, items = rules.job.setup.caps, rules.job.timeline[start:end]
    column, base, only = column_for(rules, caps, cap), rules.base[caps[cap, ATTRIBUTE]], rules.cap_codes[cap]
    codes, tally, marks, most = column.codes, rules.tally[base:], rules.marks[base:], caps[cap, COUNT]
    for item in items:
        for position in values_of(column, item) if item >= 0 else range(0):
            code = codes[position]
            tally[code] += 1
            if tally[code] == most and (only == ANY_VALUE) | (only == code):
                if not marks[code] & ~rules.lasting:
                    rules.barred[rules.barred_count] = base + code
                    rules.barred_count += 1
                marks[code] |= 1 << cap
    for item in items:
        for position in values_of(column, item) if item >= 0 else range(0):
            tally[codes[position]] = 0


@kernel
def bar(rules: Rules, slot: int) -> None:
    """Set the caps' marks for an empty slot."""
    for value in rules.barred[: rules.barred_count]:
        rules.marks[value] &= rules.lasting
    rules.barred_count = 0
    job = rules.job
    caps, timeline, here = job.setup.caps, job.timeline, job.history + slot
    for cap in range(len(caps)):
        window = caps[cap, SPAN]
        if rules.cap_codes[cap] == NO_ITEM:
            continue
        if window == 0:
            _bar_full_values(rules, cap, job.history, len(timeline) if len(job.pinned) else here)
        # Of the windows that hold this slot, the fullest end here or at a pin.
        for end in range(here, min(here + window, len(timeline) if len(job.pinned) else here + 1)):
            if end == here or timeline[end] >= 0:
                _bar_full_values(rules, cap, max(0, end + 1 - window), end + 1)
