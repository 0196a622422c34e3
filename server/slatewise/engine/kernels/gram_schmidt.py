"""How much of a candidate lies outside the directions that S spans. `dpp` and `ssd` share it.

An item stands for v = [its unit vector, 1], so that v·w = 1 + cos and |v|² = 2. Each item of S gives
one direction: its own residual, at length 1. A candidate's squared residual is 2 - Σ (v·direction)².
It only falls as directions are added, so one that has seen some of them is an upper bound.
"""

import math

from slatewise.engine.kernels.dots import TILE, Side, dots_at, float32_add, float32_dots
from slatewise.engine.kernels.pair_batch import PairBatch, lay_out_tiles, new_pair_batch
from slatewise.engine.kernels.rows import add_row, squared_length
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.engine.limits import Shape, window
from slatewise.jit.arena import filled, floats, indices, ints, new, singles, zeroed
from slatewise.jit.bits import address_of
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices, Singles

WHOLE = 2.0
EXHAUSTED = 2e-5
"""A squared residual this small is float32 noise, which is near 1e-7."""
_ROUNDING = 2.0**12  # adding it leaves a multiple of 2**-40


class GramSchmidt(Struct):
    residual: Floats  # by candidate, squared
    directions: Side  # by position in `shown`: float32 rows. Those that add nothing, or are to come, are 0
    constant: Floats  # by position: the direction's last component
    first: int  # directions exist for positions first to last
    last: int
    memory: Singles  # a row for each position
    batch: PairBatch
    others: Indices  # scratch
    repeated: Indices
    shares: Floats


@kernel
def new_gram_schmidt(run: Run) -> GramSchmidt:
    """No directions yet."""
    arena, rows, most = run.arena, run.space.rows, len(run.shown) + TILE
    basis = new(arena, GramSchmidt)
    basis.residual, basis.first = filled(floats(arena, len(run.relevance)), WHOLE), -1
    basis.directions, basis.constant = new(arena, Side), zeroed(floats(arena, most))
    basis.directions.address = filled(ints(arena, most), rows.nothing)
    basis.directions.factor = filled(floats(arena, most), 1.0)
    basis.memory = singles(arena, len(run.shown) * ((rows.width + 16) & -16))
    basis.others, basis.repeated = indices(arena, max(most, MOST_REFINED)), indices(arena, most)
    basis.shares, basis.batch = floats(arena, most), new_pair_batch(run)
    for position in range(most):
        basis.batch.numbers[position] = position
    return basis


@inline
def _orthogonalize(basis: GramSchmidt, position: int, count: int, size: int) -> None:
    """Take from the row at `position` its shares of the directions `others[:count]`."""
    directions, tiles, others = basis.directions, (count + TILE - 1) // TILE, basis.others
    filled(others[count : TILE * tiles], position)
    left = filled(basis.repeated[:tiles], position)
    float32_dots(directions, left, directions, others, size, WHOLE, basis.shares)
    for index in range(count):
        float32_add(
            directions.address[others[index]], -basis.shares[index], size, directions.address[position]
        )


@kernel
def extend(run: Run, basis: GramSchmidt, against: int) -> None:
    """Give the next item of `shown` its direction, at right angles to those from position `against` on."""
    rows, position, address = run.space.rows, basis.last, basis.directions.address
    size, stride = rows.width + 1, len(basis.memory) // len(run.shown)
    vector = zeroed(basis.memory[position * stride : position * stride + size])
    add_row(rows, run.shown[position], rows.inverse[run.shown[position]], vector)
    vector[rows.width], address[position] = 1, address_of(vector)
    count = 0
    for other in range(against, position):
        basis.others[count] = other
        count += address[other] != rows.nothing
    for _ in range(2):  # Gram-Schmidt, twice: in float32, once leaves the angles off
        _orthogonalize(basis, position, count, size)
    residual = squared_length(vector)
    shrink = 1 / math.sqrt(residual) if residual > EXHAUSTED else 0.0
    for index in range(size):
        vector[index] *= shrink
    address[position] = address_of(vector) if shrink else rows.nothing
    basis.constant[position], basis.last = vector[rows.width], position + 1


@inline
def squared_shares(run: Run, basis: GramSchmidt, items: Indices, positions: Indices) -> Floats:
    """(v · direction)², for each of `items` and its TILE of `positions`.

    They are rounded so that they add and subtract exactly. Then equal vectors have equal residuals,
    whichever directions each has met and lost on the way, and ties hold.
    """
    rows, shares, constant = run.space.rows, basis.batch.values, basis.constant
    dots_at(
        rows.format.dots_with_float32, rows.units, items, basis.directions, positions, rows.width, 1.0, shares
    )
    for pair in range(len(positions)):
        shares[pair] = (shares[pair] + constant[positions[pair]]) ** 2 + _ROUNDING - _ROUNDING
    return shares


@kernel
def catch_up(run: Run, basis: GramSchmidt, items: Indices) -> None:
    """Show some candidates the next few directions that they have not seen."""
    shares = squared_shares(run, basis, items, lay_out_tiles(run, basis.batch, items))
    residual, seen, last = basis.residual, run.seen, run.last
    for tile in range(len(items)):
        item, at = items[tile], TILE * tile
        left = residual[item] - shares[at] - shares[at + 1] - shares[at + 2] - shares[at + 3]
        residual[item], seen[item] = left, min(seen[item] + TILE, last)


def kept(shape: Shape) -> int:
    """How many directions a basis has room for."""
    return shape.history + shape.slots if shape.lookback else window(shape)


def direction_cost(shape: Shape, pair: float) -> float:
    """The nanoseconds that `extend` takes."""
    return 6 * min(window(shape), shape.dim + 1) * pair + window(shape)


def memory(shape: Shape) -> float:
    """The bytes that a basis takes."""
    return 8 * shape.candidates + kept(shape) * (4 * shape.dim + 160)
