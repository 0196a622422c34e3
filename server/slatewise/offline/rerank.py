"""Reranks every request of a log, and lays the slates out as rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from slatewise.catalog import OpenCatalog
from slatewise.engine import pipeline
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Request
from slatewise.offline.files import first_bytes
from slatewise.offline.setup import Setup, require_reachable
from slatewise.offline.tables import arrays
from slatewise.offline.tables.block import Block
from slatewise.offline.tables.log import Log, RequestRefused
from slatewise.offline.writers import TREC_RUN_NAME, written_columns
from slatewise_client.model.errors import SlatewiseError
from slatewise_client.model.slate import NoteCode, Slate

_EXPLANATION = pa.schema(
    {"score_rank": pa.int64(), "closest_id": pa.string(), "similarity": pa.float64(), "rule": pa.string()}
)
_ONLY_REQUEST = "1"
"""The seed for a table without request ids."""
_NOTHING_PICKED = "no item was picked"


class Reranked(NamedTuple):
    """A block's slates, one per request."""

    block: Block
    slates: Sequence[Slate]


def requests_of(block: Block, setup: Setup, explain: bool = False) -> Iterator[Request]:
    """A block's requests. Each is seeded with its id, so its draws do not depend on the other requests."""
    for index, candidates in enumerate(block):
        seed = (block.name(index) or _ONLY_REQUEST) if setup.policy.temperature else None
        yield Request(candidates, setup.k, explain=explain, seed=seed)


def rerank_block(block: Block, setup: Setup, catalog: OpenCatalog | None, explain: bool = False) -> Reranked:
    """Run the engine on each request."""
    slates: list[Slate] = []
    try:
        for request in requests_of(block, setup, explain):
            slates.append(pipeline.run(request, setup.policy, catalog, Budget(setup.limits)))
    except SlatewiseError as error:
        raise RequestRefused.of(block, len(slates), error) from None
    require_reachable(catalog)
    return Reranked(block, slates)


@dataclass
class Notes:
    """How many requests had each kind of note, the first message of each kind, and how many got no item."""

    counts: Counter[NoteCode] = field(default_factory=Counter)
    first: dict[NoteCode, str] = field(default_factory=dict)
    empty_slates: int = 0

    def add(self, slate: Slate) -> None:
        self.empty_slates += not len(slate)
        for code in {note.code for note in slate.notes}:  # Each filter, for one, has a note of its own.
            self.counts[code] += 1
        for note in slate.notes:
            self.first.setdefault(note.code, note.message)

    def merge(self, later: "Notes") -> None:
        self.counts += later.counts
        self.first = later.first | self.first
        self.empty_slates += later.empty_slates

    def __iter__(self) -> Iterator[str]:
        if self.empty_slates:
            yield f"{counted(self.empty_slates, 'empty slate')}, left out of relevance retained"
        for code, count in sorted(self.counts.items()):
            yield f"{code.name.lower()} in {counted(count, 'request')}; the first: {self.first[code]}"


@dataclass
class Summary:
    """Sums over all slates. `before` and `after` are diversity, over the `measured` slates that have it."""

    requests: int = 0
    retained: float = 0.0
    measured: int = 0
    before: float = 0.0
    after: float = 0.0
    notes: Notes = field(default_factory=Notes)

    def add(self, slates: Sequence[Slate]) -> None:
        self.requests += len(slates)
        for slate in slates:
            measures = slate.measures
            self.retained += retained_by(slate) or 0.0
            if measures.diversity is not None and measures.baseline_diversity is not None:
                self.measured += 1
                self.before += measures.baseline_diversity
                self.after += measures.diversity
            self.notes.add(slate)

    def __str__(self) -> str:
        if not self.requests:
            return "The table has no rows."
        before = self.before / self.measured if self.measured else None
        after = self.after / self.measured if self.measured else None
        filled = self.requests - self.notes.empty_slates
        said = effect(before, after, self.retained / filled if filled else None)
        return f"Reranked {counted(self.requests, 'request')}: {said}."


def counted(count: int, noun: str) -> str:
    """As in "1 request" and "2,000 requests"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def retained_by(slate: Slate) -> float | None:
    """A slate's relevance retained, or None if it is empty: the engine's 1 would flatter it."""
    return slate.measures.relevance_retained if len(slate) else None


def effect(before: float | None, after: float | None, retained: float | None) -> str:
    """What reranking did, in words. `retained` is None if nothing was picked."""
    if retained is None:
        return _NOTHING_PICKED
    diversity = "" if before is None or after is None else f"diversity {before:.3f} to {after:.3f}, "
    return f"{diversity}relevance retained {retained:.1%}"


class SlateRows:
    """One row per pick: request_id, position, id, score, gain, any probability or explanation, the rest."""

    def __init__(self, log: Log, policy: Policy, explain: bool) -> None:
        given = log.schema()
        self._lead = ["request"] if log.has("request") else []
        self._extras = [f"extra{at}" for at in range(len(log.layout.extras))]
        self._draws = policy.temperature > 0
        self._explanation = None
        if explain:
            self._explanation = (
                _EXPLANATION.append(pa.field("boost", pa.float64())) if policy.boosts else _EXPLANATION
            )
        types = {"request_id": given.field("request").type} if self._lead else {}
        types |= {
            "position": pa.int64(),
            "id": given.field("id").type,
            "score": pa.float64(),
            "gain": pa.float64(),
        }
        types |= {"probability": pa.float64()} if self._draws else {}
        types |= {each.name: each.type for each in self._explanation or ()}
        for name, source in zip(log.layout.extras, self._extras, strict=True):
            while name.lower() in map(str.lower, types):  # logs often have a position of their own
                name = f"input_{name}"
            types[name] = given.field(source).type
        self.schema = pa.schema(types)

    def of(self, reranked: Reranked) -> pa.RecordBatch:
        """The rows of one block's slates."""
        block, slates = reranked
        sizes = np.array([len(slate.indices) for slate in slates])
        rows = np.concatenate([slate.indices for slate in slates]) + np.repeat(block.bounds[:-1], sizes)
        positions = np.arange(1, len(rows) + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        picked = block.batch.select([*self._lead, "id", "score", *self._extras]).take(arrays.of_numbers(rows))
        columns = [
            *(picked[name] for name in self._lead),
            arrays.of_numbers(positions),
            picked["id"],
            picked["score"],
            arrays.of_numbers(np.concatenate([slate.gains for slate in slates])),
            *(
                [arrays.of_numbers(np.concatenate([slate.probabilities for slate in slates]))]
                if self._draws
                else ()
            ),
            *(_explanations(slates, self._explanation) if self._explanation else ()),
            *(picked[name] for name in self._extras),
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


def holds_slates(path: Path) -> bool:
    """Whether a file starts as the output of `slatewise rerank` does, in any of its formats."""
    first_line = first_bytes(path).partition(b"\n")[0].decode(errors="replace")
    is_for_terminal = re.match(
        rf"(Slate|Request .*): (.*relevance retained [\d.]+%|{_NOTHING_PICKED})", first_line
    )
    if is_for_terminal or re.fullmatch(rf"\S+ Q0 \S+ 1 1\.0 {TREC_RUN_NAME}", first_line):
        return True
    names = [name for name in written_columns(path) if name != "request_id"]
    return names[:4] == ["position", "id", "score", "gain"]


def _explanations(slates: Sequence[Slate], schema: pa.Schema) -> list[pa.Array]:
    reasons = [
        why._asdict() | {"closest_id": None if why.closest_id is None else str(why.closest_id)}
        for slate in slates
        for why in slate.explanations
    ]
    return list(pa.RecordBatch.from_pylist(reasons, schema).columns)
