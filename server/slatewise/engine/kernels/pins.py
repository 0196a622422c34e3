"""Pins go into the timeline before any other item, so that rules see them coming."""

from slatewise.engine.kernels.context import EMPTY, OPEN, PINNED, Context, copy_into, slate_of
from slatewise.engine.kernels.rule import FINAL, HARD, call_rule, count_relaxed, first_objector, rule_at
from slatewise.jit.arena import filled, ints
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Ints


@kernel
def keep_eligible_pins(context: Context) -> None:
    """Drop the pins of candidates that were removed after their ids were checked."""
    kept = 0
    for pin, item in enumerate(context.pinned):
        context.pinned[kept], context.pin_slots[kept] = item, context.pin_slots[pin]
        kept += context.status[item] == PINNED
    context.pins_dropped += len(context.pinned) - kept
    context.pinned, context.pin_slots = context.pinned[:kept], context.pin_slots[:kept]


@kernel
def _turn_to(context: Context, slot: int) -> None:
    """Turn the quick rules that may object to an empty slot."""
    context.slot = slot
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.params.objects and rule.params.advance and not rule.params.compares:
            call_rule(rule.params.advance, rule, rule.state)


@kernel
def rule_against(context: Context, item: int, slot: int) -> int:
    """The first rule with a hard objection to a pinned item in an empty slot, or EMPTY."""
    _turn_to(context, slot)
    return first_objector(context, item, HARD, FINAL)


@kernel
def _place_in(context: Context, items: Ints, slots: Ints, may_refuse: bool) -> None:
    """Place required pins and then optional ones, each unless it breaks a hard rule.

    An optional pin that does becomes an ordinary candidate, if it meets `min_score`.
    """
    for optional in range(2):
        for pin, item in enumerate(items):
            if context.is_optional_pin[item] != optional:
                continue
            rule = rule_against(context, item, slots[pin])
            if rule == EMPTY:
                slate_of(context)[slots[pin]] = item
            elif optional:
                context.status[item] = OPEN if context.scores[item] >= context.policy.min_score else PINNED
            elif may_refuse:
                context.refused_pin, context.refused_by = item, rule
                return


@kernel
def place_pins(context: Context) -> Ints:
    """Returns a copy of the slate with its pins. Sets `refused_pin` if one breaks a hard rule where it is.

    Pins within the slate go first. Those beyond its end then take the last empty slots, in order, and one
    that breaks a hard rule there is left out.
    """
    slate, within = slate_of(context), 0
    for slot in context.pin_slots:
        within += slot < context.slots
    _place_in(context, context.pinned[:within], context.pin_slots[:within], True)
    if within < len(context.pinned) and context.refused_pin == EMPTY:
        last_slots, slot = ints(context.arena, len(context.pinned) - within), context.slots - 1
        for pin in range(len(last_slots) - 1, -1, -1):
            while slate[slot] != EMPTY:
                slot -= 1
            last_slots[pin], slot = slot, slot - 1
        _place_in(context, context.pinned[within:], last_slots, False)
    return copy_into(slate, ints(context.arena, context.slots))


@kernel
def place_pins_as_in(context: Context, other_slate: Ints) -> None:
    """Put the pins where the slate of an earlier run has them."""
    for slot, item in enumerate(other_slate):
        if context.status[item] == PINNED:
            slate_of(context)[slot] = item


@kernel
def move_pin_up(context: Context, slot: int) -> int:
    """For a slot that no other item fits, take out a later pin that does. Returns it, or EMPTY.

    If only pins are left, the slate ends before some of them. Those go first, so that the others can stay.
    """
    slate, end = slate_of(context), slot
    for item in slate[slot:]:
        end += item != EMPTY
    for first, last in ((end, len(slate)), (slot, end)):
        for later in range(first, last):
            item = slate[later]
            if item != EMPTY:
                slate[later] = EMPTY
                if rule_against(context, item, slot) == EMPTY:
                    return int(item)
                slate[later] = item
    return EMPTY


@kernel
def count_moved_pins(context: Context, pins: Ints) -> int:
    """How many pins the finished slate does not have where `place_pins` put them."""
    moved = 0
    for slot, pin in enumerate(pins):
        moved += pin != EMPTY and slate_of(context)[slot] != pin
    return moved


@kernel
def recount_relaxed(context: Context) -> None:
    """Count the finished slate's items that break a soft cap, given the items before them.

    The count that was kept on the way leaves out the pins, and saw them in slots that they may have left.
    """
    slate = slate_of(context)[: context.length]
    items = copy_into(slate, ints(context.arena, len(slate)))
    filled(slate, EMPTY)
    context.relaxed_slots = 0
    for index in range(len(context.rules)):
        rule_at(context, index).relaxed = 0
    for slot, item in enumerate(items):
        _turn_to(context, slot)
        count_relaxed(context, item)
        slate[slot] = item


@kernel
def count_unmet_pins(context: Context) -> None:
    """Count the pins that moved up or were left out."""
    context.pins_unmet = context.pins_dropped
    for pin, slot in enumerate(context.pin_slots):
        context.pins_unmet += slot >= context.length or slate_of(context)[slot] != context.pinned[pin]
