"""The items' vectors inside a kernel. They are read in place, so each is an address and a length."""

import math

import numpy as np

from slatewise.engine.kernels.dots import KERNELS, ScaledRows, add_at, dots_at, squares_at
from slatewise.jit.arena import Arena, bytes_at, filled, flags, floats, ints, new, singles, zeroed
from slatewise.jit.bits import address_of, higher, lower
from slatewise.jit.kernel import inline, kernel, reduction
from slatewise.jit.simd import WIDTH
from slatewise.jit.struct import Packed, Struct
from slatewise.jit.types import Floats, InByteTable, Indices, InFloats, InInts, InSingles, Ints, Singles
from slatewise_client.model.vectors import Dtype

# Between these squared lengths, float32 products neither overflow nor lose anything that matters.
SHORTEST, LONGEST = 1e-30, 1e30
_LARGEST = 1e290  # No inner product of vectors that pass the checks is this large.


class RowFormat(Struct):
    """A dtype's bits per component, and the addresses of its `RowKernels`. Binary rows have none."""

    bits: int
    dots: int
    dots_with_float32: int
    products: int
    squares: int
    add: int


_FORMATS: dict[Dtype, Packed] = {}


def format_of(dtype: Dtype) -> Packed:
    """The `RowFormat` of a dtype. Kernels point into it, so if threads race, the first one is kept."""
    if dtype not in _FORMATS:
        kernels = KERNELS[dtype]._asdict() if dtype in KERNELS else {}
        addresses = {name: each.address for name, each in kernels.items()}
        _FORMATS.setdefault(dtype, Packed(RowFormat, bits=dtype.row_bytes(8), **addresses))
    return _FORMATS[dtype]


class Rows(Struct):
    format: RowFormat
    dim: int  # The vectors' own dimension.
    width: int  # The dimension that kernels see. Shorter rows are copied and padded with zeros.
    address: Ints  # By item, as are the next two.
    inverse: Floats  # 1 / the stored row's length, or 0 for a row of zeros.
    scale: Floats  # The vector is the stored row times this.
    units: ScaledRows  # The rows at length 1.
    vectors: ScaledRows  # The rows at their true length.
    first_pick: int  # The item that is likely to be picked first, or -1.
    with_first_pick: Floats  # By item: the inner product of its stored row and the first pick's.
    zero_row: int  # The address that items without a vector point to.
    scratch: Singles  # Room for two float32 rows.


@inline
def inner_products(rows: Rows, scaled: ScaledRows, left: Indices, right: Indices, out: Floats) -> None:
    """out[p] = item left[p // TILE] · item right[p], of `rows.units` or `rows.vectors`."""
    dots_at(rows.format.dots, scaled, left, scaled, right, rows.width, out)


@kernel
def add_first_pick_products(rows: Rows, scaled: ScaledRows, weight: float, out: Floats) -> None:
    """Add `weight` times what `inner_products` gives for each candidate and the first pick, exactly."""
    products, factor, most = rows.with_first_pick, scaled.factor, scaled.most
    own = factor[rows.first_pick]
    for item in range(len(out)):
        out[item] += weight * higher(lower(products[item] * (factor[item] * own), most), -most)


@inline
def add_row(rows: Rows, item: int, weight: float, total: Singles) -> None:
    """Add `weight` times an item's stored row to `total`."""
    add_at(rows.format.add, rows.address[item], weight, rows.width, address_of(total))


@reduction
def squared_length(row: Singles) -> float:
    """The squared length of a float32 row."""
    total = np.float32(0)
    for index in range(len(row)):
        total += row[index] * row[index]
    return float(total)


@kernel
def new_rows(arena: Arena, stored: RowFormat, items: int, dim: int) -> Rows:
    """Rows for items that have no vectors yet."""
    rows = new(arena, Rows)
    rows.format, rows.dim, rows.first_pick = stored, dim, -1
    rows.width = max(dim, WIDTH if stored.dots else 64)
    rows.zero_row = address_of(zeroed(singles(arena, rows.width)))
    rows.address = filled(ints(arena, items), rows.zero_row)
    rows.inverse, rows.scale = zeroed(floats(arena, items)), filled(floats(arena, items), 1.0)
    rows.units, rows.vectors = new(arena, ScaledRows), new(arena, ScaledRows)
    rows.units.address, rows.units.factor, rows.units.most = rows.address, rows.inverse, 1.0
    rows.vectors.address, rows.vectors.factor, rows.vectors.most = rows.address, rows.scale, _LARGEST
    rows.scratch, rows.with_first_pick = singles(arena, 2 * rows.width), floats(arena, items)
    return rows


@kernel
def place_rows(
    arena: Arena, rows: Rows, first: int, last: int, data: InByteTable, chosen: InInts, scales: InFloats
) -> None:
    """Point items `first` to `last` at the rows of some `Vectors`."""
    stored, size = data.shape
    if size != (rows.dim * rows.format.bits + 7) // 8 or (len(chosen) or stored) != last - first:
        raise ValueError("vectors do not have the shape that they claim")
    address, start = rows.address[first:last], address_of(data)
    for item in range(len(address)):
        row = chosen[item] if len(chosen) else item
        if 0 <= row < stored:
            address[item] = start + row * size
            rows.scale[first + item] = scales[row] if row < len(scales) else 1.0
    if rows.dim < rows.width:
        padded = rows.width * rows.format.bits // 8
        copies = zeroed(flags(arena, len(address) * padded))
        for item in range(len(address)):
            if address[item] != rows.zero_row:
                original = bytes_at(address[item], size)
                for byte in range(size):
                    copies[item * padded + byte] = original[byte]
                address[item] = address_of(copies) + item * padded


@kernel
def align_row(arena: Arena, rows: Rows, item: int) -> None:
    """Point an item at an aligned copy of its row. A load that straddles two cache lines costs double."""
    if rows.address[item] % 32 and rows.format.dots:
        original = bytes_at(rows.address[item], rows.width * rows.format.bits // 8)
        copy = flags(arena, len(original))
        for byte in range(len(original)):
            copy[byte] = original[byte]
        rows.address[item] = address_of(copy)


@kernel
def copy_stored_lengths(rows: Rows, chosen: InInts, norms: InSingles) -> None:
    """Take the lengths that a catalog stored."""
    inverse = rows.inverse[: len(chosen)]
    for item in range(len(chosen)):
        inverse[item] = norms[chosen[item]] if 0 <= chosen[item] < len(norms) else 0.0
    for item in range(len(inverse)):
        inverse[item] = 1 / inverse[item] if inverse[item] > 0 else 0.0


@kernel
def _is_zero(rows: Rows, item: int) -> bool:
    row = zeroed(rows.scratch[: rows.width])
    add_row(rows, item, 1.0, row)
    others = 0
    for index in range(len(row)):
        others += row[index] != 0
    return others == 0


@kernel
def measure_lengths(rows: Rows, first: int, last: int) -> bool:
    """Compute the rows' lengths. False if some row is not finite, or is too long or short to multiply.

    Reading the rows is what takes the time, so the same pass compares them with the first pick.
    """
    inverse, first_pick = rows.inverse[first:last], rows.address[max(rows.first_pick, 0)]
    addresses, products = rows.address[first:last], rows.with_first_pick[first:]
    squares_at(rows.format.squares, addresses, first_pick, rows.width, inverse, products)
    unusual = 0
    for item in range(len(inverse)):
        usual = (inverse[item] >= SHORTEST) & (inverse[item] <= LONGEST)
        inverse[item] = 1 / math.sqrt(inverse[item]) if usual else 0.0
        unusual += not usual
    if unusual:
        for item in range(first, last):
            if rows.inverse[item] == 0 and not _is_zero(rows, item):
                return False
    return True
