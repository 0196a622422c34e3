"""CPython's own objects, read in place as its C macros read them. Only for kernels that keep the GIL.

An object is passed as its `id`. Nothing here runs Python code, so while the GIL is held no object changes
under the reader. Callers must check `Known.readable` first, and use plain Python where it is false.
"""

import ctypes
import sys
import sysconfig

import numpy as np
from numba import types

from slatewise.jit.bits import load_word
from slatewise.jit.kernel import inline
from slatewise.jit.struct import Packed, Struct

# Every object's header ends with its type. In a list, the size and a pointer to the items follow. In a
# string, the length, the hash and the flags follow.
_SIZE = object.__basicsize__
_TYPE, _ITEMS, _FLAGS = _SIZE - 8, _SIZE + 8, _SIZE + 16
_COMPACT_ASCII = 0b110_0000  # With these flags set, the text and a NUL come right after the header.
_ASCII_TEXT = sys.getsizeof("AB".lower()) - 3  # This measures a new string, which has cached nothing.


def can_read_in_place() -> bool:
    """Whether there is a GIL, and sample objects are laid out as this module assumes."""
    if sysconfig.get_config_var("Py_GIL_DISABLED") or sys.maxsize < 2**32:
        return False

    def word(address: int) -> int:
        return ctypes.c_int64.from_address(address).value

    def is_ascii(text: str) -> bool:
        return word(id(text) + _FLAGS) & _COMPACT_ASCII == _COMPACT_ASCII

    class Derived(str):
        pass

    plain, others = "SLATE".lower(), ["é" * 5, "€" * 5, Derived("slate")]
    items = [plain] * 3
    return (
        all(word(id(each) + _TYPE) == id(type(each)) for each in (plain, items, None, 7))
        and word(id(plain) + _SIZE) == len(plain)
        and is_ascii(plain)
        and not any(map(is_ascii, others))
        and _ASCII_TEXT % 8 == 0
        and ctypes.string_at(id(plain) + _ASCII_TEXT, 6) == b"slate\0"
        # The pointer is followed only once it has been found between the list's size and its capacity.
        and word(id(items) + _ITEMS - 8) == word(id(items) + _ITEMS + 8) == len(items)
        and word(word(id(items) + _ITEMS) + 16) == id(plain)
    )


class Known(Struct):
    """Values that differ between processes, and so cannot be constants in a cached kernel."""

    int_type: int
    int64_type: int
    str_type: int
    list_type: int
    none: int
    readable: bool


KNOWN = Packed(
    Known,
    int_type=id(int),
    int64_type=id(np.int64),
    str_type=id(str),
    list_type=id(list),
    none=id(None),
    readable=can_read_in_place(),
)

_WORD = types.int64
int64_of = types.ExternalFunction("PyLong_AsLongLongAndOverflow", _WORD(_WORD, _WORD))
"""An integer's value. It writes an int32 to the address given, which is 0 if the value fits 64 bits."""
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
