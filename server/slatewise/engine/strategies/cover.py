"""Facility location: every candidate should have something like it on the slate.

    gain(i) = λ r(i) + (1 - λ) (i's marginal gain in Σ over candidates j of max(0, max over S of sim(j, s)))

Marginal gains are scaled so that the largest on an empty slate is 1. They only fall as S grows, so a stale
gain is an upper bound. The scale needs every pair, so time and memory are quadratic in the candidates.
When the vectors lie in a narrow cone, the similarity of unrelated items takes the place of the 0.
"""

import numpy as np

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.rows import align_row
from slatewise.engine.kernels.space import compare_with
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides, window
from slatewise.jit.arena import Arena, filled, floats, ints, new, singles
from slatewise.jit.bits import higher
from slatewise.jit.kernel import inline, kernel, reduction
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Floats, Indices, Ints, Singles

_BLOCK_COMPONENTS = 4096  # Vectors with so many components in all stay in the first-level cache.


class Coverage(Struct):
    similarity: Singles  # A square matrix by place in the pool. Row i holds sim(j, i) / `unit` for each j.
    unit: float  # Dividing by it keeps inner products of any size within float32.
    place: Ints  # By candidate: its place in the pool.
    covered: Singles  # By place: max(0, its highest similarity to shown[first:last]).
    first_gain: Floats  # By place: its marginal gain on an empty slate.
    scale: float
    column: Floats  # Scratch for one item's similarities.
    first: int
    last: int


@reduction
def _marginal_gain(similarity: Singles, covered: Singles) -> float:
    total = 0.0
    for start in range(0, len(covered), 1024):  # Short float32 sums are quick, and stay accurate.
        row, floor, part = similarity[start : start + 1024], covered[start : start + 1024], np.float32(0)
        for place in range(len(floor)):
            part += higher(row[place] - floor[place], np.float32(0))
        total += float(part)
    return total


@inline
def _row(state: Coverage, place: int) -> Singles:
    return state.similarity[place * len(state.covered) : (place + 1) * len(state.covered)]


@inline
def _gain(run: Run, state: Coverage, item: int, marginal: float) -> float:
    weight = run.relevance_weight
    return float(weight * run.relevance[item] + (1 - weight) * marginal * state.scale)


@inline
def _is_cancelled(run: Run) -> bool:
    return len(run.cancelled) > 0 and run.cancelled[0] != 0


@kernel
def _compare_all(run: Run, state: Coverage) -> None:
    """Fill the matrix in blocks that stay in the cache. Half of a symmetric one is copied."""
    pool, count, similarity, column = run.pool, len(run.pool), state.similarity, state.column
    symmetric, shrink = len(run.space.matrix) == 0, 1 / state.unit
    width = run.space.rows.width if location(run.space.rows) else 1
    size = TILE * max(1, min(16, _BLOCK_COMPONENTS // TILE // width))
    for start in range(0, count, size):
        if _is_cancelled(run):
            return
        block = pool[start : start + size]
        if location(run.space.rows):
            for item in block:
                align_row(run.arena, run.space.rows, item)
        for place in range(start if symmetric else 0, count):
            compare_with(run.space, block, pool[place], column)
            row = similarity[place * count + start :]
            for offset in range(len(block)):
                row[offset] = column[offset] * shrink
            if symmetric:
                for offset in range(len(block)):
                    similarity[(start + offset) * count + place] = row[offset]


@kernel
def _uncover(run: Run, state: Coverage) -> None:
    """Start from an empty slate. Pins and outliers count as covered already, so they sway no other pick."""
    filled(state.covered, np.inf)
    for item in run.ordinary:
        if run.space.present[item]:
            state.covered[state.place[item]] = run.unrelated / state.unit


@kernel
def _new_coverage(run: Run, arena: Arena) -> Coverage:
    pool, count = run.pool, len(run.pool)
    state = new(arena, Coverage)
    state.similarity, state.covered = singles(arena, count * count), singles(arena, count)
    state.first_gain, state.column = floats(arena, count), floats(arena, count)
    state.place, state.first = ints(arena, len(run.relevance)), -1
    for place in range(count):
        state.place[pool[place]] = place
        compare_with(run.space, pool[place : place + 1], pool[place], state.column)
        state.unit = max(state.unit, state.column[0])
    peak = np.float32(0)  # A vector is most similar to itself, but a matrix may peak anywhere.
    for number in run.space.matrix:
        peak = higher(number, peak)
    state.unit = max(state.unit, float(peak)) or 1.0
    _compare_all(run, state)
    if _is_cancelled(run):
        return state
    _uncover(run, state)
    largest = 0.0
    for place in range(count):
        state.first_gain[place] = _marginal_gain(_row(state, place), state.covered)
        if state.covered[place] < np.inf:
            largest = max(largest, state.first_gain[place])
    state.scale = 1 / largest if largest > 0 else 0.0
    return state


@kernel
def start(run: Run) -> Coverage:
    """The matrix takes most of the time and does not depend on λ, so it is kept if it can be."""
    if not location(run.kept):
        return _new_coverage(run, run.arena)
    if not run.kept.state:
        run.kept.state = location(_new_coverage(run, run.kept.arena))
    state = at(run.kept.state, Coverage)
    state.first = -1
    return state


@kernel
def advance(run: Run, state: Coverage) -> bool:
    restart, covered, column = state.first != run.first, state.covered, state.column
    if restart:
        _uncover(run, state)
        state.first = state.last = run.first
        for place in range(len(run.pool)):
            item = run.pool[place]
            run.gain[item], run.seen[item] = _gain(run, state, item, state.first_gain[place]), run.first
    shrink = 1 / state.unit
    for earlier in run.shown[state.last : run.last]:
        compare_with(run.space, run.pool, earlier, column)
        for place in range(len(covered)):
            covered[place] = higher(np.float32(column[place] * shrink), covered[place])
    state.last = run.last
    return restart


@kernel
def refine(run: Run, state: Coverage, items: Indices) -> None:
    for item in items:
        marginal = _marginal_gain(_row(state, state.place[item]), state.covered)
        run.gain[item], run.seen[item] = _gain(run, state, item, marginal), run.last


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    pairs = shape.candidates**2
    coverage = shape.candidates * window(shape) * (1 + slides(shape)) * pair
    return pairs * (pair / 2 + 8) + coverage, 4 * (pairs + shape.candidates * shape.dim)


def refine_cost(shape: Shape, pair: float) -> float:
    return 20 + 0.3 * shape.candidates
