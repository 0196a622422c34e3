"""Calibration toward γ-homogeneous shares (Steck 2018; Peng et al. 2023).

    gain(i) = λ r(i) - (1 - λ) m KL(target ‖ 0.99 (the shares of S + i) + 0.01 target),  m = |S| + 1

One item moves the shares by 1 / m, so the factor m keeps λ's effect alike at every position.

That divergence is a part that all candidates have in common, minus the candidate's own benefit:
Σ over its types t of target_t log(1 + 0.99 share / (0.99 count_t + 0.01 m target_t)). A benefit only
falls as S grows, so a stale one gives an upper bound on the gain.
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

_CACHED_TYPES = 8  # Within a slot, terms are cached for items that have fewer types than this.


class Calibration(Struct):
    counts: Floats  # By type, over shown[first:last].
    benefit: Floats  # By candidate.
    terms: Floats  # By type and the item's number of types. An entry is 0 until it is needed.
    common: float  # The part of the divergence that all candidates have.
    size: int  # This is m.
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
def _highest_benefit(run: Run, state: Calibration) -> float:
    """A bound on any benefit. `types` x a term grows with `types`, and at a count of 0 with the target."""
    target, types, unserved, highest = run.intents.target, max(run.intents.column.widest, 1), 0.0, 0.0
    for kind in range(len(target)):
        if state.counts[kind] > 0:
            highest = max(highest, _term(target[kind], state.counts[kind], state.size, types))
        else:
            unserved = max(unserved, target[kind])
    return types * max(highest, _term(unserved, 0.0, state.size, types)) * (1 + 1e-9)


@kernel
def start(run: Run) -> Calibration:
    state, kinds = new(run.arena, Calibration), len(run.intents.target)
    state.counts, state.terms = floats(run.arena, kinds), floats(run.arena, kinds * _CACHED_TYPES)
    state.benefit, state.first = zeroed(floats(run.arena, len(run.relevance))), -1
    return state


@kernel
def refine(run: Run, state: Calibration, items: Indices) -> None:
    column, target, terms = run.intents.column, run.intents.target, state.terms
    for item in items:
        types, benefit = len(values_of(column, item)), 0.0
        for position in values_of(column, item):
            kind = column.codes[position]
            cached = kind * _CACHED_TYPES + (types if types < _CACHED_TYPES else 0)
            if terms[cached] == 0 or types >= _CACHED_TYPES:
                terms[cached] = _term(target[kind], state.counts[kind], state.size, types)
            benefit += terms[cached]
        state.benefit[item], run.seen[item] = benefit, run.last
        run.gain[item] = gain(run.relevance_weight, run.relevance[item], state.size, state.common - benefit)


@kernel
def advance(run: Run, state: Calibration) -> bool:
    restart = state.first != run.first
    if restart:
        zeroed(state.counts)
        state.first = state.last = run.first
    for item in run.shown[state.last : run.last]:
        add_shares(run.intents.column, item, 1.0, state.counts)
    state.last, state.size = run.last, run.last - run.first + 1
    state.common = divergence(run.intents.target, state.counts, state.size)
    zeroed(state.terms)
    if restart:
        refine(run, state, run.pool)
        return True
    weight, relevance, gains = run.relevance_weight, run.relevance, run.gain
    size, common, benefit, highest = state.size, state.common, state.benefit, _highest_benefit(run, state)
    for item in range(len(relevance)):
        gains[item] = gain(weight, relevance[item], size, common - lower(benefit[item], highest))
    return True


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    counting = (shape.history + slides(shape) * window(shape)) * (10 + 2 * shape.widest)
    each_slot = 2 * shape.candidates + 20 * shape.types
    refining = shape.candidates * (1 + slides(shape)) * refine_cost(shape, pair)
    return counting + refining + shape.slots * each_slot, 8 * shape.candidates + 72 * shape.types


def refine_cost(shape: Shape, pair: float) -> float:
    return 8 + 12 * shape.widest
