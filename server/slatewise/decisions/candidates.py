"""The logged requests as a table that `tune` can read: with the columns that they carried, and no answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.decisions.export import candidate_ids
from slatewise.decisions.reading import Advance, Decision, DecisionFolder
from slatewise.decisions.rerun import decode, logged_limits
from slatewise.engine.request import Request
from slatewise.offline.files import CsvGuard, OutputFormat
from slatewise.offline.rerank import counted
from slatewise.offline.writers import write_table
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.values import spelling
from slatewise_client.v1 import rerank_pb2 as pb

SAMPLED_REQUESTS = 500


class _Kind(NamedTuple):
    """What requests must share to be tuned together."""

    catalog: str | None
    lower_is_better: bool
    dim: int
    """That of the vectors in the request, or 0 if it has none."""

    @classmethod
    def of(cls, decision: Decision) -> Self:
        fields, dim = decision.policy_fields, decision.asked.candidates.embeddings.dim
        return cls(fields.get("catalog"), bool(fields.get("lower_is_better")), dim)

    def admits(self, other: "_Kind") -> bool:
        """Where this kind does without inline vectors, another's are simply not read."""
        return self == other or self == other._replace(dim=0)


class LoggedCandidates:
    """The requests that `policy` served, or could have as an arm. If there are none, all requests.

    The most usual request sets the kind and the columns. The first would not do: it is often a trial by hand.
    """

    def __init__(self, path: Path, policy: str) -> None:
        self.folder, self._policy = DecisionFolder(path), policy
        self.folder.require_whole_requests()
        self._has_own = any(map(self._is_own, self._requests()))
        if (usual := _most_usual(islice(self._chosen(), SAMPLED_REQUESTS))) is None:
            raise InvalidInput(f"{path}: the decision log holds no request with scores")
        self._usual, self._kind = usual, _Kind.of(usual)
        self._uneven: set[str] = set()
        self._of_other_kinds = 0

    @property
    def catalog(self) -> str | None:
        """The folder of the catalog that served the requests, if one did."""
        return self._usual.origin.catalogs.get(self._kind.catalog or "")

    @property
    def lower_is_better(self) -> bool:
        """Whether the requests' scores were distances."""
        return self._kind.lower_is_better

    @property
    def k(self) -> int | None:
        """The length that the most usual request asked for, if it named one."""
        return self._usual.asked.k or None

    @property
    def warnings(self) -> list[str]:
        """What the table leaves out."""
        which = f"the requests of the policy {quoted(self._policy)}" if self._has_own else "all requests"
        which += " that have scores"
        others = (
            f"left out: {counted(self._of_other_kinds, 'request')} with another catalog, "
            "size of vectors or direction of scores than most"
        )
        return [
            f"{which} were used, less the items that they excluded or had shown; "
            "their pins, intents, overrides and likeness to the history play no part",
            *([others] if self._of_other_kinds else []),
            *(
                f"requests differ in whether or how they carry {quoted(name)}; the usual way was read"
                for name in sorted(self._uneven)
            ),
            *self.folder.warnings,
        ]

    def write(self, path: Path, advance: Advance) -> None:
        """As Parquet."""
        schema = _table(self._usual).schema

        def batches() -> Iterator[pa.RecordBatch]:
            for decision in self._chosen(advance):
                if self._kind.admits(_Kind.of(decision)):
                    yield self._conformed(_table(decision), schema)
                else:
                    self._of_other_kinds += 1

        with path.open("xb") as file:
            write_table(file, OutputFormat.PARQUET, schema, batches(), CsvGuard.NONE)

    def _chosen(self, advance: Advance = lambda size: None) -> Iterator[Decision]:
        return (each for each in self._requests(advance) if not self._has_own or self._is_own(each))

    def _conformed(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        uneven = set(batch.schema) ^ set(schema)
        self._uneven.update(field.name for field in uneven)
        columns = [pa.nulls(len(batch), each.type) if each in uneven else batch[each.name] for each in schema]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def _requests(self, advance: Advance = lambda size: None) -> Iterator[Decision]:
        return (decision for decision in self.folder.decisions(advance) if decision.asked.candidates.scores)

    def _is_own(self, decision: Decision) -> bool:
        return self._policy in decision.origin.shares or self._policy == decision.answered.applied.policy


def _most_usual(decisions: Iterable[Decision]) -> Decision | None:
    """One of the most common kind, and within that kind, of the most common columns and k."""
    forms: dict[_Kind, Counter[tuple[pa.Schema, int]]] = defaultdict(Counter)
    examples = {}
    for decision in decisions:
        kind, form = _Kind.of(decision), (_table(decision).schema, decision.asked.k)
        forms[kind][form] += 1
        examples[kind, form] = decision
    if not forms:
        return None
    kind = max(forms, key=lambda each: forms[each].total())
    return examples[kind, forms[kind].most_common(1)[0][0]]


def _table(decision: Decision) -> pa.RecordBatch:
    """One request's candidates, less those that it excluded or had shown."""
    request, sent = decode(decision, logged_limits(decision.provenance)).request, decision.asked.candidates
    items, eligible = request.candidates, _eligible(request)
    # Callers may use a request id twice, and `tune` would take the two for one request.
    name = f"{decision.request_id} ({decision.place})" if decision.request_id else decision.place
    attributes = {name: _values(sent.attributes[name]) for name in sorted(sent.attributes)}
    columns = {name: values for name, values in attributes.items() if len(values) == len(eligible)} | {
        "request_id": pa.repeat(name, len(eligible)),
        "id": candidate_ids([(sent, len(eligible))]),
        "score": items.scores,
    }
    if items.embeddings is not None:
        columns["embedding"] = _rows(items.embeddings.to_array())
    if items.similarity_matrix is not None:
        columns["similarity_matrix"] = _rows(items.similarity_matrix.to_array()[:, eligible])
    if items.success_probabilities is not None:
        columns["success_probability"] = items.success_probabilities
    return pa.RecordBatch.from_pydict(columns).filter(eligible)


def _eligible(request: Request) -> NDArray[np.bool_]:
    ids, history = request.candidates.ids, request.history and request.history.ids
    gone = {tuple(key) for keys in (request.exclude_ids, history) if keys for key in keys.words.tolist()}
    if ids is None or not gone:
        return np.ones(len(request.candidates.scores), np.bool_)
    return np.array([tuple(key) not in gone for key in ids.words.tolist()])


def _values(attribute: pb.Attribute) -> pa.Array:
    if attribute.numbers and not attribute.counts:
        return pa.array(np.asarray(attribute.numbers), from_pandas=True)
    values = attribute.values[:] or list(map(spelling, attribute.numbers))
    counts = attribute.counts[:] or [1] * len(values)
    offsets = np.cumsum([0, *counts]).clip(max=len(values)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(values, pa.string()))


def _rows(matrix: NDArray[np.float64]) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())
