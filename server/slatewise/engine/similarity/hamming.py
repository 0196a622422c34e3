"""1 - the share of bits in which two binary rows differ."""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.space import Space
from slatewise.engine.limits import Shape
from slatewise.jit.bits import count_ones, load_word, shift_right
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Floats, Indices


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    address, dim = space.rows.address, space.rows.dim
    size = (dim + 7) // 8
    # The last word is loaded so that it ends where the row does. Short rows are padded to 8 bytes.
    # Its mask drops the bytes that were already counted, and the bits that pad the last byte.
    final = max(size - 8, 0)
    counted = -size % 8 if size > 8 else 0
    padding = ((1 << (-dim % 8)) - 1) << (8 * (size - 1 - final))
    mask = shift_right(-1, 8 * counted) << (8 * counted) & ~padding
    for pair in range(len(right)):
        one, other = address[left[pair // TILE]], address[right[pair]]
        differing = count_ones((load_word(one + final) ^ load_word(other + final)) & mask)
        for at in range(0, final, 8):
            differing += count_ones(load_word(one + at) ^ load_word(other + at))
        out[pair] = 1 - differing / dim


def cost(shape: Shape) -> float:
    return 8 + shape.dim / 48
