"""Chooses the item for one free slot.

Hard objections always hold. Within them the order of precedence is: items that a rule needs by now, then
soft objections, then the turn of a candidate without a vector, and last the strategy's gain. Each level
is a function here. It sets the terms of a search, and loosens them if the level below finds nothing.
"""

from slatewise.engine.kernels.context import EMPTY, PINNED, Context, charge
from slatewise.engine.kernels.deadlines import rule_served, serves_schedule, update_schedule
from slatewise.engine.kernels.lazy_greedy import LazyGreedy, highest_gain, highest_score, is_allowed
from slatewise.engine.kernels.max_tree import is_open, reopen
from slatewise.engine.kernels.ranking import outranks
from slatewise.engine.kernels.rule import (
    ALLOWED,
    FINAL,
    SOFT,
    ActiveRule,
    count_relaxed,
    first_objector,
    objection,
    rule_at,
)
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, at
from slatewise.jit.types import Indices

# Why an item has its slot. BY_RULE + 2i stands for rule i, and one more for that rule giving way.
BY_GAIN, BY_PIN, BY_MISSING_VECTOR, BY_RULE = range(4)


class Selection(Struct):
    """One run of the slot loop."""

    context: Context
    greedy: LazyGreedy
    compares: bool  # The strategy reads similarities.
    waiting: Indices  # The candidates without a vector that are not placed yet, in score order.


@kernel
def _has_its_turn(selection: Selection, item: int) -> bool:
    """Whether a waiting candidate has reached the slot that its score earns.

    It has when at least as many worse items have gone before it as better ones are still to come.
    """
    context, greedy, overtaken = selection.context, selection.greedy, 0
    earlier = context.timeline[: context.history + context.slot]
    charge(context, 2 * (len(context.eligible) + len(earlier)))
    for shown in earlier:
        other = context.space.source[shown]
        overtaken += other >= 0 and context.status[other] != PINNED and outranks(context.scores, item, other)
    for other in context.eligible:
        if outranks(context.scores, other, item) and is_open(greedy.tree, other):
            overtaken -= is_allowed(greedy, other)
            if overtaken < 0:
                return False
    return True


@kernel
def _best_allowed(selection: Selection) -> int:
    """The choice under the present terms, or EMPTY."""
    greedy, waiting = selection.greedy, EMPTY
    for item in selection.waiting:
        if is_allowed(greedy, item):
            waiting = item
            break
    if waiting != EMPTY and not selection.context.policy.missing_last and _has_its_turn(selection, waiting):
        return waiting
    nothing_to_compare = selection.compares and greedy.run.first == greedy.run.last
    best = highest_score(greedy) if nothing_to_compare else highest_gain(greedy)
    if greedy.tree.any_aside:
        reopen(greedy.tree)
    return waiting if best == EMPTY else best


@kernel
def _waive_all(greedy: LazyGreedy, strength: int) -> None:
    for address in greedy.quick_rules:
        at(address, ActiveRule).waived = strength


@kernel
def _best_within_soft_rules(selection: Selection) -> int:
    """When nothing satisfies every soft rule, each in turn is kept if something still fits with it."""
    greedy = selection.greedy
    _waive_all(greedy, ALLOWED)
    greedy.objections = 0
    item = _best_allowed(selection)
    if item != EMPTY or not greedy.objections & (1 << SOFT):
        return item
    _waive_all(greedy, SOFT)
    item = _best_allowed(selection)
    if item == EMPTY:
        return item
    for address in greedy.quick_rules:
        rule = at(address, ActiveRule)
        rule.waived = ALLOWED
        if objection(rule, item) != ALLOWED or len(selection.waiting):
            other = _best_allowed(selection)
            if other == EMPTY:
                rule.waived = SOFT
            else:
                item = other
    return item


@kernel
def _best_on_schedule(selection: Selection) -> int:
    """An item that a rule needs by now, from the most urgent need that any item can serve; or else any."""
    schedule = selection.greedy.schedule
    for urgency in range(update_schedule(schedule)):
        schedule.serve_by = schedule.urgent[urgency]
        for must_serve in range(schedule.most_served if urgency == 0 else 1, 0, -1):
            schedule.must_serve = must_serve
            item = _best_within_soft_rules(selection)
            if item != EMPTY:
                return item
    schedule.serve_by = 0
    return _best_within_soft_rules(selection)


@kernel
def _reason(selection: Selection, item: int) -> int:
    """Why an item has the slot. It is found by searching again with no rule in force."""
    context, greedy, schedule = selection.context, selection.greedy, selection.greedy.schedule
    relaxed = first_objector(context, item, SOFT, SOFT)
    if relaxed != EMPTY:
        return BY_RULE + 2 * relaxed + 1
    rules, serve_by = greedy.quick_rules, schedule.serve_by
    greedy.quick_rules, schedule.serve_by = rules[:0], 0
    rival = _best_allowed(selection)
    greedy.quick_rules, schedule.serve_by = rules, serve_by
    if rival != EMPTY and rival != item:
        if serve_by and not serves_schedule(schedule, rival):
            return BY_RULE + 2 * rule_served(schedule, item)
        for index in range(len(context.rules)):
            rule = rule_at(context, index)
            if not rule.params.compares and rule.waived < objection(rule, rival) <= FINAL:
                return BY_RULE + 2 * index
    return BY_GAIN if is_open(greedy.tree, item) else BY_MISSING_VECTOR


@inline
def _stop_waiting(selection: Selection, item: int) -> None:
    waiting, kept = selection.waiting, 0
    charge(selection.context, len(waiting))
    for other in waiting:
        waiting[kept] = other
        kept += other != item
    selection.waiting = waiting[:kept]


@kernel
def choose(selection: Selection) -> int:
    """The item for the present slot, or EMPTY if none fits. Records any rule that gave way, and why."""
    context = selection.context
    item = _best_on_schedule(selection) if len(context.rules) else _best_allowed(selection)
    if item == EMPTY:
        return item
    if selection.greedy.objections & (1 << SOFT):
        count_relaxed(context, item)
    if context.explain:
        context.reasons[context.slot] = _reason(selection, item)
    if not is_open(selection.greedy.tree, item):
        _stop_waiting(selection, item)
    return item
