"""SIMD operations that round `simd`'s lanes to int8, and multiply such rows in integers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from slatewise.jit.simd import WIDTH

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def _vector_at(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.inttoptr(address, ir.VectorType(element, count).as_pointer())


def _pick(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(order))(list(order)))


def _add_pairs(builder: Any, vector: Any) -> Any:
    even, odd = (_pick(builder, vector, range(start, vector.type.count, 2)) for start in (0, 1))
    return builder.add(even, odd)


def _bits(builder: Any, lanes: Any) -> Any:
    return builder.bitcast(lanes, ir.VectorType(_I32, WIDTH))


@intrinsic  # type: ignore[untyped-decorator]
def larger_magnitudes(context: Any, lanes: Any, peaks: Any) -> Any:
    """max(|lanes|, peaks). Floats that are not negative are in the same order as their bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one, other = (_bits(builder, each) for each in values)
        one = builder.and_(one, one.type([2**31 - 1] * WIDTH))
        return builder.bitcast(
            builder.select(builder.icmp_signed(">", one, other), one, other), values[0].type
        )

    return lanes(lanes, peaks), generate


@intrinsic  # type: ignore[untyped-decorator]
def highest_peak(context: Any, peaks: Any) -> Any:
    """The largest of lanes that are not negative."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = _bits(builder, values[0])
        shape, name = ir.FunctionType(_I32, [bits.type]), f"llvm.vector.reduce.smax.v{WIDTH}i32"
        highest = builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [bits])
        return builder.bitcast(highest, ir.FloatType())

    return types.float32(peaks), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_rounded(context: Any, address: Any, lanes: Any, factor: Any) -> Any:
    """Store `lanes * factor`, which must be within ±127, at an address as the nearest int8s."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, lanes, factor = values
        factors = _pick(builder, builder.insert_element(lanes, factor, _I32(0)), [0] * WIDTH)
        # Adding 1.5 x 2**23 rounds to an integer, and leaves it in the float's low bits.
        shifted = builder.fadd(builder.fmul(lanes, factors), lanes.type([1.5 * 2**23] * WIDTH))
        rounded = builder.trunc(_bits(builder, shifted), ir.VectorType(_I8, WIDTH))
        builder.store(rounded, _vector_at(builder, address, _I8, WIDTH), align=1)
        return context.get_dummy_value()

    return types.none(types.int64, lanes, types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def block_products(context: Any, block: Any, weights: Any, chunks: Any, out: Any) -> Any:
    """Store at `out`, as float32, the inner products of WIDTH int8 rows with one row of int16 `weights`.

    The `block` holds the first WIDTH components of each row, then the next WIDTH of each, and so on for so
    many `chunks`. The products must fit int32.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block, weights, chunks, out = values
        size = WIDTH * WIDTH
        wide = ir.VectorType(_I32, size)
        totals = cgutils.alloca_once_value(builder, ir.VectorType(_I32, size // 2)(None))
        with cgutils.for_range(builder, chunks) as loop:
            rows = builder.load(builder.gep(_vector_at(builder, block, _I8, size), [loop.index]), align=1)
            shared = builder.load(
                builder.gep(_vector_at(builder, weights, _I16, WIDTH), [loop.index]), align=1
            )
            shared = _pick(builder, shared, [*range(WIDTH)] * WIDTH)
            # LLVM makes one instruction of a multiplication of int16s and the sums of its pairs.
            pairs = _add_pairs(builder, builder.mul(builder.sext(rows, wide), builder.sext(shared, wide)))
            builder.store(builder.add(builder.load(totals), pairs), totals)
        sums = builder.load(totals)
        while sums.type.count > WIDTH:
            sums = _add_pairs(builder, sums)
        target = _vector_at(builder, out, ir.FloatType(), WIDTH)
        builder.store(builder.sitofp(sums, target.type.pointee), target, align=1)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), generate
