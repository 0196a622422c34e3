"""Sliding spectrum decomposition, in its stable form SSD* (Huang et al. 2021).

    gain(i) = λ r(i) + (1 - λ) |the residual of [i's unit vector, 1]|

Each pick's residual is projected out of the other candidates. When a pick leaves the lookback, its
projection is added back, and the later directions stay as they are.
"""

import math

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.gram_schmidt import (
    NOISE,
    GramSchmidt,
    add_direction,
    direction_cost,
    memory,
    most_directions,
    new_gram_schmidt,
    project_out,
    squared_projections,
)
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.engine.limits import Shape, slides
from slatewise.jit.arena import filled
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Indices


@inline
def gain(relevance_weight: float, relevance: float, residual: float) -> float:
    length = math.sqrt(residual) if residual > NOISE else 0.0
    return relevance_weight * relevance + (1 - relevance_weight) * length


@kernel
def start(run: Run) -> GramSchmidt:
    return new_gram_schmidt(run)


@kernel
def _add_back(run: Run, state: GramSchmidt, position: int) -> None:
    """Undo one direction's projection, in the candidates that have seen it."""
    items, positions = state.others, filled(state.batch.right, position)
    for start in range(0, len(run.pool), MOST_REFINED):
        count = 0
        for item in run.pool[start : start + MOST_REFINED]:
            items[count] = item
            count += run.seen[item] > position
        projections = squared_projections(run, state, items[:count], positions[: TILE * count])
        for tile in range(count):
            state.residual[items[tile]] += projections[TILE * tile]


@kernel
def advance(run: Run, state: GramSchmidt) -> bool:
    while state.last < run.last:
        add_direction(run, state, run.reach[state.last])
    if state.first == run.first:
        return False
    for position in range(state.first if state.first >= 0 else run.first, run.first):
        _add_back(run, state, position)
    first = state.first = run.first
    weight, relevance, gains = run.relevance_weight, run.relevance, run.gain
    seen, residual = run.seen, state.residual
    for item in range(len(relevance)):
        seen[item] = max(seen[item], first)
        gains[item] = gain(weight, relevance[item], residual[item])
    return True


@kernel
def refine(run: Run, state: GramSchmidt, items: Indices) -> None:
    project_out(run, state, items)
    for item in items:
        run.gain[item] = gain(run.relevance_weight, run.relevance[item], state.residual[item])


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    adding_back = shape.candidates * (1 + slides(shape)) * (2 * pair + 10)
    return most_directions(shape) * direction_cost(shape, pair) + adding_back, memory(shape)


def refine_cost(shape: Shape, pair: float) -> float:
    return TILE * pair + 30
