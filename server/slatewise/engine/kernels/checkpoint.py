"""Lower bounds on each candidate's product with T, the sum of the vectors of S.

At a checkpoint all the products are computed. Since then, a vector v's has fallen by at most |v| times the
drift, which is how far T has moved. That holds whether items have joined S or left it.
"""

import math

from slatewise.engine.kernels.dots import ScaledRows, products_at
from slatewise.engine.kernels.quantized import (
    FEWEST_PASSES,
    Quantized,
    least_products,
    may_quantize,
    quantize,
)
from slatewise.engine.kernels.rows import squared_length
from slatewise.engine.kernels.space import compared_vectors
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.kernels.vector_sum import VectorSum, new_vector_sum
from slatewise.jit.arena import filled, floats, new, singles, zeroed
from slatewise.jit.bits import address_of
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Floats, Indices, Singles

# With lengths in this range, T fits float32, and a long vector that leaves S does not wipe out a short one.
_SHORTEST, _LONGEST = 1e-4, 1e4


class Checkpoint(Struct):
    summed: VectorSum
    lengths: Singles  # By item.
    total: Singles  # What T was at the checkpoint. The first checkpoint is that of an empty S.
    least: Floats  # By candidate: a lower bound on its product with that T.
    quantized: Quantized  # Unset unless it is in use.
    may_quantize: bool


@kernel
def _fill_lengths(run: Run, vectors: ScaledRows, lengths: Singles) -> bool:
    """Returns False if some length is extreme."""
    if location(vectors) == location(run.space.rows.units):
        filled(lengths, 1.0)
        return True
    factor, inverse, extreme = vectors.factor, run.space.rows.inverse, 0
    for item in range(len(lengths)):
        lengths[item] = factor[item] / inverse[item] if inverse[item] > 0 else 1.0
        extreme += (lengths[item] < _SHORTEST) | (lengths[item] > _LONGEST)
    return extreme == 0


@kernel
def new_checkpoint(run: Run) -> Checkpoint:
    """Unset if the similarity is no inner product, or if some vector's length is extreme."""
    arena, rows, count, vectors = run.arena, run.space.rows, len(run.gain), compared_vectors(run.space)
    lengths = singles(arena, len(run.space.present))
    if not (location(vectors) and _fill_lengths(run, vectors, lengths)):
        return at(0, Checkpoint)
    checkpoint = new(arena, Checkpoint)
    checkpoint.summed, checkpoint.lengths = new_vector_sum(run, vectors), lengths
    checkpoint.total, checkpoint.least = zeroed(singles(arena, rows.width)), zeroed(floats(arena, count))
    checkpoint.may_quantize = may_quantize(run)
    return checkpoint


@inline
def exact_products(run: Run, checkpoint: Checkpoint, items: Indices, out: Floats) -> None:
    """out[i] = vector i · T, for each i of `items`."""
    rows, summed = run.space.rows, checkpoint.summed
    products_at(rows.format.products, summed.vectors, items, address_of(summed.total), rows.width, out)


@kernel
def drift(run: Run, checkpoint: Checkpoint) -> float:
    """How far T has moved, with a margin for the rounding of its products, both then and now."""
    summed, then, now = checkpoint.summed, checkpoint.total, checkpoint.summed.total
    moved = run.space.rows.scratch[: len(now)]
    for index in range(len(now)):
        moved[index] = now[index] - then[index]
    distance = math.sqrt(squared_length(moved))
    return distance + summed.rounding * (distance + summed.length)


@kernel
def take_checkpoint(run: Run, checkpoint: Checkpoint, more_to_come: int) -> bool:
    """Pass over the candidates with the present T. Returns whether `least` then holds exact products."""
    summed, then, now = checkpoint.summed, checkpoint.total, checkpoint.summed.total
    for index in range(len(now)):
        then[index] = now[index]
    if checkpoint.may_quantize and more_to_come >= FEWEST_PASSES:
        checkpoint.quantized, checkpoint.may_quantize = quantize(run, summed.vectors), False
    if location(checkpoint.quantized):
        least_products(checkpoint.quantized, now, summed.length, checkpoint.least)
        return False
    exact_products(run, checkpoint, run.pool, checkpoint.least)
    return True


@inline
def stop_quantizing(checkpoint: Checkpoint) -> None:
    """Make all later checkpoints exact."""
    checkpoint.quantized, checkpoint.may_quantize = at(0, Quantized), False


@inline
def pass_cost(checkpoint: Checkpoint) -> float:
    """Roughly what a checkpoint costs per candidate, as a share of refining that candidate on its own."""
    width = len(checkpoint.total)
    return (width + 25) / (width + 150) / (3 if location(checkpoint.quantized) else 1)
