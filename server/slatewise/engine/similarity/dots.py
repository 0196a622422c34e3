"""The arithmetic on stored rows, compiled once for each dtype. Rows have at least `WIDTH` components.

A row that is not a whole number of lanes ends with a load of its last 16 components, in which those
that were already counted are set to zero. So nothing is read past a row's end.
"""

from typing import Any

from slatewise.engine.compiled.kernel import Kernel, by_address, kernel
from slatewise.engine.compiled.simd import WIDTH, add_into, last, load, multiply_add, sums, zeros
from slatewise.engine.compiled.types import Floats, Indices, Ints
from slatewise.engine.vectors import Dtype


def _dots_kernel(left_dtype: int, right_dtype: int) -> Kernel[..., None]:
    def dots(left_rows: Ints, left: Indices, right_rows: Ints, right: Indices, dim: int, out: Floats) -> None:
        """out[p] = the inner product of the rows at left_rows[left[p]] and right_rows[right[p]]."""
        final, rest = len(left) - 1, dim % WIDTH
        for p in range(0, len(left), 4):  # four pairs at a time keep the CPU's multipliers busy
            q, r, s = min(p + 1, final), min(p + 2, final), min(p + 3, final)
            a, b, c, d = left_rows[left[p]], left_rows[left[q]], left_rows[left[r]], left_rows[left[s]]
            w, x = right_rows[right[p]], right_rows[right[q]]
            y, z = right_rows[right[r]], right_rows[right[s]]
            aw = bx = cy = dz = zeros()
            for at in range(0, dim - rest, WIDTH):
                aw = multiply_add(load(a, at, left_dtype), load(w, at, right_dtype), aw)
                bx = multiply_add(load(b, at, left_dtype), load(x, at, right_dtype), bx)
                cy = multiply_add(load(c, at, left_dtype), load(y, at, right_dtype), cy)
                dz = multiply_add(load(d, at, left_dtype), load(z, at, right_dtype), dz)
            if rest:
                at = dim - WIDTH
                aw = multiply_add(last(load(a, at, left_dtype), rest), load(w, at, right_dtype), aw)
                bx = multiply_add(last(load(b, at, left_dtype), rest), load(x, at, right_dtype), bx)
                cy = multiply_add(last(load(c, at, left_dtype), rest), load(y, at, right_dtype), cy)
                dz = multiply_add(last(load(d, at, left_dtype), rest), load(z, at, right_dtype), dz)
            out[p], out[q], out[r], out[s] = sums(aw, bx, cy, dz)

    dots.__qualname__ = f"dots_{left_dtype}_{right_dtype}"
    return kernel(dots)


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


def _kernels(dtype: Dtype) -> tuple[Any, Any, Any]:
    return _dots_kernel(int(dtype), int(dtype)), _dots_kernel(int(dtype), _SINGLE), _add_kernel(int(dtype))


_SINGLE = int(Dtype.FLOAT32)
float32_dots, float32_add = _dots_kernel(_SINGLE, _SINGLE), _add_kernel(_SINGLE)

KERNELS = {
    Dtype.FLOAT32: (float32_dots, float32_dots, float32_add),
    **{dtype: _kernels(dtype) for dtype in (Dtype.FLOAT16, Dtype.BFLOAT16, Dtype.INT8)},
}
"""By dtype: inner products of its rows with its rows, the same with float32 rows, and `add`."""

dots_at = by_address(float32_dots.function)
add_at = by_address(float32_add.function)
