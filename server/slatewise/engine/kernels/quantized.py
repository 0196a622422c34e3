"""Lower bounds on every candidate's product with one vector, from a copy of their float32 rows in int8.

The copy is a quarter of the size, and is multiplied in integers, so a pass over it is several times faster.

A vector is its step times (q + e), where q is its int8 row and no component of e is beyond ±1/2. The target
is likewise its own step times (w + f), with w in int16. In units of the two steps, their product is

    q·w + e·w + (q + e)·f  ≥  q·w - Σ|w| / 2 - 64 x the number of components
"""

import numpy as np

from slatewise.engine.kernels.dots import ScaledRows
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape
from slatewise.jit.arena import flags, new, singles, zeroed
from slatewise.jit.bits import address_of
from slatewise.jit.int8 import block_products, highest_peak, larger_magnitudes, store_rounded
from slatewise.jit.kernel import inline, kernel, reduction
from slatewise.jit.simd import FLOAT32, WIDTH, load, zeros
from slatewise.jit.struct import Struct
from slatewise.jit.types import Bytes, Floats, Singles

# A copy pays for itself with so many candidates and passes. It may take so many bytes.
_FEWEST_CANDIDATES, FEWEST_PASSES, _MOST_BYTES = 256, 4, 2**26
_MOST_DIMENSIONS = 2**16  # Up to here, q·w fits int32.
_BATCH = 8 * WIDTH


class Quantized(Struct):
    blocks: Bytes  # WIDTH candidates each, laid out as `block_products` wants them.
    chunks: int  # How many times WIDTH components a row has.
    steps: Singles  # By candidate.
    weights: Bytes  # Scratch for the target, in little-endian int16.
    products: Singles  # Scratch for one batch's q·w.
    backwards: bool  # The direction of the latest pass.


@inline
def may_quantize(run: Run) -> bool:
    """Whether a run's vectors suit a copy. Filtered candidates are copied too, so they must be few."""
    rows, count = run.space.rows, len(run.gain)
    fits = rows.format.bits == 32 and rows.width <= _MOST_DIMENSIONS and count * rows.width <= _MOST_BYTES
    return fits and _FEWEST_CANDIDATES <= count < 2 * len(run.pool)


@inline
def _peak(row: int, dim: int) -> np.float32:
    """The largest magnitude in a row. It is never quite 0, so that it can be divided by."""
    peaks = larger_magnitudes(load(row, dim - WIDTH, FLOAT32), zeros())
    for at in range(0, dim - WIDTH, WIDTH):
        peaks = larger_magnitudes(load(row, at, FLOAT32), peaks)
    return max(np.float32(highest_peak(peaks)), np.float32(1e-30))


@kernel
def quantize(run: Run, vectors: ScaledRows) -> Quantized:
    """Copy the candidates' vectors. As in `dots`, a row's last chunk is its last WIDTH components."""
    arena, count, dim = run.arena, len(run.gain), run.space.rows.width
    copy, padded, rest = new(arena, Quantized), (count + WIDTH - 1) & -WIDTH, dim % WIDTH
    copy.chunks = (dim + WIDTH - 1) // WIDTH
    size = copy.chunks * WIDTH
    copy.blocks, copy.weights = flags(arena, padded * size), zeroed(flags(arena, 2 * size))
    copy.steps, copy.products = singles(arena, count), singles(arena, _BATCH)
    blocks, steps, address, factor = address_of(copy.blocks), copy.steps, vectors.address, vectors.factor
    for first in range(0, count, WIDTH):
        items = range(first, min(first + WIDTH, count))
        for item in items:  # This has a loop of its own, so that the next one does not wait for it.
            steps[item] = _peak(address[item], dim) / np.float32(127)
        for item in items:
            row, stretch = address[item], np.float32(1) / steps[item]
            out = blocks + first * size + (item - first) * WIDTH
            for at in range(0, dim - rest, WIDTH):
                store_rounded(out + at * WIDTH, load(row, at, FLOAT32), stretch)
            if rest:
                store_rounded(out + (dim - rest) * WIDTH, load(row, dim - WIDTH, FLOAT32), stretch)
            steps[item] *= factor[item]
    return copy


@reduction
def _round_to_int16(values: Singles, step: float, out: Bytes) -> float:
    """Returns the sum of the results' magnitudes."""
    stretch, magnitude = np.float32(1 / step), np.float32(0)
    for index in range(len(values)):
        rounded = np.rint(values[index] * stretch)
        out[2 * index], out[2 * index + 1] = np.int32(rounded), np.int32(rounded) >> 8
        magnitude += abs(rounded)
    return float(magnitude)


@kernel
def least_products(copy: Quantized, target: Singles, length: float, out: Floats) -> None:
    """out[i] ≤ vector i · `target`, which has this `length`."""
    products, weights, size = copy.products, copy.weights, copy.chunks * WIDTH
    step, whole = max(length, 1e-15) / 32_000, len(target) & -WIDTH
    magnitude = _round_to_int16(target[:whole], step, weights)
    magnitude += _round_to_int16(target[whole:], step, weights[2 * (size - len(target) + whole) :])
    error = 1.01 * (magnitude / 2 + 64 * len(target))  # The extra hundredth covers rounding in float32.
    copy.backwards = not copy.backwards  # Each pass starts with what the last one left in the cache.
    for done in range(0, len(out), _BATCH):
        first = (len(out) - 1) // _BATCH * _BATCH - done if copy.backwards else done
        least, steps = out[first : first + _BATCH], copy.steps[first:]
        for offset in range(0, len(least), WIDTH):
            block = address_of(copy.blocks) + (first + offset) * size
            block_products(block, address_of(weights), copy.chunks, address_of(products[offset:]))
        for index in range(len(least)):
            least[index] = steps[index] * step * (products[index] - error)


def quantized_bytes(shape: Shape) -> int:
    """The most memory that a copy takes."""
    if shape.candidates < _FEWEST_CANDIDATES or shape.candidates * shape.dim > _MOST_BYTES:
        return 0
    return (shape.candidates + 2 * WIDTH) * (shape.dim + WIDTH + 4)
