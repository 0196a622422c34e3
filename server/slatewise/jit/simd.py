"""SIMD operations on sixteen numbers at a time. LLVM maps them onto whatever vector registers the CPU has.

Loops that LLVM vectorises by itself sum in an order that depends on the loop. These always sum in
the same order, so two vectors have the same inner product to the last bit wherever it is computed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, registry
from numba.extending import intrinsic, models, register_model

WIDTH = 16
SCAN = 32
"""How many words `closest_word` compares at once."""

FLOAT32, FLOAT16, BFLOAT16, INT8 = range(1, 5)
"""The element types that `load` reads."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_FOUR = ir.VectorType(ir.DoubleType(), 4)
_FOUR_FLOATS = types.UniTuple(types.float64, 4)
_WORDS = ir.VectorType(_I32, WIDTH)
_STORED = {
    FLOAT32: ir.FloatType(),
    FLOAT16: ir.IntType(16),
    BFLOAT16: ir.IntType(16),
    INT8: ir.IntType(8),
}


class _Lanes(types.Type):  # type: ignore[misc]
    """Sixteen float32s in registers."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _SINGLES))


def _typed(signature: Any, build: Any) -> tuple[Any, Any]:
    return signature, lambda context, builder, _, values: build(builder, *values)


def _pointer(builder: Any, address: Any, index: Any, element: Any) -> Any:
    first = builder.gep(builder.inttoptr(address, element.as_pointer()), [index])
    return builder.bitcast(first, ir.VectorType(element, WIDTH).as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, order: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_I32, len(order))(list(order)))


def _spread(builder: Any, value: Any, count: int = WIDTH) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _I32(0))
    return _shuffle(builder, one, one, [0] * count)


def _halves(builder: Any, vector: Any) -> tuple[Any, Any]:
    count = vector.type.count
    return (
        _shuffle(builder, vector, vector, range(count // 2)),
        _shuffle(builder, vector, vector, range(count // 2, count)),
    )


def _call(builder: Any, name: str, returned: Any, vector: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(returned, [vector.type]), name)
    return builder.call(function, [vector])


def _widen_halves(builder: Any, bits: Any) -> Any:
    """Convert float16 to float32. On x86 without F16C, LLVM would call a missing function and abort."""
    triple, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    if not triple.startswith("x86") or "+f16c" in features:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), WIDTH)), _SINGLES)

    def each(word: int) -> Any:
        return _WORDS([word] * WIDTH)

    moved = builder.and_(builder.shl(builder.sext(bits, _WORDS), each(13)), each(0x8FFFE000))
    rebias = _SINGLES([2.0**112] * WIDTH)  # The exponent's bias is 15 in float16 and 127 in float32.
    finite = builder.fmul(builder.bitcast(moved, _SINGLES), rebias)
    special = builder.icmp_unsigned("==", builder.and_(moved, each(0x0F800000)), each(0x0F800000))
    return builder.select(special, builder.bitcast(builder.or_(moved, each(0x7F800000)), _SINGLES), finite)


@intrinsic  # type: ignore[untyped-decorator]
def zeros(context: Any) -> Any:
    """Lanes of 0."""
    return _typed(_LANES(), lambda builder: _SINGLES([0.0] * WIDTH))


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def load(context: Any, row: Any, index: Any, dtype: Any) -> Any:
    """Components `index` to `index + 15` of the row at an address. `dtype` must be a constant."""
    stored = dtype.literal_value

    def build(builder: Any, row: Any, index: Any, _: Any) -> Any:
        vector = builder.load(_pointer(builder, row, index, _STORED[stored]), align=1)
        if stored == FLOAT16:
            return _widen_halves(builder, vector)
        if stored == BFLOAT16:
            return builder.bitcast(builder.shl(builder.zext(vector, _WORDS), _WORDS([16] * WIDTH)), _SINGLES)
        return builder.sitofp(vector, _SINGLES) if stored == INT8 else vector

    return _typed(_LANES(types.int64, types.int64, dtype), build)


@intrinsic  # type: ignore[untyped-decorator]
def last(context: Any, lanes: Any, count: Any) -> Any:
    """The last `count` lanes, with 0 in the others."""

    def build(builder: Any, lanes: Any, count: Any) -> Any:
        from_end = _WORDS(list(range(WIDTH, 0, -1)))
        kept = builder.icmp_signed("<=", from_end, _spread(builder, builder.trunc(count, _I32)))
        return builder.select(kept, lanes, _SINGLES([0.0] * WIDTH))

    return _typed(_LANES(_LANES, types.int64), build)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(context: Any, left: Any, right: Any, total: Any) -> Any:
    """`left * right + total`."""

    def build(builder: Any, left: Any, right: Any, total: Any) -> Any:
        return builder.fadd(builder.fmul(left, right, flags=["contract"]), total, flags=["contract"])

    return _typed(_LANES(_LANES, _LANES, _LANES), build)


@intrinsic  # type: ignore[untyped-decorator]
def add_into(context: Any, row: Any, index: Any, lanes: Any, weight: Any) -> Any:
    """Add `lanes * weight` to the float32 row at an address. It is not fused, so x·w - x·w is 0."""

    def build(builder: Any, row: Any, index: Any, lanes: Any, weight: Any) -> Any:
        target = _pointer(builder, row, index, ir.FloatType())
        product = builder.fmul(lanes, _spread(builder, weight))
        builder.store(builder.fadd(builder.load(target, align=1), product), target, align=1)
        return cgutils.voidptr_t(None)

    return _typed(types.none(types.int64, types.int64, _LANES, types.float32), build)


def _four_sums(builder: Any, lanes: Any) -> Any:
    def pairwise(left: Any, right: Any) -> Any:
        even = [0, 2, 8, 10, 4, 6, 12, 14]
        odd = [index + 1 for index in even]
        return builder.fadd(_shuffle(builder, left, right, even), _shuffle(builder, left, right, odd))

    a, b, c, d = (builder.fadd(*_halves(builder, each)) for each in cgutils.unpack_tuple(builder, lanes))
    eight = pairwise(pairwise(a, b), pairwise(c, d))
    return builder.fpext(builder.fadd(*_halves(builder, eight)), _FOUR)


def _as_tuple(builder: Any, four: Any) -> Any:
    return cgutils.pack_array(builder, [builder.extract_element(four, _I32(lane)) for lane in range(4)])


@intrinsic  # type: ignore[untyped-decorator]
def sums(context: Any, lanes: Any) -> Any:
    """The sums of a tuple of four sets of lanes."""
    return _typed(_FOUR_FLOATS(lanes), lambda builder, lanes: _as_tuple(builder, _four_sums(builder, lanes)))


@intrinsic  # type: ignore[untyped-decorator]
def scaled_sums(context: Any, lanes: Any, factor: Any, factors: Any, most: Any) -> Any:
    """`sums(lanes)[i] * factor * factors[i]` for each i, clamped to ±`most`. NaN becomes `most`."""

    def build(builder: Any, lanes: Any, factor: Any, factors: Any, most: Any) -> Any:
        own = _FOUR(ir.Undefined)
        for lane, each in enumerate(cgutils.unpack_tuple(builder, factors)):
            own = builder.insert_element(own, each, _I32(lane))
        four = builder.fmul(_four_sums(builder, lanes), builder.fmul(own, _spread(builder, factor, 4)))
        for within, limit in (("<", most), (">", builder.fneg(most))):
            limits = _spread(builder, limit, 4)
            four = builder.select(builder.fcmp_ordered(within, four, limits), four, limits)
        return _as_tuple(builder, four)

    return _typed(_FOUR_FLOATS(lanes, types.float64, _FOUR_FLOATS, types.float64), build)


@intrinsic  # type: ignore[untyped-decorator]
def largest(context: Any, array: Any, index: Any, among: Any) -> Any:
    """The largest of 16 float64s from `index` at an address, among those whose bit is set; else -inf."""

    def build(builder: Any, array: Any, index: Any, among: Any) -> Any:
        words = ir.VectorType(_I64, WIDTH)
        bits = words([1 << lane for lane in range(WIDTH)])
        counted = builder.icmp_signed("==", builder.and_(_spread(builder, among), bits), bits)
        values = builder.load(_pointer(builder, array, index, ir.DoubleType()), align=8)
        values = builder.select(counted, values, _DOUBLES([float("-inf")] * WIDTH))
        while values.type.count > 1:
            low, high = _halves(builder, values)
            values = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(values, _I32(0))

    return _typed(types.float64(types.int64, types.int64, types.int64), build)


@intrinsic  # type: ignore[untyped-decorator]
def at_least(context: Any, array: Any, index: Any, floor: Any) -> Any:
    """A bit for each of 16 float64s from `index` at an address: set where it is at least `floor`."""

    def build(builder: Any, array: Any, index: Any, floor: Any) -> Any:
        values = builder.load(_pointer(builder, array, index, ir.DoubleType()), align=8)
        reached = builder.fcmp_ordered(">=", values, _spread(builder, floor))
        return builder.zext(builder.bitcast(reached, ir.IntType(WIDTH)), _I64)

    return _typed(types.int64(types.int64, types.int64, types.float64), build)


@intrinsic  # type: ignore[untyped-decorator]
def closest_word(context: Any, array: Any, count: Any, word: Any) -> Any:
    """The least Hamming distance from `word` to the first `count` words at an address, and that word's index.

    It reads SCAN words, whatever `count` is.
    """

    def build(builder: Any, array: Any, count: Any, word: Any) -> Any:
        words, keys = ir.VectorType(_I64, SCAN), ir.VectorType(ir.IntType(16), SCAN)
        differing = builder.xor(
            builder.load(builder.inttoptr(array, words.as_pointer()), align=8), _spread(builder, word, SCAN)
        )
        ones = _call(builder, f"llvm.ctpop.v{SCAN}i64", words, differing)
        places = keys(list(range(SCAN)))
        counted = builder.icmp_signed("<", places, _spread(builder, builder.trunc(count, keys.element), SCAN))
        each = builder.or_(builder.shl(builder.trunc(ones, keys), keys([8] * SCAN)), places)
        each = builder.select(counted, each, keys([-1] * SCAN))
        least = builder.zext(_call(builder, f"llvm.vector.reduce.umin.v{SCAN}i16", keys.element, each), _I64)
        return cgutils.pack_array(builder, [builder.lshr(least, _I64(8)), builder.and_(least, _I64(255))])

    return _typed(types.UniTuple(types.int64, 2)(types.int64, types.int64, types.int64), build)
