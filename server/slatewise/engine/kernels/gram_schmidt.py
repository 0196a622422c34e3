"""How much of a candidate lies outside the directions that S spans. `dpp` and `ssd` share it.

An item stands for v = [its unit vector, 1], so that v·w = 1 + cos and |v|² = 2. Each item of S gives
one direction: its own residual, at length 1. A candidate's squared residual is 2 - Σ (v·direction)².
It only falls as directions are added, so one that has seen some of them is an upper bound.
"""

import math

from slatewise.engine.kernels.dots import TILE, ScaledRows, dots_at, float32_add, float32_dots
from slatewise.engine.kernels.pair_batch import PairBatch, lay_out_tiles, new_pair_batch
from slatewise.engine.kernels.rows import add_row, squared_length
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.engine.limits import Shape, window
from slatewise.jit.arena import filled, floats, indices, ints, new, singles, zeroed
from slatewise.jit.bits import address_of
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices, Singles

FULL_RESIDUAL = 2.0
NOISE = 2e-5
"""A squared residual below this counts as 0. Rounding in float32 leaves about 1e-7."""
_ROUNDING = 2.0**12  # Adding and subtracting this rounds to a multiple of 2**-40.


class GramSchmidt(Struct):
    residual: Floats  # By candidate, squared.
    directions: ScaledRows  # By position in `shown`. Dependent and future items have the zero row.
    constant: Floats  # By position: the direction's last component.
    first: int  # Directions exist for the positions from `first` to `last`.
    last: int
    memory: Singles  # A row for each position.
    batch: PairBatch
    others: Indices  # This and the next two are scratch.
    repeated: Indices
    projections: Floats


@kernel
def new_gram_schmidt(run: Run) -> GramSchmidt:
    """No directions yet."""
    arena, rows, most = run.arena, run.space.rows, len(run.shown) + TILE
    state = new(arena, GramSchmidt)
    state.residual, state.first = filled(floats(arena, len(run.relevance)), FULL_RESIDUAL), -1
    state.directions, state.constant = new(arena, ScaledRows), zeroed(floats(arena, most))
    state.directions.address = filled(ints(arena, most), rows.zero_row)
    state.directions.factor, state.directions.most = filled(floats(arena, most), 1.0), FULL_RESIDUAL
    state.memory = singles(arena, len(run.shown) * ((rows.width + 16) & -16))
    state.others, state.repeated = indices(arena, max(most, MOST_REFINED)), indices(arena, most)
    state.projections, state.batch = floats(arena, most), new_pair_batch(run)
    for position in range(most):
        state.batch.operands[position] = position
    return state


@inline
def _orthogonalize(state: GramSchmidt, position: int, count: int, size: int) -> None:
    """Subtract from the row at `position` its projections on the directions `others[:count]`."""
    directions, tiles, others = state.directions, (count + TILE - 1) // TILE, state.others
    filled(others[count : TILE * tiles], position)
    left = filled(state.repeated[:tiles], position)
    float32_dots(directions, left, directions, others, size, state.projections)
    address = directions.address
    for index in range(count):
        float32_add(address[others[index]], -state.projections[index], size, address[position])


@kernel
def add_direction(run: Run, state: GramSchmidt, against: int) -> None:
    """Give the next item of `shown` its direction, at right angles to those from position `against` on."""
    rows, position, address = run.space.rows, state.last, state.directions.address
    size, stride = rows.width + 1, len(state.memory) // len(run.shown)
    vector = zeroed(state.memory[position * stride : position * stride + size])
    add_row(rows, run.shown[position], rows.inverse[run.shown[position]], vector)
    vector[rows.width], address[position] = 1, address_of(vector)
    count = 0
    for other in range(against, position):
        state.others[count] = other
        count += address[other] != rows.zero_row
    for _ in range(2):  # In float32, one pass leaves the directions short of orthogonal.
        _orthogonalize(state, position, count, size)
    residual = squared_length(vector)
    shrink = 1 / math.sqrt(residual) if residual > NOISE else 0.0
    for index in range(size):
        vector[index] *= shrink
    address[position] = address_of(vector) if shrink else rows.zero_row
    state.constant[position], state.last = vector[rows.width], position + 1


@inline
def squared_projections(run: Run, state: GramSchmidt, items: Indices, positions: Indices) -> Floats:
    """(v · direction)², for each of `items` and its TILE of `positions`.

    They are rounded so that they add and subtract exactly. Then equal vectors have equal residuals,
    whichever directions were added and removed on the way, and ties hold.
    """
    rows, projections, constant = run.space.rows, state.batch.values, state.constant
    dots = rows.format.dots_with_float32
    dots_at(dots, rows.units, items, state.directions, positions, rows.width, projections)
    for pair in range(len(positions)):
        projections[pair] = (projections[pair] + constant[positions[pair]]) ** 2 + _ROUNDING - _ROUNDING
    return projections


@kernel
def project_out(run: Run, state: GramSchmidt, items: Indices) -> None:
    """Lower some candidates' residuals by the next few directions that they have not seen."""
    projections = squared_projections(run, state, items, lay_out_tiles(run, state.batch, items))
    residual, seen, last = state.residual, run.seen, run.last
    for tile in range(len(items)):
        item, at = items[tile], TILE * tile
        residual[item] -= projections[at] + projections[at + 1] + projections[at + 2] + projections[at + 3]
        seen[item] = min(seen[item] + TILE, last)


def most_directions(shape: Shape) -> int:
    """How many directions a `GramSchmidt` has room for."""
    return shape.history + shape.slots if shape.lookback else window(shape)


def direction_cost(shape: Shape, pair: float) -> float:
    """The nanoseconds that `add_direction` takes."""
    return 6 * min(window(shape), shape.dim + 1) * pair + window(shape)


def memory(shape: Shape) -> float:
    """The bytes that a `GramSchmidt` takes."""
    return 8 * shape.candidates + most_directions(shape) * (4 * shape.dim + 160)
