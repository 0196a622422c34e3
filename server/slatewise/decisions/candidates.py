"""The logged requests as a table that `tune` can read: with the columns that they carried, and no answers."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from slatewise.decisions.export import candidate_ids
from slatewise.decisions.reading import Advance, Decision, DecisionFolder
from slatewise.decisions.rerun import decode, logged_limits
from slatewise.engine.request import Request
from slatewise.offline.files import CsvGuard, OutputFormat
from slatewise.offline.writers import write_table
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.values import spelling
from slatewise_client.model.vectors import Vectors
from slatewise_client.v1 import rerank_pb2 as pb


class LoggedCandidates:
    """The requests that `policy` served, or could have as an arm. If there are none, all requests."""

    def __init__(self, path: Path, policy: str) -> None:
        self.folder, self._policy = DecisionFolder(path), policy
        own = next(filter(self._is_own, self._requests()), None)
        self._has_own = own is not None
        if (first := own or next(self._requests(), None)) is None:
            raise InvalidInput(f"{path}: the decision log holds no request with candidates and their scores")
        self._first = first

    @property
    def catalog(self) -> str | None:
        """The folder of the catalog that served the first request, if one did."""
        origin = self._first.origin
        return origin.catalogs.get(self._first.asked.policy.catalog or origin.policy.get("catalog", ""))

    @property
    def warnings(self) -> list[str]:
        """What the table leaves out."""
        which = f"the requests of the policy {quoted(self._policy)}" if self._has_own else "all requests"
        return [
            f"{which} in the decision log were used, less the items that they excluded or had shown; "
            "their pins, intents, overrides and likeness to the history play no part",
            *self.folder.warnings,
        ]

    def write(self, path: Path, advance: Advance) -> None:
        """As Parquet. The first request decides which columns there are."""
        schema = pa.RecordBatch.from_pydict(_columns(self._first)).schema
        chosen = (each for each in self._requests(advance) if not self._has_own or self._is_own(each))
        with path.open("xb") as file:
            batches = (_conformed(_columns(decision), schema) for decision in chosen)
            write_table(file, OutputFormat.PARQUET, schema, batches, CsvGuard.NONE)

    def _requests(self, advance: Advance = lambda size: None) -> Iterator[Decision]:
        return (decision for decision in self.folder.decisions(advance) if decision.asked.candidates.scores)

    def _is_own(self, decision: Decision) -> bool:
        return self._policy in decision.origin.shares or self._policy == decision.answered.applied.policy


def _conformed(columns: dict[str, pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    rows = len(columns["id"])
    filled = [columns[each.name] if each.name in columns else pa.nulls(rows, each.type) for each in schema]
    return pa.RecordBatch.from_arrays(filled, schema=schema)


def _columns(decision: Decision) -> dict[str, pa.Array]:
    request, sent = decode(decision, logged_limits(decision.provenance)).request, decision.asked.candidates
    items = request.candidates
    # Callers may use a request id twice, and `tune` would take the two for one request.
    name = f"{decision.request_id} ({decision.place})" if decision.request_id else decision.place
    attributes = {name: _values(sent.attributes[name]) for name in sorted(sent.attributes)}
    columns = {name: values for name, values in attributes.items() if len(values) == len(items.scores)} | {
        "request_id": pa.repeat(name, len(items.scores)),
        "id": candidate_ids([(sent, len(items.scores))]),
        "score": pa.array(np.where(_left_out(request), -np.inf, items.scores)),
    }
    for column, vectors in (("embedding", items.embeddings), ("similarity_matrix", items.similarity_matrix)):
        if vectors is not None:
            columns[column] = _rows(vectors)
    if items.success_probabilities is not None:
        columns["success_probability"] = pa.array(items.success_probabilities)
    return columns


def _left_out(request: Request) -> list[bool] | bool:
    """For each candidate, whether the request excluded it or had shown it."""
    ids, history = request.candidates.ids, request.history and request.history.ids
    lists = [each.words.tolist() for each in (request.exclude_ids, history) if each]
    if ids is None or not lists:
        return False
    gone = set(map(tuple, chain(*lists)))
    return [tuple(key) in gone for key in ids.words.tolist()]


def _values(attribute: pb.Attribute) -> pa.Array:
    if attribute.numbers and not attribute.counts:
        return pa.array(np.asarray(attribute.numbers), from_pandas=True)
    values = attribute.values[:] or list(map(spelling, attribute.numbers))
    counts = attribute.counts[:] or [1] * len(values)
    offsets = np.cumsum([0, *counts]).clip(max=len(values)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(values, pa.string()))


def _rows(vectors: Vectors) -> pa.Array:
    components = vectors.to_array().astype(np.float32).ravel()
    return pa.ListArray.from_arrays(np.arange(len(vectors) + 1, dtype=np.int32) * vectors.dim, components)
