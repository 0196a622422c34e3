"""Maximal marginal relevance (Carbonell and Goldstein 1998).

    gain(i) = λ r(i) - (1 - λ) max over s in S of sim(i, s)

The maximum over part of S is no larger than the maximum over all of it, so a gain that has seen
only part of S is an upper bound. Most candidates never need to see the rest.
"""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.nearest import Nearest, compare_further, new_nearest, sync_with_shown
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Indices


@inline
def gain(relevance_weight: float, relevance: float, max_similarity: float) -> float:
    return relevance_weight * relevance - (1 - relevance_weight) * max_similarity


@kernel
def start(run: Run) -> Nearest:
    return new_nearest(run)


@inline
def _write_gains(run: Run, nearest: Nearest, items: Indices | range) -> None:
    weight, relevance, gains = run.relevance_weight, run.relevance, run.gain
    max_similarity = nearest.max_similarity
    for item in items:
        gains[item] = gain(weight, relevance[item], max_similarity[item])


@kernel
def advance(run: Run, nearest: Nearest) -> bool:
    """While S only grows, every bound still holds."""
    all_changed, changed = sync_with_shown(run, nearest)
    if all_changed:
        _write_gains(run, nearest, range(len(run.gain)))
    else:
        _write_gains(run, nearest, changed)
    return all_changed or len(changed) > 0


@kernel
def refine(run: Run, nearest: Nearest, items: Indices) -> None:
    compare_further(run, nearest, items)
    _write_gains(run, nearest, items)


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    return 3 * shape.candidates * (2 + slides(shape)), (28 if shape.lookback else 8) * shape.candidates


def refine_cost(shape: Shape, pair: float) -> float:
    return TILE * pair + 10
