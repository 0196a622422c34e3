"""Vectors as a catalog keeps them: rows that are safe to multiply, with a scale and a norm each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.interface import DTYPES

_PEAKS_KEPT = {"float32": (2.0**-30, 2.0**30), "float16": (2.0**-8, 2.0**15)}
"""A row whose largest component is in this range needs no scale."""


class Rows(NamedTuple):
    """Vector i is `data[i] * scales[i]`, and `norms[i]` is the length of `data[i]`."""

    data: NDArray[Any]
    scales: NDArray[np.float64]
    norms: NDArray[np.float32]


def peaks_of(array: NDArray[Any]) -> NDArray[np.float64]:
    """The size of each row's largest component, which is finite only if all of them are."""
    return np.abs(array).max(axis=1).astype(np.float64)  # type: ignore[no-any-return]


def encode(array: NDArray[Any], peaks: NDArray[np.float64], dtype: str) -> Rows:
    """Store finite float rows as `dtype`. Each is scaled alone, so none loses precision to another."""
    if dtype == "int8":
        divisors = np.where(peaks > 0, peaks, 1)
        data = np.rint(array / divisors.astype(array.dtype)[:, None] * 127).astype(np.int8)
        return Rows(data, divisors / 127, norms_of(data))
    low, high = _PEAKS_KEPT[dtype]
    exponents = np.where((peaks > high) | ((peaks < low) & (peaks > 0)), np.frexp(peaks)[1] - 1, 0)
    if exponents.any():
        array = np.ldexp(array, -exponents[:, None])  # by a power of two, which is exact
    data = np.ascontiguousarray(array, DTYPES[dtype])
    return Rows(data, np.ldexp(1.0, exponents), norms_of(data))


def norms_of(data: NDArray[Any]) -> NDArray[np.float32]:
    """The lengths of stored rows."""
    singles = data.astype(np.float32, copy=False)
    return np.sqrt(np.vecdot(singles, singles))  # type: ignore[no-any-return]
