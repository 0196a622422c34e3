"""What a rule sees of a request, and the kernels that it may supply.

A rule's module has a `Struct` named `State`. Its fields start as the rule's settings of the same names,
or else as zero. Every kernel takes `(rule: ActiveRule, state: State)` first, and each is optional:

    screen(rule, state) -> None          Once, before scores are scaled. It may remove candidates.
    start(rule, state) -> None           Before each run of the slot loop, with the slate empty.
    advance(rule, state) -> None         Before slot `rule.context.slot` is filled.
    objects(rule, state, item) -> int    How strongly it objects to this item in that slot.
    finish(rule, state) -> None          After the run. It sets `rule.unmet`.

`objects` is asked only about candidates that could win, so selection stays lazy. Pins are placed first
and in any order, so `advance` must read the timeline afresh if the rule has `objects`.

A rule that needs items, as a quota does, sets `rule.deadlines` in `advance`; see `deadlines`.
"""

from slatewise.engine.kernels.attribute import Column
from slatewise.engine.kernels.context import EMPTY, Context, item_set
from slatewise.engine.kernels.space import column_of
from slatewise.jit.arena import flags, new
from slatewise.jit.bits import address_of
from slatewise.jit.kernel import by_address, inline, kernel
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Bytes, InBytes, Ints

ALLOWED, SOFT, HARD, FINAL = range(4)
"""The strengths of an objection.

A SOFT one gives way when no candidate satisfies it; later rules give way first. A HARD one never does.
FINAL is HARD, and promises that the item is barred from every later slot too.
"""

RULE_KERNELS: dict[str, tuple[tuple[type, ...], type | None]] = {
    "screen": ((), None),
    "start": ((), None),
    "advance": ((), None),
    "objects": ((int,), int),
    "finish": ((), None),
}
"""Each kernel's further parameters and its result, which are checked when a policy is compiled."""


class RuleParams(Struct):
    """One rule of a policy: the addresses of its kernels, or 0, and what it reads."""

    screen: int
    start: int
    advance: int
    objects: int
    finish: int
    state: InBytes  # A `State` with the rule's settings, which each request copies.
    item_set: int  # Which list of conditions is its own, or -1.
    attribute: int  # Which attribute it groups by, or -1.
    compares: bool


class ActiveRule(Struct):
    """One rule within one request."""

    context: Context
    params: RuleParams
    state: Struct
    matches: Bytes  # By item: whether it meets the rule's `conditions`. Empty if the rule has none.
    column: Column  # The values of the rule's `grouped_by` attribute.
    deadlines: Ints  # It needs one more matching item before each of these slots, which ascend.
    slack: int  # Its slots to spare. Of two rules that a pick serves, the one with less is credited.
    waived: int  # Objections up to this strength are ignored.
    due: int  # The earliest deadline of any rule with the same conditions, or 0.
    relaxed: int  # In how many slots a SOFT objection gave way.
    unmet: int  # The count for the rule's note.


@by_address
def call_rule(rule: ActiveRule, state: Struct) -> None: ...


@by_address
def _objects(rule: ActiveRule, state: Struct, item: int) -> int:
    raise NotImplementedError


@inline
def rule_at(context: Context, index: int) -> ActiveRule:
    """The rule at this place among all of the policy's."""
    return at(context.rules[index], ActiveRule)


@inline
def objection(rule: ActiveRule, item: int) -> int:
    """How strongly a rule objects to an item in the present slot."""
    return _objects(rule.params.objects, rule, rule.state, item) if rule.params.objects else ALLOWED


@kernel
def activate_rules(context: Context) -> None:
    """Give each rule its own state and its columns, and let it screen the candidates."""
    for index, address in enumerate(context.policy.rules):
        rule, params = new(context.arena, ActiveRule), at(address, RuleParams)
        state = flags(context.arena, len(params.state))
        for byte in range(len(state)):
            state[byte] = params.state[byte]
        rule.context, rule.params, rule.state = context, params, at(address_of(state), Struct)
        if params.item_set >= 0:
            rule.matches = item_set(context, params.item_set)
        if params.attribute >= 0:
            rule.column = column_of(context.space, params.attribute)
        context.rules[index] = location(rule)
        if params.screen:
            call_rule(params.screen, rule, rule.state)


@kernel
def start_rules(context: Context) -> None:
    """Begin a run of the slot loop."""
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        rule.relaxed = rule.unmet = 0
        if rule.params.start:
            call_rule(rule.params.start, rule, rule.state)


@kernel
def advance_rules(context: Context, slot: int) -> None:
    """Turn every rule to the next slot."""
    context.slot = slot
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.params.advance:
            call_rule(rule.params.advance, rule, rule.state)


@kernel
def finish_rules(context: Context) -> None:
    """End a run of the slot loop."""
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.params.finish:
            call_rule(rule.params.finish, rule, rule.state)


@kernel
def first_objector(context: Context, item: int, weakest: int, strongest: int) -> int:
    """The first rule whose objection to an item is in this range of strengths, or EMPTY.

    Rules that compare vectors are not asked: pins are exempt from them, and explanations omit them.
    """
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if not rule.params.compares and weakest <= objection(rule, item) <= strongest:
            return index
    return EMPTY


@kernel
def count_relaxed(context: Context, item: int) -> None:
    """Record the SOFT objections that an item overrides by taking the present slot."""
    relaxed = False
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if not rule.params.compares and objection(rule, item) == SOFT:
            rule.relaxed, relaxed = rule.relaxed + 1, True
    context.relaxed_slots += relaxed
