"""Repeat penalties: less of the same author, without a hard limit.

Each item that enters S lowers the relevance of the candidates that share a value with it, and gives that
back when it leaves the lookback.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from slatewise.engine.kernels.attribute import codes_of
from slatewise.engine.kernels.context import charge
from slatewise.engine.kernels.rule import ActiveRule, penalize
from slatewise.engine.limits import Shape
from slatewise.engine.rules.base import Rule
from slatewise.engine.settings import Text, number
from slatewise.jit.arena import floats, indices, zeroed
from slatewise.jit.kernel import kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Indices


class RepeatPenalty(Rule):
    """Each earlier item that shares a value of `attribute` takes `penalty` off a candidate's relevance."""

    hard = False

    attribute: Text
    penalty: Annotated[float, number(0, 1e6)]

    @property
    def grouped_by(self) -> str:
        return self.attribute

    def history_read(self, lookback: int | None) -> int:
        return lookback or 2**32

    def derived_state(self, rules: Mapping[str, Rule]) -> dict[str, Any]:
        # Multiples of 2**-40 add and subtract exactly, so a penalty that expires leaves ties as they were.
        return {"penalty": round(self.penalty * 2**40) / 2**40}

    def cost(self, shape: Shape, pair: float) -> float:
        return shape.candidates * (10 + 8 * shape.widest + shape.slots / 2)


class RepeatPenaltyState(Struct):
    penalty: float
    holders: Indices  # The eligible candidates with value v are holders[starts[v] : starts[v + 1]].
    starts: Indices
    last_change: Indices  # By candidate. It keeps an item that shares two values from counting twice.
    changes: int
    first: int  # The penalties of timeline[first:last] are in force.
    last: int


@kernel
def start(rule: ActiveRule, state: RepeatPenaltyState) -> None:
    """Index the candidates by value, with a counting sort."""
    context, column, arena = rule.context, rule.column, rule.context.arena
    starts = zeroed(indices(arena, column.table.size + 2))
    for item in context.eligible:
        for code in codes_of(column, item):
            starts[code + 2] += 1
    for code in range(2, len(starts)):
        starts[code] += starts[code - 1]
    state.holders, state.starts = indices(arena, starts[len(starts) - 1]), starts
    for item in context.eligible:
        for code in codes_of(column, item):
            state.holders[starts[code + 1]] = item
            starts[code + 1] += 1
    state.last_change, state.changes = zeroed(indices(arena, len(context.scores))), 0
    state.first = state.last = max(0, context.history - (context.policy.lookback or context.history))
    context.penalties = zeroed(floats(arena, len(context.scores)))


@kernel
def _penalize_sharers(rule: ActiveRule, state: RepeatPenaltyState, earlier: int, amount: float) -> None:
    state.changes += 1
    for code in codes_of(rule.column, earlier):
        sharers = state.holders[state.starts[code] : state.starts[code + 1]]
        charge(rule.context, 6 * len(sharers))
        for item in sharers:
            if state.last_change[item] != state.changes and item != earlier:
                rule.acted += state.last_change[item] == 0
                state.last_change[item] = state.changes
                penalize(rule.context, item, amount)


@kernel
def advance(rule: ActiveRule, state: RepeatPenaltyState) -> None:
    context = rule.context
    here, lookback = context.history + context.slot, context.policy.lookback
    first = max(0, here - lookback) if lookback else 0
    for earlier in context.timeline[state.last : here]:
        _penalize_sharers(rule, state, earlier, state.penalty)
    for earlier in context.timeline[state.first : first]:
        _penalize_sharers(rule, state, earlier, -state.penalty)
    state.first, state.last = first, here
