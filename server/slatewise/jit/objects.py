"""CPython's own objects, read in place as its C macros read them. Only for kernels that keep the GIL.

An object is its `id`. Nothing here runs Python code, so no object changes under the reader.
"""

import sys

import numpy as np
from numba import types

from slatewise.jit.bits import load_word
from slatewise.jit.kernel import inline
from slatewise.jit.struct import Packed, Struct

# A header ends with the type. A list goes on with its size and where its items are; a string with its
# length, its hash and its flags.
_SIZE = object.__basicsize__
_TYPE, _ITEMS, _FLAGS = _SIZE - 8, _SIZE + 8, _SIZE + 16
_COMPACT_ASCII = 0b110_0000  # with these flags, the text and a NUL follow the header
_ASCII_TEXT = sys.getsizeof("AB".lower()) - 3  # of a new string, on which nothing has been cached


class Known(Struct):
    """What may differ between processes, so that no cached kernel may hold it."""

    int_type: int
    int64_type: int
    str_type: int
    list_type: int
    none: int


KNOWN = Packed(
    Known,
    int_type=id(int),
    int64_type=id(np.int64),
    str_type=id(str),
    list_type=id(list),
    none=id(None),
)

_WORD = types.int64
int64_of = types.ExternalFunction("PyLong_AsLongLongAndOverflow", _WORD(_WORD, _WORD))
"""An integer's value. Writes an int32 to an address: 0 unless the value does not fit."""
_as_utf8 = types.ExternalFunction("PyUnicode_AsUTF8AndSize", _WORD(_WORD, _WORD))
_clear_error = types.ExternalFunction("PyErr_Clear", types.none())


@inline
def type_of(value: int) -> int:
    """An object's exact type."""
    return int(load_word(value + _TYPE))


@inline
def size_of_list(values: int) -> int:
    """`len(values)`."""
    return int(load_word(values + _SIZE))


@inline
def item_of_list(values: int, index: int) -> int:
    """`values[index]`, which must exist."""
    return int(load_word(load_word(values + _ITEMS) + 8 * index))


@inline
def ascii_of(value: int, known: Known) -> tuple[int, int]:
    """Where a plain ASCII string's text is, and its size; 0 for any other object.

    The text is aligned and ends with a NUL, so the words that hold it and the NUL may be read whole.
    """
    if type_of(value) == known.str_type and load_word(value + _FLAGS) & _COMPACT_ASCII == _COMPACT_ASCII:
        return value + _ASCII_TEXT, int(load_word(value + _SIZE))
    return 0, 0


@inline
def utf8_of(value: int, scratch: int) -> tuple[int, int]:
    """Where any string's UTF-8 is, and its size. The address is 0 if the object has none."""
    start = _as_utf8(value, scratch)
    if start == 0:
        _clear_error()
    return start, int(load_word(scratch))
