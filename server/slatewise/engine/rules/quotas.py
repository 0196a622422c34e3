"""Quotas: at least one new item in the first three, or two adverts in the slate.

Before each slot a quota works out the latest slots in which the items that it lacks could still go, and
states those as deadlines. Pins take slots, and a windowed cap on the same items keeps them apart.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from slatewise.engine.kernels.context import EMPTY, charge, slate_of
from slatewise.engine.kernels.rule import ActiveRule
from slatewise.engine.limits import Shape
from slatewise.engine.rules.base import Condition, Rule
from slatewise.engine.rules.caps import Cap
from slatewise.engine.settings import Text, Value, whole
from slatewise.jit.arena import flags, ints
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Bytes, InIntTable, Ints
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.slate import Note, NoteCode

_WINDOW, _MAX_COUNT, _IS_SOFT = range(3)  # The columns of `State.spacing`.


class Quota(Rule):
    """At least `min_count` items have this value in the first `within` slots (0: the whole slate)."""

    attribute: Text
    value: Value
    min_count: Annotated[int, whole(1)]
    within: Annotated[int, whole(0)] = 0

    def __post_init__(self) -> None:
        if 0 < self.within < self.min_count:
            raise InvalidInput(f"min_count: {self.min_count} items do not fit within {self.within} slots")

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (Condition(self.attribute, (self.value,)),)

    @property
    def hard(self) -> bool:
        return False

    def check(self, name: str, rules: Mapping[str, Rule]) -> None:
        for cap_name, cap in rules.items():
            binds = isinstance(cap, Cap) and cap.hard and cap.conditions == self.conditions
            if binds and isinstance(cap, Cap) and cap.slots_for(self.min_count) > (self.within or 2**63):
                raise InvalidInput(f"{name}: asks for more items than {cap_name} allows")

    def derived_state(self, rules: Mapping[str, Rule]) -> dict[str, Any]:
        spacing = [
            (cap.window, cap.max_count, cap.soft)
            for cap in rules.values()
            if isinstance(cap, Cap) and cap.window
            if cap.conditions == self.conditions or cap.grouped_by == self.attribute
        ]
        return {"spacing": np.array(spacing, np.int64).reshape(-1, 3)}

    def cost(self, shape: Shape, pair: float) -> float:
        return 2 * shape.candidates + 12 * shape.slots * (shape.history + shape.slots)

    def note(self, name: str, unmet: int) -> Note:
        wanted = f"{quoted(self.attribute)} = {quoted(self.value)}"
        text = f"{name} has {self.min_count - unmet} of its {self.min_count} items with {wanted}"
        return Note(NoteCode.QUOTA_UNMET, unmet, text)


class State(Struct):
    min_count: int
    within: int
    spacing: InIntTable  # A row for each windowed cap on the quota's items.
    supply: int  # How many eligible candidates match.
    deadlines: Ints
    holds_match: Bytes  # By position in the timeline.


@kernel
def start(rule: ActiveRule, state: State) -> None:
    context, state.supply = rule.context, 0
    for item in context.eligible:
        state.supply += rule.matches[item]
    state.within = min(state.within or context.slots, context.slots)
    state.deadlines = ints(context.arena, context.slots)
    state.holds_match = flags(context.arena, len(context.timeline))


@kernel
def _count_matches(rule: ActiveRule, items: Ints) -> int:
    count = 0
    for item in items:
        count += item != EMPTY and rule.matches[item] != 0
    return count


@inline
def _has_room(holds_match: Bytes, here: int, window: int, max_count: int) -> bool:
    """Whether every window around an empty position holds fewer than `max_count` matching items."""
    count = 0
    for position in range(max(0, here + 1 - window), min(here + window, len(holds_match))):
        count += holds_match[position]
        if position > here and position >= window:
            count -= holds_match[position - window]
        if count >= max_count:
            return False
    return True


@kernel
def _find_latest_slots(rule: ActiveRule, state: State, keep_soft_caps: bool) -> bool:
    """Set each deadline as late as free slots and spacing allow, from the last item back to the first.

    Returns whether all the items fit. Those that do not are overdue, and get the present slot.
    """
    context, spacing, left = rule.context, state.spacing, len(rule.deadlines)
    timeline, history = context.timeline, context.history
    if len(spacing):
        for position, item in enumerate(timeline):
            state.holds_match[position] = item != EMPTY and rule.matches[item] != 0
    for slot in range(state.within - 1, context.slot - 1, -1):
        if left == 0:
            break
        fits = timeline[history + slot] == EMPTY
        for cap in range(len(spacing)):
            if fits and (keep_soft_caps or not spacing[cap, _IS_SOFT]):
                charge(context, 10 + 2 * min(spacing[cap, _WINDOW], len(timeline)))
                fits = _has_room(
                    state.holds_match, history + slot, spacing[cap, _WINDOW], spacing[cap, _MAX_COUNT]
                )
        if fits:
            left -= 1
            state.holds_match[history + slot], rule.deadlines[left] = 1, slot + 1
    for index in range(left):
        rule.deadlines[index] = context.slot + 1
    return left == 0


@kernel
def advance(rule: ActiveRule, state: State) -> None:
    context, slate = rule.context, slate_of(rule.context)
    lacking = state.min_count - _count_matches(rule, slate[: state.within])
    unplaced = state.supply - _count_matches(rule, slate)
    rule.deadlines = state.deadlines[: max(0, min(lacking, unplaced, state.within - context.slot))]
    rule.slack = state.within - lacking
    if len(rule.deadlines) and not _find_latest_slots(rule, state, True):
        _find_latest_slots(rule, state, False)


@kernel
def finish(rule: ActiveRule, state: State) -> None:
    rule.unmet = max(0, state.min_count - _count_matches(rule, slate_of(rule.context)[: state.within]))
