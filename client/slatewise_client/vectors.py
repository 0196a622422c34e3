"""Matrices, from arrays or lists of any ordinary dtype and layout to the contract's `Matrix`."""

import operator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise_client import wire
from slatewise_client.errors import InvalidInput, unknown, wrong
from slatewise_client.v1 import rerank_pb2 as pb

_BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int8": 8, "binary": 1}
_DTYPES = {name: getattr(pb, f"DTYPE_{name.upper()}") for name in _BITS}
_AS_IT_IS = {np.dtype("<f4"): "float32", np.dtype("<f2"): "float16", np.dtype("i1"): "int8"}
_FLOAT32 = np.finfo(np.float32)


class PackedVectors(NamedTuple):
    """Rows that are bytes already: little-endian, or as `np.packbits` gives them for "binary"."""

    data: bytes | bytearray | memoryview | NDArray[Any]
    dim: int
    """Components in a row; bits, for "binary"."""
    dtype: Literal["float32", "float16", "bfloat16", "int8", "binary"]


def encode_matrix(matrix: Any, field: str) -> tuple[int, wire.Parts]:
    """The number of rows, and the message."""
    if isinstance(matrix, PackedVectors):
        (rows, dim), dtype = _packed_rows(matrix, field), str(matrix.dtype)
    else:
        array = _as_matrix(matrix, field)
        dim, (rows, dtype) = array.shape[1], _storable(array, field)
    return len(rows), [_head(dim, dtype), *wire.nested(pb.Matrix.DATA_FIELD_NUMBER, [wire.memory(rows)])]


def all_finite(matrix: pb.Matrix) -> bool:
    """Whether an encoded matrix is free of NaN and infinity, in which every exponent bit is set."""
    exponents = {
        pb.DTYPE_FLOAT32: ("<u4", 0x7F800000),
        pb.DTYPE_FLOAT16: ("<u2", 0x7C00),
        pb.DTYPE_BFLOAT16: ("<u2", 0x7F80),
    }
    if matrix.dtype not in exponents:
        return True
    word, mask = exponents[matrix.dtype]
    return not np.any(np.frombuffer(matrix.data, word) & mask == mask)


@lru_cache
def _head(dim: int, dtype: str) -> bytes:
    return pb.Matrix(dim=dim, dtype=_DTYPES[dtype]).SerializeToString()


def _packed_rows(packed: PackedVectors, field: str) -> tuple[NDArray[np.uint8], int]:
    """The rows, and their dim as a plain integer."""
    data, dim, dtype = packed
    if dtype not in _BITS:
        raise unknown(f"{field}.dtype", dtype, _BITS)
    try:
        dim = operator.index(dim)  # a narrow NumPy integer would overflow
    except TypeError:
        raise wrong(f"{field}.dim", "a whole number", dim) from None
    try:
        flat = np.ascontiguousarray(data) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        flat = flat.reshape(-1).view(np.uint8)
    except (TypeError, ValueError, BufferError):
        raise wrong(field, "bytes or an array of numbers", data) from None
    width = (dim * _BITS[dtype] + 7) // 8
    if width < 1 or len(flat) % width:
        raise InvalidInput(f"{field}: {len(flat)} bytes are not whole rows of {dim} {dtype} components")
    return flat.reshape(-1, width), dim


def _as_matrix(matrix: Any, field: str) -> NDArray[Any]:
    try:
        array = np.asarray(matrix)
        if array.dtype.kind == "O":  # such as a data frame's column of rows
            array = np.array(array.tolist(), np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"{field}: must be rows of numbers of one length ({error})") from None
    if array.ndim == 2 and array.shape[1]:
        return array
    if array.shape[:1] != (0,):  # on the wire, rows of no components would look like no matrix
        raise InvalidInput(f"{field}: must have a row an item, not shape {array.shape}")
    return array.reshape(0, 1)


def _storable(array: NDArray[Any], field: str) -> tuple[NDArray[Any], str]:
    """The rows in one of the contract's dtypes, and its name."""
    if array.dtype in _AS_IT_IS:
        return array, _AS_IT_IS[array.dtype]
    if array.dtype.kind == "b":
        return np.packbits(array, axis=1), "binary"
    if array.dtype.kind in "fiu":
        return _narrowed(array, field), "float32"
    if array.dtype.name == "bfloat16":
        return array, "bfloat16"
    raise InvalidInput(f"{field}: must hold real numbers, not {array.dtype}")


def _narrowed(array: NDArray[Any], field: str) -> NDArray[np.float32]:
    """As float32, if every row survives that. A negligible component of a row may round to zero.

    Scaling the others into range would change "dot" and "euclidean", and the server holds the policy.
    """
    try:
        with np.errstate(over="raise", under="raise"):
            return array.astype("<f4", order="C")
    except FloatingPointError:
        peaks = np.abs(array).max(axis=1)
    (lost,) = np.nonzero((peaks > _FLOAT32.max) | ((peaks > 0) & (peaks < _FLOAT32.tiny)))
    if len(lost):
        raise InvalidInput(
            f"{field}[{lost[0]}]: its largest component, {peaks[lost[0]]:.3g}, is outside the range of "
            "float32, in which vectors travel; scale the vectors first"
        )
    with np.errstate(all="ignore"):
        return array.astype("<f4", order="C")
