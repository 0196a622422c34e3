"""Checks an array that Python passes to a kernel, and finds its memory through the buffer protocol."""

import sys
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

_CHAR, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_POINTER, _SIZES = _CHAR.as_pointer(), _WORD.as_pointer()

# `Py_buffer` and its flags, which are part of CPython's stable ABI.
_BUFFER = ir.LiteralStructType([*[_POINTER] * 2, *[_WORD] * 2, *[_INT] * 2, _POINTER, *[_SIZES] * 4])
_DATA, _ITEM_SIZE, _RANK, _FORMAT, _SHAPE = 0, 3, 5, 6, 7
_WRITABLE, _WITH_FORMAT, _C_CONTIGUOUS = 0x1, 0x4, 0x38

_NATIVE_ORDERS = "@=<" if sys.byteorder == "little" else "@=>"
_FORMATS = {"f": "fd", "i": "bhilq", "u": "BHILQ"}


def read_array(python: Any, array: Any, dtype: np.dtype[Any], rank: int, writable: bool) -> tuple[Any, Any]:
    """Emit code for an array's data pointer and sizes. For any other object, the call raises TypeError."""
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
