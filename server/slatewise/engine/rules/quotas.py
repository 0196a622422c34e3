"""Which quotas must be served in one slot, because waiting any longer would miss one.

Each item that is still owed gets a deadline. When the items due by some deadline are as many as the
free slots before it, this slot must go to one of them.
"""

from slatewise.engine.column import has_value
from slatewise.engine.rules.marks import (
    COUNT,
    GROUP,
    SPAN,
    Rules,
    column_for,
    quota_bit,
)
from slatewise.engine.rules.spacing import find_latest_slots
from slatewise.jit.arena import flags, ints, new, zeroed
from slatewise.jit.bits import count_ones
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Bytes, Ints


class Quotas(Struct):
    rules: Rules
    supply: Ints  # by quota: the eligible candidates with its value
    holds: Bytes  # scratch for `find_latest_slots`
    latest: Ints
    deadlines: Ints  # of one group's owed items, earliest first
    due: Ints  # by deadline, in slots from the slate's start: how many items
    due_marks: Ints  # and for which groups
    # What `schedule` leaves: an item should have one of the `urgent` marks, tried in this order,
    # and as many of the `crowded` marks as it can, up to `overlap`.
    urgent: Ints
    crowded: int
    overlap: int


@kernel
def new_quotas(rules: Rules) -> Quotas:
    """Count what there is to meet the quotas with."""
    job = rules.job
    quotas, table, slots = new(job.arena, Quotas), job.setup.quotas, len(job.top)
    quotas.rules, quotas.supply, quotas.urgent = (
        rules,
        ints(job.arena, len(table)),
        ints(job.arena, len(table)),
    )
    quotas.deadlines, quotas.due = ints(job.arena, slots), ints(job.arena, slots + 1)
    quotas.due_marks, quotas.latest = ints(job.arena, slots + 1), ints(job.arena, slots)
    quotas.holds = flags(job.arena, len(job.timeline))
    for quota in range(len(table)):
        column, code, supply = column_for(rules, table, quota), rules.quota_codes[quota], 0
        for item in job.eligible:
            supply += has_value(column, item, code)
            if supply == 2 * slots:  # enough, whatever is placed already
                break
        quotas.supply[quota] = supply
    return quotas


@inline
def _within(rules: Rules, quota: int) -> int:
    slots = len(rules.job.top)
    return int(min(rules.job.setup.quotas[quota, SPAN] or slots, slots))


@kernel
def _placed(rules: Rules, quota: int, slots: int) -> int:
    """How many items in the first `slots` slots have the quota's value, pins included."""
    job, count = rules.job, 0
    column, code = column_for(rules, job.setup.quotas, quota), rules.quota_codes[quota]
    for item in job.timeline[job.history : job.history + slots]:
        count += item >= 0 and has_value(column, item, code)
    return count


@kernel
def shortfall(rules: Rules, quota: int) -> int:
    """How many more items a quota wants."""
    return int(max(0, rules.job.setup.quotas[quota, COUNT] - _placed(rules, quota, _within(rules, quota))))


@kernel
def served(rules: Rules, marks: int, slot: int) -> int:
    """Of the quotas with these marks that still want an item in `slot`, the one with the least slack."""
    table, tightest, least = rules.job.setup.quotas, 0, len(rules.job.top) + 1
    for quota in range(len(table)):
        within, wanted = _within(rules, quota), shortfall(rules, quota)
        if marks & quota_bit(table[quota, GROUP]) and slot < within and wanted and within - wanted < least:
            tightest, least = quota, within - wanted
    return tightest


@kernel
def _add_deadlines(quotas: Quotas, group: int, slot: int) -> int:
    """Enter the items that one value still owes, and count them. An item serves all quotas on its value."""
    rules, deadlines, owed = quotas.rules, quotas.deadlines, 0
    table = rules.job.setup.quotas
    for quota in range(group, len(table)):
        within = _within(rules, quota)
        wanted = shortfall(rules, quota) if table[quota, GROUP] == group and slot < within else 0
        if wanted == 0:
            continue
        wanted = min(wanted, quotas.supply[quota] - _placed(rules, quota, len(deadlines)), within - slot)
        latest = quotas.latest[: max(wanted, 0)]
        if not find_latest_slots(rules, quota, slot, within, rules.hard | rules.soft, quotas.holds, latest):
            find_latest_slots(rules, quota, slot, within, rules.hard, quotas.holds, latest)
        for index in range(wanted):
            deadline = latest[index] + 1
            deadlines[index] = min(deadline, deadlines[index]) if index < owed else deadline
        owed = max(owed, wanted)
    for deadline in deadlines[:owed]:
        quotas.due[deadline] += 1
        quotas.due_marks[deadline] |= quota_bit(group)
    return owed


@kernel
def schedule(quotas: Quotas, slot: int) -> int:
    """Work out what a free slot owes the quotas. Returns how many entries `urgent` has."""
    job = quotas.rules.job
    zeroed(quotas.due)
    zeroed(quotas.due_marks)
    owed = 0
    for quota in range(len(job.setup.quotas)):
        owed += _add_deadlines(quotas, quota, slot) if job.setup.quotas[quota, GROUP] == quota else 0
    count = excess = marks = worst = 0
    for deadline in range(slot + 1, len(quotas.due) if owed else 0):
        excess += quotas.due[deadline] - (job.timeline[job.history + deadline - 1] < 0)
        marks |= quotas.due_marks[deadline]
        if excess >= 0 and (count == 0 or quotas.urgent[count - 1] != marks):
            quotas.urgent[count] = marks
            count += 1
        if excess >= worst:
            worst, quotas.crowded, quotas.overlap = excess, marks, min(excess + 1, count_ones(marks))
    return count
