"""Attaches what similarities read to a workspace: vectors, or a precomputed matrix.

Kernels read both in place when they can. Otherwise a converted copy is made and charged to the budget.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.columns import NO_FLOATS, NO_INTS, NO_SINGLES
from slatewise.engine.kernels import ingest
from slatewise.engine.kernels.rows import format_of
from slatewise.engine.limits import Budget
from slatewise.engine.request import Items, item_name
from slatewise.engine.workspace import Workspace
from slatewise_client.model.errors import InvalidInput
from slatewise_client.model.vectors import Dtype, Vectors

_BINARY = Dtype.BINARY
LARGEST_SCALE = 1e120  # Beyond this, sums of inner products overflow even float64.
_NEEDS_BITS = (
    "embeddings: hamming needs bits: DTYPE_BINARY, or in Python a bool array or "
    'Vectors.from_bytes(packed, dim, "binary")'
)


def attach_embeddings(workspace: Workspace, vectors: Vectors, fetched_history: Vectors | None) -> None:
    """Attach the candidates' vectors, and the history's own or else its fetched ones."""
    request, compiled, past = workspace.request, workspace.compiled, None
    history = request.history
    if history is not None:
        past = _usable(fetched_history if history.embeddings is None else history.embeddings, vectors)
    is_binary = vectors.dtype is _BINARY
    in_place = is_binary == compiled.reads_bits and (past is None or past.dtype is vectors.dtype)
    if not (in_place and _attach(workspace, vectors, past)):
        if compiled.reads_bits and not all_missing(vectors):
            raise InvalidInput(f"history.{_NEEDS_BITS}" if is_binary else _NEEDS_BITS)
        vectors = _rescaled(vectors, request.candidates, "embeddings", workspace.budget)
        if past is not None and history is not None:
            past = _rescaled(past, history, "history.embeddings", workspace.budget)
        _attach(workspace, vectors, past)
    if not compiled.cosine_only:
        _check_scales(vectors, request.candidates, "embeddings")
        if past is not None and history is not None:
            _check_scales(past, history, "history.embeddings")
    workspace.dim = vectors.dim


def _attach(workspace: Workspace, vectors: Vectors, past: Vectors | None) -> bool:
    """Returns False if some row cannot be read as it is."""
    workspace.borrowed += (vectors, past)
    rows, scales, norms = vectors.rows, vectors.scales, vectors.norms
    attached = ingest.attach_vectors.call(
        workspace.address,
        format_of(vectors.dtype).address,
        vectors.dim,
        vectors.data,
        NO_INTS if rows is None else rows,
        NO_FLOATS if scales is None else scales,
        NO_SINGLES if norms is None or rows is None else norms,
    )
    if past is None or not attached:
        return attached
    return ingest.attach_history_vectors.call(
        workspace.address,
        past.data,
        NO_INTS if past.rows is None else past.rows,
        NO_FLOATS if past.scales is None else past.scales,
    )


def _usable(past: Vectors | None, vectors: Vectors) -> Vectors | None:
    if past is None or all_missing(past) or all_missing(vectors):
        return None
    if past.dim != vectors.dim:
        raise InvalidInput(f"history.embeddings: dim is {past.dim}, but the candidates' is {vectors.dim}")
    return past


def all_missing(vectors: Vectors) -> bool:
    """Such vectors have no dtype or dim to disagree about, since a catalog out of reach knows neither."""
    return not len(vectors) or (vectors.rows is not None and bool(vectors.rows.max() < 0))


def _rescaled(vectors: Vectors, items: Items, field: str, budget: Budget) -> Vectors:
    """As float32 rows that cannot overflow, once every component is known to be finite."""
    count, dim = len(vectors), vectors.dim
    budget.spend(15 * count * dim, 4 * count * dim)
    rows = np.arange(count) if vectors.rows is None else vectors.rows
    data, scales = np.empty((count, 4 * dim), np.uint8), np.empty(count)
    step = max(1, 2**18 // dim)  # Working in steps keeps the float64 copies small.
    for start in range(0, count, step):
        some = slice(start, start + step)
        array = Vectors(vectors.data, dim, vectors.dtype, rows[some], vectors.scales).to_array()
        array[rows[some] < 0] = 0
        if not (finite := np.isfinite(array).all(axis=1)).all():
            item = item_name(items, start + int(finite.argmin()))
            raise InvalidInput(f"{field}: the vector of {item} holds NaN or infinity")
        part = Vectors.scaled(array)
        data[some], scales[some] = part.data, part.scales
    return Vectors(data, dim, Dtype.FLOAT32, np.where(rows < 0, -1, np.arange(count)), scales)


def _check_scales(vectors: Vectors, items: Items, field: str) -> None:
    scales, rows = vectors.scales, vectors.rows
    if scales is None or not len(scales):
        return
    if rows is not None:
        scales = np.where(rows < 0, 0, scales[rows])
    if not scales.max(initial=0) <= LARGEST_SCALE:
        item = item_name(items, int(scales.argmax()))
        raise InvalidInput(f"{field}: {item} has components above {LARGEST_SCALE:g}; only cosine takes those")


class _CheckedMatrix(Vectors):
    """A matrix that is known to be finite."""

    __slots__ = ()


class SimilarityMatrix:
    """A `similarity_matrix` for many calls. It is copied and checked here, so no call reads all of it."""

    def __init__(self, matrix: Any) -> None:
        self._numbers = as_float32(Vectors.of(matrix, "similarity_matrix")).copy()
        _check_finite(self._numbers, Items())
        self._numbers.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._numbers, dtype) if copy else np.asarray(self._numbers, dtype)


def matrix_of(given: Any) -> Vectors:
    """From a `SimilarityMatrix`, or anything that `Vectors.of` takes."""
    if isinstance(given, SimilarityMatrix):
        return _CheckedMatrix.of(np.asarray(given))
    return Vectors.of(given, "similarity_matrix")


def attach_matrix(workspace: Workspace, matrix: Vectors) -> None:
    """Attach precomputed similarities, once all are known to be finite."""
    size, checked = matrix.dim**2, isinstance(matrix, _CheckedMatrix)
    if not _is_float32(matrix):
        workspace.budget.spend(12 * size, 24 * size)
    elif not checked:
        workspace.budget.spend(size)
    numbers = as_float32(matrix)
    if not checked:
        _check_finite(numbers, workspace.request.candidates)
    workspace.borrowed.append(numbers)
    ingest.attach_matrix.call(workspace.address, numbers.reshape(-1))


def _is_float32(matrix: Vectors) -> bool:
    return matrix.dtype is Dtype.FLOAT32 and matrix.scales is None


def as_float32(matrix: Vectors) -> NDArray[np.float32]:
    """A matrix's numbers, in place if they are float32."""
    if _is_float32(matrix):
        return matrix.data.view(np.float32)
    with np.errstate(over="ignore"):
        return matrix.to_array().astype(np.float32)


def _check_finite(numbers: NDArray[np.float32], items: Items) -> None:
    if not ingest.all_finite.call(numbers.reshape(-1)):
        row = item_name(items, int(np.isfinite(numbers).all(axis=1).argmin()))
        raise InvalidInput(f"similarity_matrix: the row of {row} holds a number that is not a finite float32")
