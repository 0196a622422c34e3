"""Reads a decision log, a batch at a time, while servers may be writing to it and deleting from it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.config.provenance import Provenance, parse_provenance
from slatewise.decisions import format_1
from slatewise.offline.rerank import counted
from slatewise.offline.tables import arrays
from slatewise.service.decision_log import requests, slates
from slatewise.service.decision_log.blocks import Block, BlockReader
from slatewise.service.decision_log.files import FORMAT_1, REQUESTS, SLATES, FileKind, kind_of
from slatewise.service.wire.decode import decode_policy
from slatewise_client.model.errors import InvalidInput
from slatewise_client.v1 import rerank_pb2 as pb

Advance = Callable[[int], None]

_BYTES_AT_ONCE = 2**21
_THREADS = 2


class Decision(NamedTuple):
    """One slate with its whole request. The fields are the columns of `requests.SCHEMA`."""

    time: int
    """Nanoseconds since 1970."""
    request_id: str
    experiment_key: str
    request: bytes
    response: bytes
    withheld: bytes
    provenance: str
    place: str
    """The column `slate_id`."""

    @property
    def name(self) -> str:
        """The caller's name for the slate, or else one that is unique in the log."""
        return self.request_id or self.place

    @property
    def asked(self) -> pb.RerankRequest:
        return pb.RerankRequest.FromString(self.request)

    @property
    def answered(self) -> pb.RerankResponse:
        return pb.RerankResponse.FromString(self.response)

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


def shown_ids(response: pb.RerankResponse) -> list[str]:
    """A slate's ids as text. A candidate without an id goes by its index in the request."""
    return response.ids[:] or list(map(str, response.numeric_ids[:] or response.indices[:]))


def nanoseconds_of(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """The times of a batch of slates."""
    microseconds: NDArray[np.int64] = arrays.numbers(batch["time"].cast(pa.int64()), 0)
    return microseconds * 1000


def moment(nanoseconds: int) -> str:
    """A time of the log, for people."""
    return f"{datetime.fromtimestamp(nanoseconds // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC"


class DecisionFolder:
    """The files that a folder held when this was made, oldest first, as far as they had been written.

    Each reader takes an `advance`, which is told how many more bytes have been read.
    """

    def __init__(self, path: Path, since: datetime | None = None, until: datetime | None = None) -> None:
        self.path = path
        self._sizes: dict[Path, int] = {}
        for file in sorted(path.iterdir()):
            if kind_of(file) and file.is_file():
                with suppress(FileNotFoundError):
                    self._sizes[file] = file.stat().st_size
        if not self._sizes:
            raise InvalidInput(f"{path}: holds no decision log; `slatewise serve --decision-log` writes one")
        self._since = -math.inf if since is None else _nanoseconds(since)
        self._until = math.inf if until is None else _nanoseconds(until)
        self._warnings: dict[Path, str] = {}

    @property
    def total_bytes(self) -> int:
        """How much `decisions` reads."""
        return sum(self._sizes[path] for path in self._paths(REQUESTS, FORMAT_1))

    @property
    def slate_bytes(self) -> int:
        """How much `slates` reads."""
        return sum(self._sizes[path] for path in self._paths(SLATES, FORMAT_1))

    @property
    def warnings(self) -> list[str]:
        """What could not be read so far."""
        return [f"{path.name} {problem}" for path, problem in self._warnings.items()]

    def in_period(self, nanoseconds: Any) -> Any:
        """Whether a time, or each of an array of them, lies from `since` and before `until`."""
        return (self._since <= nanoseconds) & (nanoseconds < self._until)

    def refusal(self, problem: str) -> InvalidInput:
        """An error about what the folder lacks, with the period and any damage that may explain it."""
        period = " in that period" if (self._since, self._until) != (-math.inf, math.inf) else ""
        return InvalidInput("; ".join([f"{self.path}: {problem}{period}", *self.warnings[:3]]))

    def require_whole_requests(self) -> None:
        """Refuse a folder that has only slates."""
        if not self._paths(REQUESTS, FORMAT_1):
            advice = "`serve --decision-log-candidates` keeps them"
            raise InvalidInput(f"{self.path}: holds slates, but no whole requests; {advice}")

    def decisions(self, advance: Advance = lambda size: None) -> Iterator[Decision]:
        """The slates of the period whose whole requests were kept."""
        for path in self._paths(REQUESTS, FORMAT_1):
            for part in self._read(path, advance):
                for row in requests.rows(requests.decode(part)) if isinstance(part, Block) else part:
                    if self.in_period(row[0]):
                        yield Decision._make(row)

    def slates(self, advance: Advance = lambda size: None) -> Iterator[pa.RecordBatch]:
        """Every slate, whatever its time, with the columns of `slates.SCHEMA`."""
        with ThreadPoolExecutor(_THREADS) as pool:
            ahead: deque[Future[pa.Table]] = deque()
            for job in self._parsing_jobs(advance):
                ahead.append(pool.submit(job))
                if len(ahead) > _THREADS:
                    yield from ahead.popleft().result().to_batches()
            while ahead:
                yield from ahead.popleft().result().to_batches()

    def slates_in_period(self, advance: Advance) -> Iterator[pa.RecordBatch]:
        """The slates of the period."""
        for batch in self.slates(advance):
            yield batch.filter(arrays.of_flags(self.in_period(nanoseconds_of(batch))))

    def _parsing_jobs(self, advance: Advance) -> Iterator[Callable[[], pa.Table]]:
        older = self._paths(FORMAT_1)
        design_of = format_1.designs_in(older)
        for path in older:
            for records in filter(None, self._read(path, advance)):
                yield partial(
                    slates.parse, slates.json_lines([format_1.entry_of(each, design_of) for each in records])
                )
        blocks = (block for path in self._paths(SLATES) for block in self._read(path, advance))
        for run in _runs(blocks):
            yield partial(_parse_blocks, run)

    def _paths(self, *kinds: FileKind) -> list[Path]:
        return [path for path in self._sizes if kind_of(path) in kinds]

    def _read(self, path: Path, advance: Advance) -> Iterator[Any]:
        """A file's sound blocks or, in format 1, its lists of records."""
        try:
            file = path.open("rb")
        except FileNotFoundError:
            self._warnings[path] = "was deleted to make room before it could be read"
            return
        size, kind, done = self._sizes[path], kind_of(path), 0
        assert kind is not None
        reader = (
            format_1.StreamReader(file, size) if kind == FORMAT_1 else BlockReader(file, kind.marker, size)
        )
        with file:
            for part in reader:
                advance(reader.position - done)
                done = reader.position
                yield part
        advance(size - done)
        if reader.skipped_bytes or reader.sound_records < reader.known_records:
            self._warnings[path] = _loss(reader, size)


def _parse_blocks(blocks: list[Block]) -> pa.Table:
    return slates.parse(b"".join(map(slates.decompress, blocks)))


def _runs(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    run, size = [], 0
    for block in blocks:
        run.append(block)
        size += len(block.body)
        if size >= _BYTES_AT_ONCE:
            yield run
            run, size = [], 0
    if run:
        yield run


def _loss(reader: BlockReader | format_1.StreamReader, size: int) -> str:
    """How much of a file could not be read. Records in an unreadable end are estimated from its length."""
    lost, end = reader.known_records - reader.sound_records, reader.uncounted_bytes
    if end and not reader.known_records:
        skipped = f"all of its {counted(size, 'byte')}"
    elif end:
        estimate = lost + max(round(reader.known_records * end / (size - end)), 1)
        skipped = f"about {counted(estimate, 'record')}"
    else:
        skipped = (
            counted(lost, "record") if lost else f"{counted(reader.skipped_bytes, 'byte')}, but no record"
        )
    return f"is damaged or unfinished: read {counted(reader.sound_records, 'record')}, and skipped {skipped}"


def _nanoseconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1e9
