"""Reads a decision log, a batch at a time, while servers may be writing to it and deleting from it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from slatewise.offline.rerank import counted
from slatewise.service.decision_files import FILE_PATTERN, FORMAT, FORMAT_KEY, SCHEMA
from slatewise.service.decode import decode_policy
from slatewise.service.provenance import Provenance, parse_provenance
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.v1 import rerank_pb2 as pb

M = TypeVar("M", bound=Message)
Advance = Callable[[int], None]


class Decision(NamedTuple):
    """One slate as it was served. The fields are the log's columns, and `place`."""

    time: int
    """Nanoseconds since 1970."""
    request_id: str
    experiment_key: str
    request: bytes
    response: bytes
    withheld: bytes
    provenance: str
    place: str
    """The random part of its file's name, and its number in that file."""

    @property
    def name(self) -> str:
        """The caller's name for the slate, or else one that is unique in the log."""
        return self.request_id or self.place

    @property
    def asked(self) -> pb.RerankRequest:
        return self._parsed(pb.RerankRequest, self.request)

    @property
    def answered(self) -> pb.RerankResponse:
        return self._parsed(pb.RerankResponse, self.response)

    @property
    def origin(self) -> Provenance:
        return parse_provenance(self.provenance)

    @property
    def policy_fields(self) -> dict[str, Any]:
        """The policy's fields after the request's overrides. Not for lists of rules, which add up."""
        return self.origin.policy | decode_policy(self.asked.policy)

    @property
    def withheld_keys(self) -> NDArray[np.int64]:
        """The items that a `distinct` batch kept out of this slate."""
        return np.frombuffer(self.withheld, "<i8").reshape(-1, 2)

    def _parsed(self, kind: type[M], serialized: bytes) -> M:
        try:
            return kind.FromString(serialized)
        except DecodeError:
            tag = self.place.partition("-")[0]
            raise InvalidInput(f"the log's file with {tag} in its name is damaged; move it away") from None


def shown_ids(response: pb.RerankResponse) -> list[str]:
    """A slate's ids as text. A candidate without an id goes by its index in the request."""
    return response.ids[:] or list(map(str, response.numeric_ids[:] or response.indices[:]))


def moment(nanoseconds: int) -> str:
    """A time of the log, for people."""
    return f"{datetime.fromtimestamp(nanoseconds // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC"


class DecisionFolder:
    """The files that a folder held when this was made, oldest first, as far as they had been written."""

    def __init__(self, path: Path, since: datetime | None = None, until: datetime | None = None) -> None:
        self.path = path
        self._sizes: dict[Path, int] = {}
        for file in sorted(path.iterdir()):
            if file.match(FILE_PATTERN):
                with suppress(FileNotFoundError):
                    self._sizes[file] = file.stat().st_size
        if not self._sizes:
            raise InvalidInput(f"{path}: holds no decision log; `slatewise serve --decision-log` writes one")
        self.total_bytes = sum(self._sizes.values())
        self._since = -np.inf if since is None else _nanoseconds(since)
        self._until = np.inf if until is None else _nanoseconds(until)
        self._warnings: dict[Path, str] = {}

    @property
    def warnings(self) -> list[str]:
        """What could not be read so far."""
        return [f"{path.name} {problem}" for path, problem in self._warnings.items()]

    def decisions(self, advance: Advance = lambda size: None) -> Iterator[Decision]:
        """Every whole record. `advance` is told how many more of the `total_bytes` have been read."""
        for path in self._sizes:
            tag, number = path.stem.rpartition("-")[2], 0
            for batch in self._batches(path, advance):
                provenances = batch["provenance"].dictionary.to_pylist()
                for row in zip(
                    batch["time"].cast(pa.int64()).to_pylist(),
                    *(batch[name].to_pylist() for name in SCHEMA.names[1:-1]),
                    map(provenances.__getitem__, batch["provenance"].indices.to_pylist()),
                    strict=True,
                ):
                    number += 1
                    if self._since <= row[0] < self._until:
                        yield Decision._make((*row, f"{tag}-{number}"))

    def _batches(self, path: Path, advance: Advance) -> Iterator[pa.RecordBatch]:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            self._warnings[path] = "was deleted to make room before it could be read"
            return
        size, done = self._sizes[path], 0
        with file, suppress(pa.ArrowException, OSError, StopIteration):
            stream = pa.ipc.open_stream(file)
            _require_format(path, stream.schema)
            while done < size:
                batch = stream.read_next_batch()
                batch.validate(full=True)
                advance(file.tell() - done)
                done = file.tell()
                yield batch
        if done < size:
            self._warnings[path] = (
                f"ends in {counted(size - done, 'byte')} that are not whole records, and were skipped: "
                "a server is writing it, or crashed, or ran out of disk"
            )
            advance(size - done)


def _require_format(path: Path, schema: pa.Schema) -> None:
    found = (schema.metadata or {}).get(FORMAT_KEY, b"")
    if found != FORMAT:
        raise InvalidInput(
            f"{path}: has format {quoted(found.decode(errors='replace'))}, and this release reads "
            f"format {FORMAT.decode()}; use the release that wrote it"
        )


def _nanoseconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1e9
