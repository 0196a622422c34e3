"""Inner products of stored rows, compiled once for each dtype. Rows have at least `WIDTH` components.

If a row's length is no multiple of WIDTH, its last WIDTH components are loaded once more, with those that
were already counted set to zero. So nothing is read past a row's end.
"""

import math
from typing import Any, NamedTuple

from slatewise.jit.bits import prefetch
from slatewise.jit.kernel import Kernel, by_address, kernel
from slatewise.jit.simd import FLOAT32, WIDTH, add_into, last, load, multiply_add, scaled_sums, sums, zeros
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices, Ints
from slatewise_client.model.vectors import Dtype

TILE = 4
"""Rows are compared one against four, so that the one is loaded once and the multipliers stay busy."""


class ScaledRows(Struct):
    """Vector i is the row at `address[i]` times `factor[i]`."""

    address: Ints
    factor: Floats
    most: float  # Inner products with these vectors are clamped to ± this.


def _dots_kernel(left_dtype: int, right_dtype: int) -> Kernel[..., None]:
    size = Dtype(left_dtype).row_bytes(1)

    def dots(
        ones: ScaledRows, left: Indices, fours: ScaledRows, right: Indices, dim: int, out: Floats
    ) -> None:
        """out[p] = vector left[p // TILE] of `ones` · vector right[p] of `fours`."""
        left_rows, left_factor, most = ones.address, ones.factor, ones.most
        right_rows, right_factor = fours.address, fours.factor
        rest, lead = dim % WIDTH, min(6, 1 + 384 // dim)  # Rows are prefetched `lead` tiles ahead.
        for item in left[:lead]:
            for at in range(0, min(dim * size + 63, 1024), 64):
                prefetch(left_rows[item] + at)
        for tile in range(len(left)):
            p = TILE * tile
            row, ahead = left_rows[left[tile]], left_rows[left[min(tile + lead, len(left) - 1)]]
            w, x, y, z = right[p], right[p + 1], right[p + 2], right[p + 3]
            a = b = c = d = zeros()
            prefetch(ahead + dim * size - 1)
            for at in range(0, dim - rest, WIDTH):
                prefetch(ahead + at * size)
                lanes = load(row, at, left_dtype)
                a = multiply_add(lanes, load(right_rows[w], at, right_dtype), a)
                b = multiply_add(lanes, load(right_rows[x], at, right_dtype), b)
                c = multiply_add(lanes, load(right_rows[y], at, right_dtype), c)
                d = multiply_add(lanes, load(right_rows[z], at, right_dtype), d)
            if rest:
                lanes = last(load(row, dim - WIDTH, left_dtype), rest)
                a = multiply_add(lanes, load(right_rows[w], dim - WIDTH, right_dtype), a)
                b = multiply_add(lanes, load(right_rows[x], dim - WIDTH, right_dtype), b)
                c = multiply_add(lanes, load(right_rows[y], dim - WIDTH, right_dtype), c)
                d = multiply_add(lanes, load(right_rows[z], dim - WIDTH, right_dtype), d)
            factors = (right_factor[w], right_factor[x], right_factor[y], right_factor[z])
            products = scaled_sums((a, b, c, d), left_factor[left[tile]], factors, most)
            out[p], out[p + 1], out[p + 2], out[p + 3] = products

    dots.__qualname__ = f"dots_{left_dtype}_{right_dtype}"
    return kernel(dots)


def _products_kernel(dtype: int) -> Kernel[..., None]:
    def products(rows: ScaledRows, items: Indices, target: int, dim: int, out: Floats) -> None:
        """out[i] = vector i · the float32 row at `target`, for each i of `items`."""
        address, factor, final, rest = rows.address, rows.factor, len(items) - 1, dim % WIDTH
        for p in range(0, len(items), TILE):
            w, x = items[p], items[min(p + 1, final)]
            y, z = items[min(p + 2, final)], items[min(p + 3, final)]
            a = b = c = d = zeros()
            for at in range(0, dim - rest, WIDTH):
                lanes = load(target, at, FLOAT32)
                a = multiply_add(lanes, load(address[w], at, dtype), a)
                b = multiply_add(lanes, load(address[x], at, dtype), b)
                c = multiply_add(lanes, load(address[y], at, dtype), c)
                d = multiply_add(lanes, load(address[z], at, dtype), d)
            if rest:
                lanes = last(load(target, dim - WIDTH, FLOAT32), rest)
                a = multiply_add(lanes, load(address[w], dim - WIDTH, dtype), a)
                b = multiply_add(lanes, load(address[x], dim - WIDTH, dtype), b)
                c = multiply_add(lanes, load(address[y], dim - WIDTH, dtype), c)
                d = multiply_add(lanes, load(address[z], dim - WIDTH, dtype), d)
            factors = (factor[w], factor[x], factor[y], factor[z])
            out[w], out[x], out[y], out[z] = scaled_sums((a, b, c, d), 1.0, factors, math.inf)

    products.__qualname__ = f"products_{dtype}"
    return kernel(products)


def _squares_kernel(dtype: int) -> Kernel[..., None]:
    def squares(rows: Ints, first_pick: int, dim: int, out: Floats, products: Floats) -> None:
        """Each row's squared length, and its product with the row at `first_pick`, as `dots` sums it."""
        final, rest = len(rows) - 1, dim % WIDTH
        for p in range(0, len(rows), 2):
            q = min(p + 1, final)
            a = b = c = d = zeros()
            for at in range(0, dim - rest, WIDTH):
                one, other = load(rows[p], at, dtype), load(rows[q], at, dtype)
                lanes = load(first_pick, at, dtype)
                a, b = multiply_add(one, one, a), multiply_add(other, other, b)
                c, d = multiply_add(one, lanes, c), multiply_add(other, lanes, d)
            if rest:
                at, lanes = dim - WIDTH, load(first_pick, dim - WIDTH, dtype)
                one, other = last(load(rows[p], at, dtype), rest), last(load(rows[q], at, dtype), rest)
                a, b = multiply_add(one, one, a), multiply_add(other, other, b)
                c, d = multiply_add(one, lanes, c), multiply_add(other, lanes, d)
            out[p], out[q], products[p], products[q] = sums((a, b, c, d))

    squares.__qualname__ = f"squares_{dtype}"
    return kernel(squares)


def _add_kernel(dtype: int) -> Kernel[..., None]:
    def add(row: int, weight: float, dim: int, total: int) -> None:
        """Add `weight` times the row at one address to the float32 row at another."""
        rest = dim % WIDTH
        for at in range(0, dim - rest, WIDTH):
            add_into(total, at, load(row, at, dtype), weight)
        if rest:
            add_into(total, dim - WIDTH, last(load(row, dim - WIDTH, dtype), rest), weight)

    add.__qualname__ = f"add_{dtype}"
    return kernel(add)


class RowKernels(NamedTuple):
    """The kernels of one dtype."""

    dots: Any
    dots_with_float32: Any
    products: Any
    squares: Any
    add: Any


def _kernels(dtype: int) -> RowKernels:
    dots = _dots_kernel(dtype, dtype)
    mixed = dots if dtype == Dtype.FLOAT32 else _dots_kernel(dtype, int(Dtype.FLOAT32))
    return RowKernels(dots, mixed, _products_kernel(dtype), _squares_kernel(dtype), _add_kernel(dtype))


KERNELS = {dtype: _kernels(int(dtype)) for dtype in Dtype if dtype is not Dtype.BINARY}
_FLOAT32 = KERNELS[Dtype.FLOAT32]
float32_dots, float32_add = _FLOAT32.dots, _FLOAT32.add

dots_at = by_address(float32_dots.function)
products_at = by_address(_FLOAT32.products.function)
squares_at = by_address(_FLOAT32.squares.function)
add_at = by_address(float32_add.function)
