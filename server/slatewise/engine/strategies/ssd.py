"""Sliding spectrum decomposition, in its stable form SSD* (Huang et al. 2021).

    gain(i) = λ r(i) + (1 - λ) |the residual of [i's unit vector, 1]|

Each pick's residual is projected out of the rest. Past the lookback the oldest projection is added
back, and the later directions stay as they are.
"""

import math

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.gram_schmidt import (
    EXHAUSTED,
    GramSchmidt,
    catch_up,
    direction_cost,
    extend,
    kept,
    memory,
    new_gram_schmidt,
    squared_shares,
)
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.engine.limits import Shape, slides
from slatewise.jit.arena import filled
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Indices


@inline
def gain(relevance_weight: float, relevance: float, residual: float) -> float:
    length = math.sqrt(residual) if residual > EXHAUSTED else 0.0
    return relevance_weight * relevance + (1 - relevance_weight) * length


@kernel
def start(run: Run) -> GramSchmidt:
    return new_gram_schmidt(run)


@kernel
def _add_back(run: Run, basis: GramSchmidt, position: int) -> None:
    """Undo one direction's projection, in the candidates that have seen it."""
    items, positions = basis.others, filled(basis.batch.right, position)
    for start in range(0, len(run.pool), MOST_REFINED):
        count = 0
        for item in run.pool[start : start + MOST_REFINED]:
            items[count] = item
            count += run.seen[item] > position
        shares = squared_shares(run, basis, items[:count], positions[: TILE * count])
        for tile in range(count):
            basis.residual[items[tile]] += shares[TILE * tile]


@kernel
def advance(run: Run, basis: GramSchmidt) -> bool:
    while basis.last < run.last:
        extend(run, basis, run.reach[basis.last])
    if basis.first == run.first:
        return False
    for position in range(basis.first if basis.first >= 0 else run.first, run.first):
        _add_back(run, basis, position)
    first = basis.first = run.first
    weight, relevance, gains, seen, residual = (
        run.relevance_weight,
        run.relevance,
        run.gain,
        run.seen,
        basis.residual,
    )
    for item in range(len(relevance)):
        seen[item] = max(seen[item], first)
        gains[item] = gain(weight, relevance[item], residual[item])
    return True


@kernel
def refine(run: Run, basis: GramSchmidt, items: Indices) -> None:
    catch_up(run, basis, items)
    for item in items:
        run.gain[item] = gain(run.relevance_weight, run.relevance[item], basis.residual[item])


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    adding_back = shape.candidates * (1 + slides(shape)) * (2 * pair + 10)
    return kept(shape) * direction_cost(shape, pair) + adding_back, memory(shape)


def refine_cost(shape: Shape, pair: float) -> float:
    return TILE * pair + 30
