"""Decides when a slot must go to an item that some rule needs, because waiting longer would be too late.

Rules state a deadline for each item that they still need. When the items due by some deadline are as many
as the free slots before it, the present slot must go to one of them. This is earliest-deadline scheduling,
done as late as possible, so that a quota which the slate meets anyway costs nothing.
"""

from slatewise.engine.kernels.context import Context, is_free
from slatewise.engine.kernels.rule import ActiveRule, rule_at
from slatewise.jit.arena import ints, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Ints


class Schedule(Struct):
    """A need is a set of items that one or more rules want. It is named by the first of those rules."""

    context: Context
    needs: Ints  # The addresses of the rules that name the open needs.
    need_count: int
    items_due: Ints  # By deadline: how many items, and how many needs have their first one then.
    needs_due: Ints

    # What `update_schedule` finds. An item should serve a need that is due by one of the `urgent`
    # deadlines, which are tried in order. If more items are due by `crowded` than there are slots, it
    # should serve up to `most_served` of those needs at once.
    urgent: Ints
    crowded: int
    most_served: int

    # The terms of the present search. With `serve_by` at 0, any item will do.
    serve_by: int
    must_serve: int


@kernel
def new_schedule(context: Context) -> Schedule:
    """A schedule with nothing due."""
    arena, schedule = context.arena, new(context.arena, Schedule)
    schedule.context = context
    if len(context.rules):
        schedule.needs, schedule.urgent = ints(arena, len(context.rules)), ints(arena, len(context.rules))
        schedule.items_due, schedule.needs_due = (
            ints(arena, context.slots + 1),
            ints(arena, context.slots + 1),
        )
    return schedule


@inline
def _earliest(context: Context, need: ActiveRule, nth: int) -> int:
    """When the nth further item of a need is due, or 0. One item serves every rule that has the need."""
    earliest = 0
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.params.item_set == need.params.item_set and nth < len(rule.deadlines):
            earliest = min(earliest or rule.deadlines[nth], rule.deadlines[nth])
    return earliest


@kernel
def _collect_needs(schedule: Schedule) -> None:
    context, schedule.need_count = schedule.context, 0
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        rule.due = _earliest(context, rule, 0)
        is_new = rule.due > 0
        for address in schedule.needs[: schedule.need_count]:
            is_new &= at(address, ActiveRule).params.item_set != rule.params.item_set
        if is_new:
            schedule.needs[schedule.need_count] = location(rule)
            schedule.need_count += 1


@kernel
def update_schedule(schedule: Schedule) -> int:
    """Work out what the present slot owes the rules. Returns how many deadlines are `urgent`."""
    _collect_needs(schedule)
    if schedule.need_count == 0:
        return 0
    context, items_due, needs_due = schedule.context, zeroed(schedule.items_due), zeroed(schedule.needs_due)
    for address in schedule.needs[: schedule.need_count]:
        need = at(address, ActiveRule)
        needs_due[need.due] += 1
        nth, deadline = 0, need.due
        while deadline:
            items_due[deadline] += 1
            nth += 1
            deadline = _earliest(context, need, nth)
    urgent = excess = worst_excess = needs = urgent_needs = 0
    for deadline in range(context.slot + 1, context.slots + 1):
        excess += items_due[deadline] - is_free(context, deadline - 1)
        needs += needs_due[deadline]
        if excess >= 0 and needs > urgent_needs:
            schedule.urgent[urgent], urgent_needs = deadline, needs
            urgent += 1
        if excess >= worst_excess:
            worst_excess, schedule.crowded, schedule.most_served = excess, deadline, min(excess + 1, needs)
    return urgent


@kernel
def serves_schedule(schedule: Schedule, item: int) -> bool:
    """Whether an item meets the terms of the present search."""
    urgent = served = 0
    for address in schedule.needs[: schedule.need_count]:
        need = at(address, ActiveRule)
        if need.matches[item]:
            urgent += need.due <= schedule.serve_by
            served += need.due <= max(schedule.serve_by, schedule.crowded)
    return urgent > 0 and served >= schedule.must_serve


@kernel
def rule_served(schedule: Schedule, item: int) -> int:
    """The rule that an item was forced in for: of those that it serves, the one with the least slack."""
    context, tightest, least = schedule.context, 0, schedule.context.slots + 1
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if (
            len(rule.deadlines)
            and rule.due <= schedule.serve_by
            and rule.matches[item]
            and rule.slack < least
        ):
            tightest, least = index, rule.slack
    return tightest
