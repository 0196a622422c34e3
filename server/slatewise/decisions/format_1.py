"""Reads format 1: an Arrow IPC stream of whole records, with no checksums.

Damage that leaves a record well formed cannot be seen. All other damage is skipped and counted.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from google.protobuf.message import DecodeError

from slatewise.config.experiment_design import Design, digest
from slatewise.config.provenance import parse_provenance
from slatewise.engine.limits import Limits
from slatewise.service.decision_log import requests
from slatewise.service.decision_log.requests import Record
from slatewise.service.decision_log.slates import Entry, Source
from slatewise_client.model.slate import Measures
from slatewise_client.v1 import rerank_pb2 as pb

SCHEMA = requests.SCHEMA.remove(requests.SCHEMA.get_field_index("slate_id"))
DesignOf = Callable[[str], str]
"""From a record's provenance to its experiment's `Design`, as JSON. It is empty outside experiments."""

_KEY_BYTES = 16
_UNREADABLE = (pa.ArrowException, OSError, StopIteration, MemoryError, ValueError)


class StreamReader:
    """Yields a file's sound records, a batch at a time. It counts the rest as `BlockReader` does."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        self.position = self.sound_records = self.known_records = 0
        self.skipped_bytes = self.uncounted_bytes = 0

    def __iter__(self) -> Iterator[list[Record]]:
        tag = Path(self._file.name).stem.rpartition("-")[2]
        for batch in self.batches():
            rows = enumerate(_rows(batch), self.known_records + 1)
            records: list[Any] = [(*row, f"{tag}-{number}") for number, row in rows if _is_sound(*row)]
            self.known_records += len(batch)
            self.sound_records += len(records)
            yield records

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The batches that Arrow can read. A stream has no markers by which to find those after damage."""
        with suppress(*_UNREADABLE):
            stream = pa.ipc.open_stream(self._file)
            while stream.schema == SCHEMA and self.position < self._size:
                batch = stream.read_next_batch()
                self.position = self._file.tell()
                yield batch
        self.skipped_bytes = self.uncounted_bytes = max(self._size - self.position, 0)


def entry_of(record: Record, design_of: DesignOf) -> Entry:
    """A record's slate, as format 2 has it."""
    time, request_id, key, request, response, withheld, provenance, slate_id = record
    answered = pb.RerankResponse.FromString(response)
    applied, found = answered.applied, answered.measures
    source = Source(applied.policy, applied.config_version, applied.experiment, design_of(provenance))
    after = found.diversity if found.HasField("diversity") else None
    before = found.baseline_diversity if found.HasField("baseline_diversity") else None
    measures = Measures(after, before, found.relevance_retained, found.overlap)
    # The format does not say which slates made a page, but only a retry repeats the request and its batch.
    page_part, ids = zlib.crc32(request + withheld), answered.ids[:] or answered.numeric_ids[:]
    picks = (ids or answered.indices[:], bool(ids), answered.probabilities[:])
    return Entry(time, slate_id, request_id, page_part, key, source, *picks, measures)


def designs_in(paths: Iterable[Path]) -> DesignOf:
    """A record names the other arms' policies only by their versions, so they are sought in other records."""
    policies: dict[str, dict[str, Any]] = {}
    for path in paths:
        with suppress(FileNotFoundError), path.open("rb") as file:
            for batch in StreamReader(file, path.stat().st_size).batches():
                for text in filter(_is_provenance, _provenances(batch)):
                    policy = parse_provenance(text).policy
                    policies[digest(policy)] = policy

    @cache
    def design_of(provenance: str) -> str:
        origin = parse_provenance(provenance)
        if not origin.shares:
            return ""
        versions = origin.arm_versions
        are_known = all(version in policies for version in versions.values())
        arms = {arm: policies[each] if are_known else {"version": each} for arm, each in versions.items()}
        return Design.of(origin.salt, origin.shares, arms).to_json()

    return design_of


def _provenances(batch: pa.RecordBatch) -> list[str]:
    with suppress(*_UNREADABLE):
        batch.validate(full=True)
        return list(batch["provenance"].dictionary.to_pylist())
    return []


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    """The batch's rows, unless its offsets or its text are damaged."""
    with suppress(*_UNREADABLE):
        batch.validate(full=True)
        return requests.rows(batch)
    return iter(())


def _is_sound(
    time: int, request_id: str, key: str, request: bytes, response: bytes, withheld: bytes, provenance: str
) -> bool:
    """Whether the record's parts can be parsed, and agree where they overlap."""
    try:
        asked, answered = pb.RerankRequest.FromString(request), pb.RerankResponse.FromString(response)
    except (DecodeError, TypeError):
        return False
    if None in (time, request_id, key, withheld, provenance) or not _is_provenance(provenance):
        return False
    applied, sent, picks = answered.applied, asked.candidates, answered.indices[:]
    columns = [
        (sent.ids, answered.ids),
        (sent.numeric_ids, answered.numeric_ids),
        (sent.scores, answered.scores),
    ]
    return (
        all(_are_picked(*pair, picks) for pair in columns)
        and asked.request_id in ("", request_id)
        and asked.experiment_key in ("", key)
        and applied.config_version in ("", _policy_version(provenance))
        and bool(applied.experiment) == (applied.policy in parse_provenance(provenance).shares)
        and not len(withheld) % _KEY_BYTES
    )


def _are_picked(sent: Any, answered: Any, picks: list[int]) -> bool:
    if not sent or not answered:
        return True
    return max(picks, default=0) < len(sent) and [sent[at] for at in picks] == list(answered)


@lru_cache(1024)
def _policy_version(provenance: str) -> str:
    return digest(parse_provenance(provenance).policy)


@lru_cache(1024)
def _is_provenance(text: str) -> bool:
    try:
        origin = parse_provenance(text)
        Limits.from_mapping(origin.limits)
        return list(origin.shares) == list(origin.arm_versions)
    except (ValueError, TypeError):
        return False
