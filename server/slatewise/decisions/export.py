"""The log as a table with a row for each candidate."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.decisions.reading import Decision
from slatewise.offline.writers import ROW_GROUP_ROWS
from slatewise_client.model.vectors import Dtype
from slatewise_client.v1 import rerank_pb2 as pb

EXPORT_SCHEMA = pa.schema(
    {
        "request_id": pa.string(),
        "id": pa.string(),
        "score": pa.float64(),
        "position": pa.int32(),
        "policy": pa.string(),
        "experiment": pa.string(),
        "experiment_key": pa.string(),
        "probability": pa.float64(),
        "time": pa.timestamp("us", "UTC"),
    }
)
_MOST_SLATES_AT_ONCE = 4096


class _Slate(NamedTuple):
    """What is the same in all of a slate's rows, and then what differs."""

    shared: dict[str, Any]
    ids: pa.Array
    scores: NDArray[np.float64]
    picks: NDArray[np.int64]
    probabilities: NDArray[np.float64]


def exported(decisions: Iterable[Decision]) -> Iterator[pa.RecordBatch]:
    """Batches of `EXPORT_SCHEMA`."""
    held, rows = [], 0
    for decision in decisions:
        held.append(slate := _slate(decision))
        rows += len(slate.scores)
        if rows >= ROW_GROUP_ROWS or len(held) >= _MOST_SLATES_AT_ONCE:
            yield _rows(held)
            held, rows = [], 0
    if held:
        yield _rows(held)


def candidate_scores(decision: Decision) -> NDArray[np.float64]:
    """Of a request with a query, the log has only the picks' scores. The others are NaN."""
    candidates, answered = decision.asked.candidates, decision.answered
    if not decision.asked.HasField("query"):
        return np.asarray(candidates.scores)
    count, vectors = len(candidates.ids) + len(candidates.numeric_ids), candidates.embeddings
    if not count and vectors.dim:
        row_bytes = Dtype(vectors.dtype or Dtype.FLOAT32).row_bytes(vectors.dim)
        count = len(vectors.values) // vectors.dim + len(vectors.data) // row_bytes
    scores = np.full(count, np.nan)
    scores[answered.indices[:]] = answered.scores
    return scores


def candidate_ids(candidates: pb.Items, count: int) -> pa.Array:
    """As text. A candidate without an id goes by its index in the request."""
    if candidates.ids:
        return pa.array(candidates.ids[:], pa.string())
    numbers = np.asarray(candidates.numeric_ids) if candidates.numeric_ids else np.arange(count)
    return pa.array(numbers).cast(pa.string())


def _slate(decision: Decision) -> _Slate:
    candidates, answered = decision.asked.candidates, decision.answered
    shared = {
        "request_id": decision.name,
        "policy": answered.applied.policy,
        "experiment": answered.applied.experiment or None,
        "experiment_key": decision.experiment_key or None,
        "time": decision.time // 1000,
    }
    picks = np.asarray(answered.indices, np.int64)
    probabilities = np.ones(len(picks))
    scores = candidate_scores(decision)
    return _Slate(shared, candidate_ids(candidates, len(scores)), scores, picks, probabilities)


def _rows(slates: Sequence[_Slate]) -> pa.RecordBatch:
    sizes = np.array([len(slate.scores) for slate in slates])
    positions, probabilities = np.zeros(sizes.sum(), np.int32), np.zeros(sizes.sum())
    for start, slate in zip((sizes.cumsum() - sizes).tolist(), slates, strict=True):
        rows = start + slate.picks
        positions[rows], probabilities[rows] = np.arange(1, len(rows) + 1), slate.probabilities
    owners = np.repeat(np.arange(len(slates)), sizes)
    columns = {
        name: pa.array([slate.shared[name] for slate in slates], EXPORT_SCHEMA.field(name).type).take(owners)
        for name in slates[0].shared
    } | {
        "id": pa.concat_arrays([slate.ids for slate in slates]),
        "score": pa.array(np.concatenate([slate.scores for slate in slates]), from_pandas=True),
        "position": pa.array(positions, mask=positions == 0),
        "probability": pa.array(probabilities, mask=positions == 0),
    }
    return pa.RecordBatch.from_pydict(columns, EXPORT_SCHEMA)
