"""Pins go into the timeline before any other item, so that rules see them coming."""

from slatewise.engine.kernels.context import EMPTY, OPEN, PINNED, Context, slate_of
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
def _rule_against(context: Context, item: int, slot: int) -> int:
    """The first rule with a hard objection to a pinned item in an empty slot, or EMPTY."""
    context.slot = slot
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.params.objects and rule.params.advance and not rule.params.compares:
            call_rule(rule.params.advance, rule, rule.state)
    return first_objector(context, item, HARD, FINAL)


@kernel
def place_pins(context: Context) -> Ints:
    """Returns a copy of the slate with its pins. Sets `refused_pin` if one breaks a hard rule where it is.

    Pins beyond the slate's end move up, in order. One that then breaks a hard rule is left out. Optional
    pins come last, and one that breaks a hard rule becomes an ordinary candidate, if it meets `min_score`.
    """
    placed: Ints = filled(ints(context.arena, context.slots), EMPTY)
    for optional in range(2):
        for pin, item in enumerate(context.pinned):
            if context.is_optional_pin[item] != optional:
                continue
            slot = min(context.pin_slots[pin], context.slots - len(context.pinned) + pin)
            rule = _rule_against(context, item, slot)
            if rule == EMPTY:
                count_relaxed(context, item)
                slate_of(context)[slot] = placed[slot] = item
            elif optional:
                is_eligible = context.scores[item] >= context.policy.min_score
                context.status[item] = OPEN if is_eligible else PINNED
            elif slot == context.pin_slots[pin]:
                context.refused_pin, context.refused_by = item, rule
                return placed
    return placed


@kernel
def move_pin_up(context: Context, slot: int) -> int:
    """For a slot that no other item fits, take out the next pin that does. Returns it, or EMPTY."""
    slate = slate_of(context)
    for later in range(slot + 1, len(slate)):
        item = slate[later]
        if item != EMPTY:
            slate[later] = EMPTY
            if _rule_against(context, item, slot) == EMPTY:
                return int(item)
            slate[later] = item
    return EMPTY


@kernel
def count_unmet_pins(context: Context) -> None:
    """Count the pins that moved up or were left out."""
    context.pins_unmet = context.pins_dropped
    for pin, slot in enumerate(context.pin_slots):
        context.pins_unmet += slot >= context.length or slate_of(context)[slot] != context.pinned[pin]
