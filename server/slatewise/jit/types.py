"""Annotations that mean something to both mypy and Numba, so that a kernel states its signature once."""

from typing import Annotated, Any, get_args, get_origin

import numpy as np
from numba import types
from numpy.typing import NDArray

from slatewise.jit.span import Span

Floats = Annotated[NDArray[np.float64], Span(types.float64)]
Singles = Annotated[NDArray[np.float32], Span(types.float32)]
Ints = Annotated[NDArray[np.int64], Span(types.int64)]
IntTable = Annotated[NDArray[np.int64], Span(types.int64, 2)]
Bytes = Annotated[NDArray[np.uint8], Span(types.uint8)]
Indices = Annotated[NDArray[np.uint32], Span(types.uint32)]

# These are for inputs, which a kernel must not write to. Writable arrays are accepted too.
InFloats = Annotated[NDArray[np.float64], Span(types.float64, readonly=True)]
InSingles = Annotated[NDArray[np.float32], Span(types.float32, readonly=True)]
InInts = Annotated[NDArray[np.int64], Span(types.int64, readonly=True)]
InIntTable = Annotated[NDArray[np.int64], Span(types.int64, 2, readonly=True)]
InBytes = Annotated[NDArray[np.uint8], Span(types.uint8, readonly=True)]
InByteTable = Annotated[NDArray[np.uint8], Span(types.uint8, 2, readonly=True)]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def numba_type(annotation: Any) -> Any:
    """The Numba type of a scalar, of a tuple, of one of the arrays above, or of a `Struct`."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is tuple:
        return types.Tuple([numba_type(each) for each in get_args(annotation)])
    found = _SCALARS.get(annotation) or getattr(annotation, "numba_type", None)
    if found is None:
        raise TypeError(
            f"kernels take int, float, bool, arrays such as Floats, and Structs, not {annotation!r}"
        )
    return found


def name_of(annotation: Any) -> str:
    """An annotation as a kernel's source spells it."""
    aliases = (name for name, value in globals().items() if value is annotation)
    return next(aliases) if get_origin(annotation) is Annotated else getattr(annotation, "__name__", "None")
