"""Attaches vectors to a job: in place when kernels can read them so, and otherwise converted."""

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.attach import attach_history_vectors, attach_vectors
from slatewise.engine.checks import item_name
from slatewise.engine.errors import InvalidInput
from slatewise.engine.limits import Budget
from slatewise.engine.plan import Plan
from slatewise.engine.request import Items, Request
from slatewise.engine.similarity.rows import format_of
from slatewise.engine.vectors import Dtype, Vectors

NO_INTS = np.empty(0, np.int64)
NO_FLOATS = np.empty(0, np.float64)
_NO_SINGLES = np.empty(0, np.float32)
_BINARY = Dtype.BINARY
_LARGEST_SCALE = 1e120  # beyond it, sums of inner products overflow even float64


def attach_embeddings(
    job: int, request: Request, plan: Plan, vectors: Vectors, fetched_history: Vectors | None, budget: Budget
) -> tuple[Vectors, Vectors | None]:
    """Attach the candidates' vectors, and the history's own or fetched ones. Returns what the job reads."""
    past = None
    if request.history is not None:
        past = fetched_history if request.history.embeddings is None else request.history.embeddings
        if past is not None and (_all_missing(past) or _all_missing(vectors)):
            past = None
        if past is not None and past.dim != vectors.dim:
            raise InvalidInput(
                f"history.embeddings: have {past.dim} dimensions, but the candidates' have {vectors.dim}"
            )
    alike = past is None or past.dtype is vectors.dtype
    if plan.reads_bits and not (alike and vectors.dtype is _BINARY) and not _all_missing(vectors):
        raise InvalidInput(
            "embeddings: hamming needs bits: DTYPE_BINARY, or in Python a bool array or "
            'Vectors.from_bytes(packed, dim, "binary")'
        )
    if not (alike and (plan.reads_bits or vectors.dtype is not _BINARY) and _attach(job, vectors, past)):
        vectors = _rescaled(vectors, request.candidates, "embeddings", budget)
        if past is not None and request.history is not None:
            past = _rescaled(past, request.history, "history.embeddings", budget)
        _attach(job, vectors, past)
    if plan.reads_lengths:
        _check_scales(vectors, request.candidates, "embeddings")
        if past is not None and request.history is not None:
            _check_scales(past, request.history, "history.embeddings")
    return vectors, past


def _attach(job: int, vectors: Vectors, past: Vectors | None) -> bool:
    rows, scales, norms = vectors.rows, vectors.scales, vectors.norms
    return attach_vectors.call(
        job,
        format_of(vectors.dtype).address,
        vectors.dim,
        vectors.data,
        NO_INTS if rows is None else rows,
        NO_FLOATS if scales is None else scales,
        _NO_SINGLES if norms is None or rows is None else norms,
    ) and (
        past is None
        or attach_history_vectors.call(
            job,
            past.data,
            NO_INTS if past.rows is None else past.rows,
            NO_FLOATS if past.scales is None else past.scales,
        )
    )


def _all_missing(vectors: Vectors) -> bool:
    """Then they have no dtype or dim to disagree about: a catalog that is out of reach knows neither."""
    return vectors.rows is not None and bool(vectors.rows.max(initial=-1) < 0)


def _rescaled(vectors: Vectors, items: Items, field: str, budget: Budget) -> Vectors:
    """As float32 rows that cannot overflow, once every component is known to be finite."""
    size = len(vectors) * vectors.dim
    budget.spend(15 * size, 4 * size)
    result = Vectors(
        np.empty((len(vectors), 4 * vectors.dim), np.uint8),
        vectors.dim,
        Dtype.FLOAT32,
        scales=np.ones(len(vectors)),
    )
    rows = np.arange(len(vectors)) if vectors.rows is None else vectors.rows
    step = max(1, 2**18 // vectors.dim)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        array = Vectors(vectors.data, vectors.dim, vectors.dtype, some, vectors.scales).to_array()
        array[some < 0] = 0
        if not (finite := np.isfinite(array).all(axis=1)).all():
            raise InvalidInput(
                f"{field}: the vector of {item_name(items, start + int(finite.argmin()))} holds NaN or infinity"
            )
        part = Vectors.scaled(array)
        result.data[start : start + step], result.scales[start : start + step] = part.data, part.scales  # type: ignore[index]
    result.rows = np.where(rows < 0, -1, np.arange(len(rows)))
    return result


def _check_scales(vectors: Vectors, items: Items, field: str) -> None:
    if vectors.scales is None or not len(vectors.scales):
        return
    scales: NDArray[np.float64] = (
        vectors.scales if vectors.rows is None else vectors.scales[vectors.rows] * (vectors.rows >= 0)
    )
    if not scales.max(initial=0) <= _LARGEST_SCALE:
        item = item_name(items, int(scales.argmax()))
        raise InvalidInput(
            f"{field}: {item} has components above {_LARGEST_SCALE:g}, which only cosine can compare"
        )
