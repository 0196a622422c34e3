"""Greedy inference for a determinantal point process (Chen, Zhang and Zhou 2018).

    gain(i) = λ r(i) + (1 - λ) log(the variance of i that S leaves unexplained)

under the kernel (1 + cos) / 2. That variance is half the squared residual of `kernels.gram_schmidt`. Below
float32's noise it counts as a constant, so that such items follow in score order.
"""

import math

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.gram_schmidt import (
    FULL_RESIDUAL,
    NOISE,
    GramSchmidt,
    add_direction,
    direction_cost,
    memory,
    new_gram_schmidt,
    project_out,
)
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides, window
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Indices


@inline
def gain(relevance_weight: float, relevance: float, residual: float) -> float:
    variance = max(NOISE, residual) / FULL_RESIDUAL
    return relevance_weight * relevance + (1 - relevance_weight) * math.log(variance)


@kernel
def start(run: Run) -> GramSchmidt:
    return new_gram_schmidt(run)


@kernel
def advance(run: Run, state: GramSchmidt) -> bool:
    """Every direction depends on those before it, so when S loses its oldest item, all start again."""
    restart = state.first != run.first
    if restart:
        state.first = state.last = run.first
        weight, relevance, gains, seen = run.relevance_weight, run.relevance, run.gain, run.seen
        first, residual = run.first, state.residual
        for item in range(len(relevance)):
            residual[item], seen[item] = FULL_RESIDUAL, first
            gains[item] = gain(weight, relevance[item], FULL_RESIDUAL)
    while state.last < run.last:
        add_direction(run, state, run.first)
    return restart


@kernel
def refine(run: Run, state: GramSchmidt, items: Indices) -> None:
    project_out(run, state, items)
    for item in items:
        run.gain[item] = gain(run.relevance_weight, run.relevance[item], state.residual[item])


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    directions = window(shape) * (1 + slides(shape))
    work = directions * direction_cost(shape, pair) + 3 * shape.candidates * (1 + slides(shape))
    return work, memory(shape)


def refine_cost(shape: Shape, pair: float) -> float:
    return TILE * pair + 30
