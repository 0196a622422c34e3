"""The capacity-aware selection of Peng et al. 2023: the user will use only the best few items.

    gain(i) = λ r(i) + (1 - λ) (i's marginal gain in the slate's expected value; see `kernels.utility`)

Marginal gains are scaled so that the largest on an empty slate is 1. They only fall as S grows, so a stale
gain is an upper bound. At λ = 0 they alone order the items, however small they get, so their logarithms
are compared.
"""

import math

from slatewise.engine.kernels.strategy import Run
from slatewise.engine.kernels.utility import (
    Utility,
    add_item,
    clear,
    log_marginal_gain,
    marginal_gain,
    new_utility,
)
from slatewise.engine.limits import Shape, slides, window
from slatewise.jit.arena import new
from slatewise.jit.kernel import kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Indices


class Capacity(Struct):
    utility: Utility  # It holds the items of shown[first:last].
    largest_gain: float
    first: int
    last: int


@kernel
def start(run: Run) -> Capacity:
    state = new(run.arena, Capacity)
    state.utility, state.first = new_utility(run.arena, run.intents, len(run.shown)), -1
    largest = 0.0
    for item in run.ordinary:
        largest = max(largest, marginal_gain(state.utility, item))
    state.largest_gain = largest if largest > 0 else 1.0
    run.logarithmic = run.relevance_weight == 0
    return state


@kernel
def refine(run: Run, state: Capacity, items: Indices) -> None:
    weight, utility = run.relevance_weight, state.utility
    for item in items:
        if run.logarithmic:
            run.gain[item] = log_marginal_gain(utility, item) - math.log(state.largest_gain)
        else:
            novelty = (1 - weight) * marginal_gain(utility, item) / state.largest_gain
            run.gain[item] = weight * run.relevance[item] + novelty
        run.seen[item] = run.last


@kernel
def advance(run: Run, state: Capacity) -> bool:
    restart = state.first != run.first
    if restart:
        clear(state.utility)
        state.first = state.last = run.first
    for item in run.shown[state.last : run.last]:
        add_item(state.utility, item)
    state.last = run.last
    if restart:
        refine(run, state, run.pool)
    return restart


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    shown = shape.history + shape.slots
    depth = min(shape.capacity, shown + 1)
    adding = (shown + slides(shape) * window(shape)) * shape.widest * (20 + 6 * depth)
    refining = shape.candidates * (2 + slides(shape)) * refine_cost(shape, pair)
    return adding + refining + 10 * shape.types * (1 + slides(shape)), 8 * shape.types * (depth + 3)


def refine_cost(shape: Shape, pair: float) -> float:
    return 20 + 12 * shape.widest
