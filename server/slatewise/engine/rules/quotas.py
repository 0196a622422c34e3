"""Quotas: something new in the first three, a fifth of the slate fresh, or a video in every four.

Before each slot a quota works out the latest slots in which the items that it lacks could still go, and
states those as deadlines. Pins and slots take places, and a windowed cap on the same items keeps them apart.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from slatewise.engine.kernels.context import EMPTY, charge, is_free, slate_of
from slatewise.engine.kernels.rule import ActiveRule, Violations, blame, count_matches
from slatewise.engine.limits import Shape
from slatewise.engine.rules.base import Condition, Rule, When, value_or_when
from slatewise.engine.rules.caps import Cap
from slatewise.engine.settings import Text, Value, number, whole
from slatewise.jit.arena import flags, ints
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Bytes, InIntTable, Ints
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.slate import Note, NoteCode

_WINDOW, _MAX_COUNT, _IS_SOFT = range(3)  # These are the columns of `QuotaState.spacing`.


class Quota(Rule):
    """At least so many items have this value, or meet `when`, in the first `within` slots (0: all).

    That is `min_count` in all, or `min_count` in every run of `window` slots, or `min_share` of every prefix.
    """

    hard = False

    attribute: Text | None = None
    value: Value | None = None
    min_count: Annotated[int, whole(1)] | None = None
    within: Annotated[int, whole(0)] = 0
    when: When = ()
    min_share: Annotated[float, number(0, 1, above=True)] | None = None
    window: Annotated[int, whole(0)] = 0

    def __post_init__(self) -> None:
        if not self.conditions:
            raise InvalidInput("value: required")
        if self.min_count is None:
            if self.min_share is None:
                raise InvalidInput("min_count: required, or else min_share")
            if self.window:
                raise InvalidInput("window: goes with min_count, not with min_share")
        elif self.min_share is not None:
            raise InvalidInput("min_share: set it or min_count, not both")
        elif 0 < (slots := self.window or self.within) < self.min_count:
            raise InvalidInput(f"min_count: {self.min_count} items do not fit within {slots} slots")

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return value_or_when(self.attribute, self.value, self.when)

    def check(self, name: str, rules: Mapping[str, Rule]) -> None:
        for cap_name, cap in rules.items():
            if (
                isinstance(cap, Cap)
                and cap.hard
                and cap.conditions == self.conditions
                and self._outgrows(cap)
            ):
                raise InvalidInput(f"{name}: asks for more items than {cap_name} allows")
        self.refuse_if_ruled_out(name, rules)

    def _outgrows(self, cap: Cap) -> bool:
        """Whether no slate that is long enough for both rules to matter could satisfy both."""
        if self.min_count is not None:
            return cap.slots_for(self.min_count) > (self.window or self.within or 2**63)
        share = self.min_share or 0
        return cap.window > 0 and not self.within and share * cap.window > cap.max_count + 1e-9

    def derived_state(self, rules: Mapping[str, Rule]) -> dict[str, Any]:
        spacing = [
            (cap.window, cap.max_count, cap.soft)
            for cap in rules.values()
            if isinstance(cap, Cap) and cap.window
            if cap.conditions == self.conditions or (self.attribute and cap.grouped_by == self.attribute)
        ]
        return {"spacing": np.array(spacing, np.int64).reshape(-1, 3)}

    def cost(self, shape: Shape, pair: float) -> float:
        return 2 * shape.candidates + 12 * shape.slots * (shape.history + shape.slots)

    def note(self, name: str, count: int) -> Note:
        if self.min_count is None or self.window or self.when:
            return Note(
                NoteCode.QUOTA_UNMET, count, f"items that {name} lacks where it is furthest behind: {count}"
            )
        wanted = f"{quoted(self.attribute)} = {quoted(self.value)}"
        text = f"{name} has {self.min_count - count} of its {self.min_count} items with {wanted}"
        return Note(NoteCode.QUOTA_UNMET, count, text)


class QuotaState(Struct):
    min_count: int
    min_share: float
    window: int
    within: int
    spacing: InIntTable  # A row for each windowed cap on the quota's items.
    supply: int  # How many eligible candidates match.
    wanted_by: Ints  # When each lacking item is wanted, before pins and spacing bring that forward.
    deadlines: Ints
    holds_match: Bytes  # By position in the timeline.


@kernel
def start(rule: ActiveRule, state: QuotaState) -> None:
    context, state.supply = rule.context, count_matches(rule)
    state.within = min(state.within or context.slots, context.slots)
    state.wanted_by, state.deadlines = ints(context.arena, context.slots), ints(context.arena, context.slots)
    state.holds_match = flags(context.arena, len(context.timeline))


@inline
def _is_match(rule: ActiveRule, item: int) -> bool:
    return item != EMPTY and rule.matches[item] != 0


@inline
def _needed(state: QuotaState, end: int, last_end: int) -> int:
    """How many matches the first `end` slots need, or with a window, the run of slots that ends there."""
    if state.min_share:
        return int(end * state.min_share + 1e-9)  # The margin makes 100 x 0.29 come to 29.
    return state.min_count if (end >= state.window if state.window else end == last_end) else 0


@inline
def _entering(rule: ActiveRule, state: QuotaState, slate: Ints, end: int) -> int:
    """How the number of matches changes when the prefix or the run is extended to `end`."""
    leaves = 0 < state.window < end and _is_match(rule, slate[end - 1 - state.window])
    return int(_is_match(rule, slate[end - 1])) - int(leaves)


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
def _find_latest_slots(rule: ActiveRule, state: QuotaState, keep_soft_caps: bool) -> bool:
    """Set each deadline as late as free slots and spacing allow, from the last item back to the first.

    Returns whether all the items fit. Those that do not are overdue, and get the present slot.
    """
    context, spacing, left = rule.context, state.spacing, len(rule.deadlines)
    if len(spacing):
        for position, item in enumerate(context.timeline):
            state.holds_match[position] = _is_match(rule, item)
    for slot in range(state.wanted_by[left - 1] - 1, context.slot - 1, -1):
        if left == 0:
            break
        fits, here = slot < state.wanted_by[left - 1] and is_free(context, slot), context.history + slot
        for cap in range(len(spacing)):
            if fits and (keep_soft_caps or not spacing[cap, _IS_SOFT]):
                charge(context, 10 + 2 * min(spacing[cap, _WINDOW], len(context.timeline)))
                fits = _has_room(state.holds_match, here, spacing[cap, _WINDOW], spacing[cap, _MAX_COUNT])
        if fits:
            left -= 1
            state.holds_match[here], rule.deadlines[left] = 1, slot + 1
    for index in range(left):
        rule.deadlines[index] = context.slot + 1
    return left == 0


@kernel
def advance(rule: ActiveRule, state: QuotaState) -> None:
    slate, slot, unplaced = slate_of(rule.context), rule.context.slot, state.supply
    for item in slate:
        unplaced -= _is_match(rule, item)
    # A run that starts after this slot has no say in it.
    last_end = min(state.within, slot + state.window) if state.window else state.within
    matches, owed, rule.slack = 0, 0, len(slate)
    for end in range(1, last_end + 1):
        matches += _entering(rule, state, slate, end)
        lacking = _needed(state, end, state.within) - matches
        while owed < min(lacking, unplaced, end - slot):
            state.wanted_by[owed], rule.slack = end, min(rule.slack, end - lacking)
            owed += 1
    rule.deadlines = state.deadlines[:owed]
    if owed and not _find_latest_slots(rule, state, True):
        _find_latest_slots(rule, state, False)


@kernel
def finish(rule: ActiveRule, state: QuotaState) -> None:
    last_end, matches = min(state.within, rule.context.length), 0
    rule.noted = _needed(state, 0, last_end)
    for end in range(1, last_end + 1):
        matches += _entering(rule, state, slate_of(rule.context), end)
        rule.noted = max(rule.noted, _needed(state, end, last_end) - matches)


@kernel
def violations(rule: ActiveRule, state: QuotaState, length: int) -> Violations:
    """What the supply of matching items could never cover is not counted."""
    slate, last_end = slate_of(rule.context), min(state.within, length)
    if state.window:
        last_end = min(last_end, (state.supply // state.min_count + 1) * state.window - 1)
    matches = unmet = blamed_to = 0
    for end in range(1, last_end + 1):
        matches += _entering(rule, state, slate, end)
        lacking = min(_needed(state, end, last_end), state.supply) - matches
        if lacking > 0:
            unmet += lacking
            for slot in range(max(blamed_to, end - state.window if state.window else 0), end):
                if not rule.matches[slate[slot]]:
                    blame(rule, slot, True)
            blamed_to = end
    return 0, unmet
