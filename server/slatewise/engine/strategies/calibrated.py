"""Calibration toward γ-homogeneous shares (Steck 2018; Peng et al. 2023).

    gain(i) = λ r(i) - (1 - λ) m KL(target ‖ 0.99 shares of S + i, + 0.01 target),  m = |S| + 1

One item moves the shares by 1 / m, so the factor m keeps λ's effect alike at every position.

That divergence is a part that all candidates share, less the candidate's own benefit:
Σ over its types t of target_t log(1 + 0.99 share / (0.99 count_t + 0.01 m target_t)). A benefit only
falls as S grows, so a stale one gives an upper bound. So does that of the most wanted type.
"""

import math

from slatewise.engine.kernels.attribute import values_of
from slatewise.engine.kernels.intents import SMOOTHING, add_shares, divergence
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides, window
from slatewise.jit.arena import floats, new, zeroed
from slatewise.jit.bits import lower
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices

_KEPT = 8  # terms are kept, for one slot, for items of fewer types than this


class State(Struct):
    counts: Floats  # by type
    benefit: Floats  # by candidate
    terms: Floats  # by type and the item's number of types; 0 until it is needed
    shared: float
    size: int  # m
    first: int
    last: int


@inline
def gain(relevance_weight: float, relevance: float, size: int, divergence: float) -> float:
    return relevance_weight * relevance - (1 - relevance_weight) * size * divergence


@inline
def _term(target: float, count: float, size: int, types: int) -> float:
    smoothed = (1 - SMOOTHING) * count + SMOOTHING * size * target
    return target * math.log(1 + (1 - SMOOTHING) / (types * smoothed)) if target > 1e-300 else 0.0


@inline
def _highest_benefit(run: Run, state: State) -> float:
    """No item's is higher: `types` x a term grows with `types`, and among unserved types with the target."""
    target, types, unserved, highest = run.intents.target, max(run.intents.column.widest, 1), 0.0, 0.0
    for kind in range(len(target)):
        if state.counts[kind] > 0:
            highest = max(highest, _term(target[kind], state.counts[kind], state.size, types))
        else:
            unserved = max(unserved, target[kind])
    return types * max(highest, _term(unserved, 0.0, state.size, types)) * (1 + 1e-9)


@kernel
def start(run: Run) -> State:
    state, kinds = new(run.arena, State), len(run.intents.target)
    state.counts, state.terms = floats(run.arena, kinds), floats(run.arena, kinds * _KEPT)
    state.benefit, state.first = zeroed(floats(run.arena, len(run.relevance))), -1
    return state


@kernel
def refine(run: Run, state: State, items: Indices) -> None:
    column, target, terms = run.intents.column, run.intents.target, state.terms
    for item in items:
        types, benefit = len(values_of(column, item)), 0.0
        for position in values_of(column, item):
            kind = column.codes[position]
            kept = kind * _KEPT + (types if types < _KEPT else 0)
            if terms[kept] == 0 or types >= _KEPT:
                terms[kept] = _term(target[kind], state.counts[kind], state.size, types)
            benefit += terms[kept]
        state.benefit[item], run.seen[item] = benefit, run.last
        run.gain[item] = gain(run.relevance_weight, run.relevance[item], state.size, state.shared - benefit)


@kernel
def advance(run: Run, state: State) -> bool:
    again = state.first != run.first
    if again:
        zeroed(state.counts)
        state.first = state.last = run.first
    for item in run.shown[state.last : run.last]:
        add_shares(run.intents.column, item, 1.0, state.counts)
    state.last, state.size = run.last, run.last - run.first + 1
    state.shared = divergence(run.intents.target, state.counts, state.size)
    zeroed(state.terms)
    if again:
        refine(run, state, run.pool)
        return True
    weight, relevance, gains = run.relevance_weight, run.relevance, run.gain
    size, shared, benefit, highest = state.size, state.shared, state.benefit, _highest_benefit(run, state)
    for item in range(len(relevance)):
        gains[item] = gain(weight, relevance[item], size, shared - lower(benefit[item], highest))
    return True


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    counting = (shape.history + slides(shape) * window(shape)) * (10 + 2 * shape.widest)
    each_slot = 2 * shape.candidates + 20 * shape.types
    refining = shape.candidates * (1 + slides(shape)) * refine_cost(shape, pair)
    return counting + refining + shape.slots * each_slot, 8 * shape.candidates + 72 * shape.types


def refine_cost(shape: Shape, pair: float) -> float:
    return 8 + 12 * shape.widest
