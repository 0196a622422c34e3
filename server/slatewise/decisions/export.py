"""The log as a table with a row for each candidate or, where the request was not kept, for each pick."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slatewise.decisions.reading import Advance, Decision, DecisionFolder
from slatewise.offline.tables import arrays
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
_BYTES_AT_ONCE = 2**19


class _Slate(NamedTuple):
    shared: dict[str, Any]
    """The columns that are the same in all its rows."""
    candidates: pb.Items
    scores: NDArray[np.float64]
    answered: pb.RerankResponse


def exported(folder: DecisionFolder, advance: Advance) -> Iterator[pa.RecordBatch]:
    """Batches of `EXPORT_SCHEMA`: first the slates that have their requests, and then the others."""
    done = array("q", [-1])  # The hashes of their slate ids. Nothing has the hash -1.
    held, size = [], 0
    for decision in folder.decisions(advance):
        done.append(hash(decision.place))
        held.append(_slate(decision))
        size += len(decision.request) + len(decision.response)
        if size >= _BYTES_AT_ONCE:
            yield _rows(held)
            held, size = [], 0
    if held:
        yield _rows(held)
    known = np.sort(np.frombuffer(done, np.int64))
    for batch in folder.slates_in_period(advance):
        names = np.fromiter(map(hash, batch["slate_id"].to_pylist()), np.int64, len(batch))
        is_new = known.take(known.searchsorted(names), mode="clip") != names
        yield _picks(batch.filter(arrays.of_flags(is_new)))


def candidate_scores(asked: pb.RerankRequest, answered: pb.RerankResponse) -> NDArray[np.float64]:
    """Of a request with a query, the log has only the picks' scores. The others are NaN."""
    candidates = asked.candidates
    if not asked.HasField("query"):
        return np.asarray(candidates.scores)
    count, vectors = len(candidates.ids) + len(candidates.numeric_ids), candidates.embeddings
    if not count and vectors.dim:
        row_bytes = Dtype(vectors.dtype or Dtype.FLOAT32).row_bytes(vectors.dim)
        count = len(vectors.values) // vectors.dim + len(vectors.data) // row_bytes
    scores = np.full(count, np.nan)
    scores[answered.indices[:]] = answered.scores
    return scores


def candidate_ids(requests: Iterable[tuple[pb.Items, int]]) -> pa.Array:
    """The ids of each request's so many candidates, as text. One without an id goes by its index."""
    parts = []
    for is_text, run in groupby(requests, lambda request: bool(request[0].ids)):
        if is_text:
            parts.append(pa.array(list(chain.from_iterable(items.ids[:] for items, _ in run)), pa.string()))
        else:
            numbers = [items.numeric_ids or np.arange(count) for items, count in run]
            parts.append(pa.array(np.concatenate(numbers)).cast(pa.string()))
    return pa.concat_arrays(parts)


def _slate(decision: Decision) -> _Slate:
    asked, answered = decision.asked, decision.answered
    shared = {
        "request_id": decision.name,
        "policy": answered.applied.policy,
        "experiment": answered.applied.experiment or None,
        "experiment_key": decision.experiment_key or None,
        "time": decision.time // 1000,
    }
    return _Slate(shared, asked.candidates, candidate_scores(asked, answered), answered)


def _rows(slates: Sequence[_Slate]) -> pa.RecordBatch:
    sizes = np.array([len(slate.scores) for slate in slates])
    picks: list[int] = []
    drawn: list[float] = []
    for slate in slates:
        picks += slate.answered.indices[:]
        drawn += slate.answered.probabilities[:] or [1.0] * len(slate.answered.indices)
    lengths = np.array([len(slate.answered.indices) for slate in slates])
    rows = np.array(picks, np.int64) + np.repeat(sizes.cumsum() - sizes, lengths)
    positions, probabilities = np.zeros(sizes.sum(), np.int32), np.zeros(sizes.sum())
    positions[rows] = 1 + np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
    probabilities[rows] = drawn
    owners = np.repeat(np.arange(len(slates)), sizes)
    columns = {
        name: pa.array([slate.shared[name] for slate in slates], EXPORT_SCHEMA.field(name).type).take(owners)
        for name in slates[0].shared
    } | {
        "id": candidate_ids((slate.candidates, len(slate.scores)) for slate in slates),
        "score": pa.array(np.concatenate([slate.scores for slate in slates]), from_pandas=True),
        "position": pa.array(positions, mask=positions == 0),
        "probability": pa.array(probabilities, mask=positions == 0),
    }
    return pa.RecordBatch.from_pydict(columns, EXPORT_SCHEMA)


def _picks(slates: pa.RecordBatch) -> pa.RecordBatch:
    """The rows of slates that have only the log's plain columns."""
    offsets, ids = arrays.lists(slates["ids"])
    owners = np.repeat(np.arange(len(slates)), np.diff(offsets))
    probabilities = np.ones(len(ids))
    probabilities[arrays.present(slates["probabilities"])[owners]] = slates["probabilities"].flatten()
    shared = {name: slates[name] for name in ("policy", "experiment", "experiment_key", "time")}
    shared["request_id"] = pc.coalesce(slates["request_id"], slates["slate_id"])
    columns = {name: column.take(owners) for name, column in shared.items()} | {
        "id": ids,
        "score": pa.nulls(len(ids), pa.float64()),
        "position": 1 + np.arange(len(ids)) - offsets[owners],
        "probability": probabilities,
    }
    return pa.RecordBatch.from_pydict(columns, EXPORT_SCHEMA)
