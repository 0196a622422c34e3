"""Attaches vectors to a job: in place when kernels can read them so, and otherwise converted.

The job points into what is returned, which the caller keeps until the job is closed.
"""

import numpy as np

from slatewise.engine.attach import attach_history_vectors, attach_vectors
from slatewise.engine.checks import item_name
from slatewise.engine.empty import NO_FLOATS, NO_INTS, NO_SINGLES
from slatewise.engine.errors import InvalidInput
from slatewise.engine.limits import Budget
from slatewise.engine.plan import Plan
from slatewise.engine.request import Items, Request
from slatewise.engine.similarity.rows import format_of
from slatewise.engine.vectors import Dtype, Vectors

_BINARY = Dtype.BINARY
_LARGEST_SCALE = 1e120  # beyond it, sums of inner products overflow even float64
_NEEDS_BITS = (
    "embeddings: hamming needs bits: DTYPE_BINARY, or in Python a bool array or "
    'Vectors.from_bytes(packed, dim, "binary")'
)


def attach_embeddings(
    job: int, request: Request, plan: Plan, vectors: Vectors, fetched_history: Vectors | None, budget: Budget
) -> tuple[Vectors, Vectors | None]:
    """The candidates' vectors, and the history's own or else its fetched ones."""
    history, past = request.history, None
    if history is not None:
        past = _usable(fetched_history if history.embeddings is None else history.embeddings, vectors)
    in_place = (vectors.dtype is _BINARY) == plan.reads_bits and (past is None or past.dtype is vectors.dtype)
    if not (in_place and _attach(job, vectors, past)):
        if plan.reads_bits and not _all_missing(vectors):
            raise InvalidInput("history." * (vectors.dtype is _BINARY) + _NEEDS_BITS)
        vectors = _rescaled(vectors, request.candidates, "embeddings", budget)
        if past is not None and history is not None:
            past = _rescaled(past, history, "history.embeddings", budget)
        _attach(job, vectors, past)
    if plan.reads_lengths:
        _check_scales(vectors, request.candidates, "embeddings")
        if past is not None and history is not None:
            _check_scales(past, history, "history.embeddings")
    return vectors, past


def _attach(job: int, vectors: Vectors, past: Vectors | None) -> bool:
    rows, scales, norms = vectors.rows, vectors.scales, vectors.norms
    attached = attach_vectors.call(
        job,
        format_of(vectors.dtype).address,
        vectors.dim,
        vectors.data,
        NO_INTS if rows is None else rows,
        NO_FLOATS if scales is None else scales,
        NO_SINGLES if norms is None or rows is None else norms,
    )
    if past is None or not attached:
        return attached
    rows, scales = (
        NO_INTS if past.rows is None else past.rows,
        NO_FLOATS if past.scales is None else past.scales,
    )
    return attach_history_vectors.call(job, past.data, rows, scales)


def _usable(past: Vectors | None, vectors: Vectors) -> Vectors | None:
    if past is None or _all_missing(past) or _all_missing(vectors):
        return None
    if past.dim != vectors.dim:
        raise InvalidInput(f"history.embeddings: dim is {past.dim}, but the candidates' is {vectors.dim}")
    return past


def _all_missing(vectors: Vectors) -> bool:
    """Then they have no dtype or dim to disagree about: a catalog that is out of reach knows neither."""
    return not len(vectors) or (vectors.rows is not None and bool(vectors.rows.max() < 0))


def _rescaled(vectors: Vectors, items: Items, field: str, budget: Budget) -> Vectors:
    """As float32 rows that cannot overflow, once every component is known to be finite."""
    count, dim = len(vectors), vectors.dim
    budget.spend(15 * count * dim, 4 * count * dim)
    rows = np.arange(count) if vectors.rows is None else vectors.rows
    data, scales = np.empty((count, 4 * dim), np.uint8), np.empty(count)
    step = max(1, 2**18 // dim)  # float64 copies stay small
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
    if not scales.max(initial=0) <= _LARGEST_SCALE:
        item = item_name(items, int(scales.argmax()))
        raise InvalidInput(
            f"{field}: {item} has components above {_LARGEST_SCALE:g}; only cosine takes those"
        )
