"""An array that Python passes to a kernel, checked and read in place as NumPy's C macros read it."""

import sys
from functools import reduce
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils

_CHAR, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# Where NumPy 2's ABI keeps the fields of an array and of its dtype, after the object's header.
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = 0, 8, 16, 40, 48
_KIND, _BYTE_ORDER, _ITEM_SIZE = 8, 10, 24
_C_CONTIGUOUS, _WRITABLE = 0x1, 0x400
_SWAPPED = ">" if sys.byteorder == "little" else "<"

_NDARRAY = "slatewise_ndarray"  # by name, since cached code outlives the type's address
llvmlite.binding.add_symbol(_NDARRAY, id(np.ndarray))


def read_array(python: Any, array: Any, dtype: np.dtype[Any], rank: int, writable: bool) -> tuple[Any, Any]:
    """Emit code for an array's data pointer and sizes. For any other object, the call raises TypeError."""
    builder = python.builder
    wanted = f"{'writable ' * writable}C-contiguous {rank}-dimensional array of {dtype}"

    def field(record: Any, offset: int, kind: Any) -> Any:
        return builder.load(
            cgutils.pointer_add(builder, record, object.__basicsize__ + offset, kind.as_pointer())
        )

    def equal(value: Any, number: int) -> Any:
        return builder.icmp_unsigned("==", value, value.type(number))

    def require(*conditions: Any) -> None:
        with cgutils.if_unlikely(builder, builder.not_(reduce(builder.and_, conditions))):
            python.err_set_string("PyExc_TypeError", f"this kernel needs a {wanted}")
            builder.ret(python.get_null_object())  # no earlier argument holds anything to release

    is_subtype = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_INT, [python.pyobj] * 2), "PyType_IsSubtype"
    )
    require(equal(builder.call(is_subtype, [python.get_type(array), python.get_c_object(_NDARRAY)]), 1))
    element, flags = field(array, _DTYPE, python.pyobj), _C_CONTIGUOUS | _WRITABLE * writable
    require(
        equal(field(array, _RANK, _INT), rank),
        equal(builder.and_(field(array, _FLAGS, _INT), _INT(flags)), flags),
        equal(field(element, _KIND, _CHAR), ord(dtype.kind)),
        equal(field(element, _ITEM_SIZE, _WORD), dtype.itemsize),
        builder.not_(equal(field(element, _BYTE_ORDER, _CHAR), ord(_SWAPPED))),
    )
    sizes = field(array, _SHAPE, _WORD.as_pointer())
    shape = [builder.load(cgutils.gep(builder, sizes, axis)) for axis in range(rank)]
    return field(array, _DATA, cgutils.voidptr_t), shape
