"""How much of a candidate lies outside the directions that S spans. `dpp` and `ssd` share it.

An item stands for v = [its unit vector, 1], so that v·w = 1 + cos and |v|² = 2. Each item of S gives
one direction: its own residual, at length 1. A candidate's squared residual is 2 - Σ (v·direction)².
It only falls as directions are added, so one that has seen some of them is an upper bound.
"""

import math

from slatewise.engine.compiled.arena import filled, floats, indices, ints, new, singles, zeroed
from slatewise.engine.compiled.bits import address_of
from slatewise.engine.compiled.kernel import inline, kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.compiled.types import Floats, Indices, Ints, Singles
from slatewise.engine.similarity.dots import dots_at, float32_add, float32_dots
from slatewise.engine.similarity.rows import add_row, squared_length
from slatewise.engine.strategies.run import Pairs, Run, new_pairs, next_pairs

WHOLE = 2.0
EXHAUSTED = 2e-5
"""A squared residual this small is float32 noise, which is near 1e-7."""


class Basis(Struct):
    residual: Floats  # by candidate, squared
    direction: Ints  # by position in `shown`: the address of a float32 row, which is 0 if it adds nothing
    constant: Floats  # by position: the direction's last component
    first: int  # directions exist for positions first to last
    last: int
    memory: Singles  # a row for each position
    pairs: Pairs
    others: Indices  # scratch for `extend`
    repeated: Indices
    shares: Floats


@kernel
def new_basis(run: Run) -> Basis:
    """No directions yet."""
    arena, most = run.arena, len(run.shown)
    basis = new(arena, Basis)
    basis.residual = filled(floats(arena, len(run.relevance)), WHOLE)
    basis.direction, basis.constant = ints(arena, most), floats(arena, most)
    basis.memory = singles(arena, most * ((run.space.rows.width + 16) & -16))
    basis.others, basis.repeated, basis.shares = (
        indices(arena, most),
        indices(arena, most),
        floats(arena, most),
    )
    basis.pairs = new_pairs(arena)
    return basis


@kernel
def extend(run: Run, basis: Basis, against: int) -> None:
    """Give the next item of `shown` its direction, at right angles to those from position `against` on."""
    rows, position = run.space.rows, basis.last
    size, stride = rows.width + 1, len(basis.memory) // len(run.shown)
    vector = zeroed(basis.memory[position * stride : position * stride + size])
    add_row(rows, run.shown[position], rows.inverse[run.shown[position]], vector)
    vector[rows.width] = 1
    basis.direction[position] = address_of(vector)
    count = 0
    for other in range(against, position):
        basis.others[count], basis.repeated[count] = other, position
        count += basis.direction[other] != rows.nothing
    for _ in range(2):  # Gram-Schmidt, twice: in float32, once leaves the angles off
        float32_dots(
            basis.direction, basis.others[:count], basis.direction, basis.repeated, size, basis.shares
        )
        for index in range(count):
            float32_add(basis.direction[basis.others[index]], -basis.shares[index], size, address_of(vector))
    residual = squared_length(vector)
    shrink = 1 / math.sqrt(residual) if residual > EXHAUSTED else 0.0
    for index in range(size):
        vector[index] *= shrink
    basis.constant[position] = vector[rows.width]
    basis.direction[position] = address_of(vector) if shrink else rows.nothing
    basis.last += 1


@inline
def project(run: Run, basis: Basis, items: Indices, positions: Indices, sign: float, shares: Floats) -> None:
    """Take from each of `items` its share of the direction at its position, or with sign -1 give it back."""
    rows, residual, constant = run.space.rows, basis.residual, basis.constant
    dots_at(
        rows.format.dots_with_float32, rows.address, items, basis.direction, positions, rows.width, shares
    )
    inverse = rows.inverse
    for pair in range(len(items)):
        share = shares[pair] * inverse[items[pair]] + constant[positions[pair]]
        residual[items[pair]] -= sign * share * share


@kernel
def catch_up(run: Run, basis: Basis, items: Indices) -> None:
    """Show some candidates the next few directions that they have not seen."""
    pairs = basis.pairs
    count = next_pairs(run, pairs, items)
    project(run, basis, pairs.items[:count], pairs.positions, 1.0, pairs.values)


def memory(candidates: int, shown: int, dim: int) -> float:
    """The bytes that a basis takes."""
    return 8 * candidates + shown * (4 * dim + 160)
