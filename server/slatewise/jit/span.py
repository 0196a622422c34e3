"""What an array is inside a kernel: a pointer and a shape, with no owner and no strides.

A span has `len`, `shape`, iteration, indexing, and in one dimension slices without a step. Integers
are read as int64. An index is never negative, and is checked when NUMBA_BOUNDSCHECK is set. Compared
with Numba's own arrays, this saves reference counts, a test on every index, and half the compile time.
"""

import operator
import sys
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.errors import TypingError
from numba.core.imputils import RefType, iternext_impl, lower_builtin, lower_cast, lower_getattr
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.numpy_support import as_dtype

_CHAR, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_POINTER, _SIZES = _CHAR.as_pointer(), _WORD.as_pointer()

# `Py_buffer` and its flags, which are part of CPython's stable ABI.
_BUFFER = ir.LiteralStructType([*[_POINTER] * 2, *[_WORD] * 2, *[_INT] * 2, _POINTER, *[_SIZES] * 4])
_DATA, _ITEM_SIZE, _RANK, _FORMAT, _SHAPE = 0, 3, 5, 6, 7
_WRITABLE, _WITH_FORMAT, _C_CONTIGUOUS = 0x1, 0x4, 0x38

_NATIVE_ORDERS = "@=<" if sys.byteorder == "little" else "@=>"
_FORMATS = {"f": "fd", "i": "bhilq", "u": "BHILQ"}


class Span(types.IterableType):  # type: ignore[misc]
    """The type of a span. Python may pass any C-contiguous array of the same dtype and rank."""

    def __init__(self, dtype: Any, ndim: int = 1, *, readonly: bool = False) -> None:
        self.dtype, self.ndim, self.readonly = dtype, ndim, readonly
        self.element = types.int64 if isinstance(dtype, types.Integer) else dtype
        super().__init__(f"span({dtype}, {ndim}d{', readonly' if readonly else ''})")

    @property
    def iterator_type(self) -> Any:
        return _Cursor(self)

    def has_elements_of(self, other: Any) -> bool:
        """Whether `other` is a span of the same dtype and rank."""
        return isinstance(other, Span) and (other.dtype, other.ndim) == (self.dtype, self.ndim)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        fits = self.has_elements_of(other) and (self.readonly or not other.readonly)
        return Conversion.safe if fits else None


class _Cursor(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, span: Span) -> None:
        self.span = span
        super().__init__(f"iter({span})", span.element)


@register_model(Span)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: Span) -> None:
        members = [("data", types.CPointer(span.dtype)), ("shape", types.UniTuple(types.int64, span.ndim))]
        super().__init__(manager, span, members)


@register_model(_Cursor)
class _CursorModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, cursor: _Cursor) -> None:
        super().__init__(
            manager, cursor, [("span", cursor.span), ("index", types.EphemeralPointer(types.int64))]
        )


def make_span(builder: Any, data: Any, shape: Any) -> Any:
    """A span's value, from an LLVM pointer and a list of sizes."""
    return cgutils.make_anonymous_struct(builder, [data, cgutils.pack_array(builder, shape)])


def _is_index(span: Any, index: Any) -> bool:
    parts = index.types if isinstance(index, types.BaseTuple) else [index]
    return (
        isinstance(span, Span)
        and len(parts) == span.ndim
        and all(isinstance(part, types.Integer) for part in parts)
    )


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, keywords: Any) -> Any:
        span, index = args
        if (
            isinstance(span, Span)
            and span.ndim == 1
            and isinstance(index, types.SliceType)
            and not index.has_step
        ):
            return span(span, types.slice2_type)
        return span.element(span, index) if _is_index(span, index) else None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, keywords: Any) -> Any:
        span, index, _ = args
        return types.none(*args) if _is_index(span, index) and not span.readonly else None


@infer_global(len)
class _Length(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, keywords: Any) -> Any:
        return types.int64(*args) if isinstance(args[0], Span) else None


@infer_getattr
class _Shape(AttributeTemplate):  # type: ignore[misc]
    key = Span

    def resolve_shape(self, span: Span) -> Any:
        return types.UniTuple(types.int64, span.ndim)


def _element(context: Any, builder: Any, span: Any, kind: Any, index: Any) -> Any:
    """A pointer to one element."""
    several = isinstance(kind, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, index), kind, strict=True) if several else [(index, kind)]
    offset = None
    for axis, (value, value_kind) in enumerate(parts):
        at, size = (
            context.cast(builder, value, value_kind, types.int64),
            builder.extract_value(span, [1, axis]),
        )
        if config.BOUNDSCHECK:
            with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", at, size)):
                context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
        offset = at if offset is None else builder.add(builder.mul(offset, size), at)
    return builder.gep(builder.extract_value(span, 0), [offset], inbounds=True)


@lower_builtin(operator.getitem, Span, types.Integer)  # type: ignore[untyped-decorator]
@lower_builtin(operator.getitem, Span, types.BaseTuple)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span, index = signature.args
    value = builder.load(_element(context, builder, args[0], index, args[1]))
    return context.cast(builder, value, span.dtype, span.element)


@lower_builtin(operator.setitem, Span, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span, index, value = signature.args
    builder.store(
        context.cast(builder, args[2], value, span.dtype), _element(context, builder, args[0], index, args[1])
    )
    return context.get_dummy_value()


@lower_builtin(operator.getitem, Span, types.SliceType)  # type: ignore[untyped-decorator]
def _slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    def at_most(value: Any, limit: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", value, limit), value, limit)

    stop = at_most(builder.extract_value(args[1], 1), builder.extract_value(args[0], [1, 0]))
    start = at_most(builder.extract_value(args[1], 0), stop)
    data = builder.gep(builder.extract_value(args[0], 0), [start], inbounds=True)
    return make_span(builder, data, [builder.sub(stop, start)])


lower_builtin(len, Span)(lambda context, builder, signature, args: builder.extract_value(args[0], [1, 0]))
lower_getattr(Span, "shape")(lambda context, builder, kind, span: builder.extract_value(span, 1))


@lower_cast(Span, Span)  # type: ignore[untyped-decorator]
def _cast(context: Any, builder: Any, source: Span, target: Span, span: Any) -> Any:
    if not target.has_elements_of(source):
        raise TypingError(f"{source} was given where {target} is needed")
    return span


@lower_builtin("getiter", Span)  # type: ignore[untyped-decorator]
def _iterate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return cgutils.make_anonymous_struct(
        builder, [args[0], cgutils.alloca_once_value(builder, ir.IntType(64)(0))]
    )


@lower_builtin("iternext", _Cursor)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    kind, span, counter = (
        signature.args[0].span,
        builder.extract_value(args[0], 0),
        builder.extract_value(args[0], 1),
    )
    index = builder.load(counter)
    more = builder.icmp_signed("<", index, builder.extract_value(span, [1, 0]))
    result.set_valid(more)
    with builder.if_then(more):
        result.yield_(_get(context, builder, kind.element(kind, types.int64), (span, index)))
        builder.store(cgutils.increment_index(builder, index), counter)


@unbox(Span)  # type: ignore[untyped-decorator]
def _from_array(span: Span, array: Any, unboxer: Any) -> Any:
    data, shape = _read_array(unboxer.pyapi, array, as_dtype(span.dtype), span.ndim, not span.readonly)
    pointer = unboxer.builder.bitcast(data, unboxer.context.get_data_type(span.dtype).as_pointer())
    return NativeValue(make_span(unboxer.builder, pointer, shape))


def _read_array(python: Any, array: Any, dtype: np.dtype[Any], rank: int, writable: bool) -> tuple[Any, Any]:
    """Emit code that asks the buffer protocol for an array's data and shape, or else raises TypeError."""
    builder = python.builder
    view = cgutils.alloca_once(builder, _BUFFER)

    def field(index: int) -> Any:
        return builder.load(cgutils.gep_inbounds(builder, view, 0, index))

    def is_one_of(value: Any, *numbers: int) -> Any:
        return reduce(builder.or_, [builder.icmp_signed("==", value, value.type(each)) for each in numbers])

    def refuse() -> None:
        wanted = f"{'writable ' if writable else ''}C-contiguous {rank}-dimensional array of {dtype}"
        python.err_set_string("PyExc_TypeError", f"this kernel needs a {wanted}")
        builder.ret(python.get_null_object())

    flags = _C_CONTIGUOUS | _WITH_FORMAT | (_WRITABLE if writable else 0)
    status = _call(builder, "PyObject_GetBuffer", _INT, array, view, _INT(flags))
    with cgutils.if_unlikely(builder, builder.not_(is_one_of(status, 0))):
        refuse()
    text = field(_FORMAT)  # It is one letter, which may follow a mark of byte order.
    has_mark = is_one_of(builder.load(text), *map(ord, _NATIVE_ORDERS))
    letter = builder.load(builder.gep(text, [builder.zext(has_mark, _WORD)]))
    fits = builder.and_(is_one_of(field(_RANK), rank), is_one_of(field(_ITEM_SIZE), dtype.itemsize))
    fits = builder.and_(fits, is_one_of(letter, *map(ord, _FORMATS[dtype.kind])))
    with cgutils.if_unlikely(builder, builder.not_(fits)):
        _call(builder, "PyBuffer_Release", ir.VoidType(), view)
        refuse()
    data, sizes = field(_DATA), field(_SHAPE)
    shape = [builder.load(cgutils.gep(builder, sizes, axis)) for axis in range(rank)]
    _call(builder, "PyBuffer_Release", ir.VoidType(), view)  # The call's arguments keep the array alive.
    return data, shape


def _call(builder: Any, name: str, returned: Any, *args: Any) -> Any:
    signature = ir.FunctionType(returned, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)
