"""`max_similarity`: no pick may be too like an item of the history, a pin or an earlier pick.

Only a candidate that is about to win is compared, and with each of those originals only once.
"""

from slatewise.engine.kernels.context import EMPTY, PINNED, slate_of
from slatewise.engine.kernels.rule import ALLOWED, FINAL, ActiveRule
from slatewise.engine.kernels.space import compare_to_each
from slatewise.engine.limits import Shape
from slatewise.engine.rules.base import Rule
from slatewise.jit.arena import floats, indices, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices

_BATCH = 16
_IS_DUPLICATE = 2**32 - 1


class DuplicateFilter(Rule):
    """Leaves out candidates that are more similar than this to an original."""

    compares = True

    max_similarity: float

    def cost(self, shape: Shape, pair: float) -> float:
        return shape.candidates * (shape.history + shape.slots) * pair


class DuplicateFilterState(Struct):
    max_similarity: float
    originals: Indices
    count: int
    cleared: Indices  # By candidate: how many originals it is known not to resemble, or _IS_DUPLICATE.
    similarities: Floats


@inline
def _add_original(rule: ActiveRule, state: DuplicateFilterState, item: int) -> None:
    if item != EMPTY and rule.context.space.present[item]:
        state.originals[state.count] = item
        state.count += 1


@kernel
def start(rule: ActiveRule, state: DuplicateFilterState) -> None:
    context = rule.context
    state.originals, state.count = indices(context.arena, len(context.timeline) + len(context.pinned)), 0
    state.cleared = zeroed(indices(context.arena, len(context.scores)))
    state.similarities = floats(context.arena, _BATCH)


@kernel
def advance(rule: ActiveRule, state: DuplicateFilterState) -> None:
    context = rule.context
    if context.slot == 0:
        for item in context.timeline:
            _add_original(rule, state, item)
    elif context.status[slate_of(context)[context.slot - 1]] != PINNED:
        _add_original(rule, state, slate_of(context)[context.slot - 1])


@kernel
def objects(rule: ActiveRule, state: DuplicateFilterState, item: int) -> int:
    space = rule.context.space
    if state.cleared[item] == _IS_DUPLICATE:
        return FINAL
    if space.present[item]:
        for first in range(state.cleared[item], state.count, _BATCH):
            originals = state.originals[first : min(first + _BATCH, state.count)]
            compare_to_each(space, item, originals, state.similarities)
            for similarity in state.similarities[: len(originals)]:
                if similarity > state.max_similarity:
                    state.cleared[item], rule.acted = _IS_DUPLICATE, rule.acted + 1
                    return FINAL
    state.cleared[item] = state.count
    return ALLOWED
