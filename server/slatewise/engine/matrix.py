"""The matrix of the `precomputed` similarity: checked whole, and attached to a job."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.attach import attach_matrix
from slatewise.engine.checks import item_name
from slatewise.engine.errors import InvalidInput
from slatewise.engine.limits import Budget
from slatewise.engine.request import Items
from slatewise.engine.vectors import Dtype, Vectors
from slatewise.jit.kernel import entry
from slatewise.jit.types import InSingles


class _Checked(Vectors):
    """A matrix that is known to be finite."""

    __slots__ = ()


class SimilarityMatrix:
    """A `similarity_matrix` for many calls. It is copied and checked here, so no call reads all of it."""

    def __init__(self, matrix: Any) -> None:
        self._numbers = _as_float32(Vectors.of(matrix, "similarity_matrix")).copy()
        _check(self._numbers, Items())
        self._numbers.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._numbers, dtype, copy=copy)


def matrix_of(given: Any) -> Vectors:
    """From a `SimilarityMatrix`, or anything that `Vectors.of` takes."""
    if isinstance(given, SimilarityMatrix):
        return _Checked.of(np.asarray(given))
    return Vectors.of(given, "similarity_matrix")


def attach_similarities(job: int, candidates: Items, matrix: Vectors, budget: Budget) -> NDArray[np.float32]:
    """Returns what the job now points into, which the caller keeps until the job is closed."""
    size, checked = matrix.dim**2, isinstance(matrix, _Checked)
    if not _is_float32(matrix):
        budget.spend(12 * size, 24 * size)
    elif not checked:
        budget.spend(size)
    numbers = _as_float32(matrix)
    if not checked:
        _check(numbers, candidates)
    attach_matrix.call(job, numbers.reshape(-1))
    return numbers


def _is_float32(matrix: Vectors) -> bool:
    return matrix.dtype is Dtype.FLOAT32 and matrix.scales is None


def _as_float32(matrix: Vectors) -> NDArray[np.float32]:
    if _is_float32(matrix):
        return matrix.data.view(np.float32)
    with np.errstate(over="ignore"):
        return matrix.to_array().astype(np.float32)


def _check(numbers: NDArray[np.float32], items: Items) -> None:
    if not _all_finite.call(numbers.reshape(-1)):
        row = item_name(items, int(np.isfinite(numbers).all(axis=1).argmin()))
        raise InvalidInput(f"similarity_matrix: the row of {row} holds a number that is not a finite float32")


@entry
def _all_finite(numbers: InSingles) -> bool:
    finite = True
    for number in numbers:
        finite &= abs(number) < np.float32(np.inf)
    return finite
