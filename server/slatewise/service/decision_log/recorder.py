"""Records slates. A call only adds its bytes to a bounded queue, and one thread writes them in bulk."""

import hashlib
import itertools
import logging
import math
import random
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic, time_ns

from slatewise.config.provenance import parse_provenance
from slatewise.service.decision_log import requests, slates
from slatewise.service.decision_log.blocks import MOST_RECORDS, Block
from slatewise.service.decision_log.files import REQUESTS, SLATES, FileKind, RotatingFiles
from slatewise.service.decision_log.requests import Record
from slatewise.service.decision_log.slates import Entry, Source
from slatewise.service.options import ServerOptions
from slatewise.service.served import Served
from slatewise.service.telemetry.logs import log
from slatewise.service.telemetry.tally import SeriesRegistry

WRITE_SECONDS = 0.25
BATCH_BYTES = 4 * 2**20
"""The writer does not wait for its time once so much is queued."""
QUEUE_BYTES = 64 * 2**20
"""Records are dropped while so much is queued or being written."""
REQUESTS_SHARE_OF_QUEUE = 0.75
"""Whole requests are dropped sooner, so that a slow disk costs an experiment no slates."""
CLOSE_SECONDS = 5
COMPLAINT_SECONDS = 60

_SLATE_BYTES, _PICK_BYTES = 600, 80
"""About what Python's objects take for a queued slate, and for each of its picks."""

_Queued = tuple[Entry, Record | None]


class DecisionLog:
    """Keeps the slates of a share of the users. Nothing that happens to the disk reaches a call."""

    def __init__(self, options: ServerOptions, registry: SeriesRegistry) -> None:
        assert options.decision_log is not None
        self._files = RotatingFiles(Path(options.decision_log), options.decision_log_bytes)
        self._rate = options.decision_log_rate
        self._request_rate = self._rate * options.decision_log_candidates
        self._samples = self._rate < 1 or 0 < self._request_rate < 1
        self._slate_ids = map(f"{secrets.token_hex(6)}-{{}}".format, itertools.count(1))
        self._written = registry.counter("slatewise_decisions_logged", "Slates written to the decision log.")
        self._overflowed, self._failed = (
            registry.counter("slatewise_decisions_dropped", "Slates that the log lost.", {"reason": reason})
            for reason in ("queue_full", "write_failed")
        )
        self._requests_lost = registry.counter(
            "slatewise_decision_requests_dropped", "Whole requests that the log should have kept, and lost."
        )
        self._lock = threading.Lock()  # It guards the next three, and is never held during a write.
        self._records: list[_Queued] = []
        self._sizes: list[int] = []
        self._held_bytes = 0
        self._wake = threading.Event()
        self._closing = False
        self._last_complaint = -math.inf
        self._writer = threading.Thread(target=self._keep_writing, name="decision-log", daemon=True)
        self._writer.start()

    def record(self, call: Sequence[Served]) -> None:
        """Queue the slates of one call. Those that share a request id are the parts of a page."""
        parts: dict[str, int] = {}
        for served in call:
            request_id = served.request_id
            part = parts[request_id] = parts.get(request_id, -1) + 1 if request_id else 0
            point = sampling_point(served.experiment_key or request_id) if self._samples else 0
            if point < self._rate:
                self._queue(served, part, point < self._request_rate)

    def _queue(self, served: Served, page_part: int, whole: bool) -> None:
        if whole and self._held_bytes >= REQUESTS_SHARE_OF_QUEUE * QUEUE_BYTES:
            self._requests_lost.add()
            whole = False
        request_id, key, route, slate = served.request_id, served.experiment_key, served.route, served.slate
        now, slate_id = time_ns(), next(self._slate_ids)
        source = _source(route.name, route.config_version, route.experiment, route.provenance)
        ids = slate.ids or slate.indices.tolist()
        drawn = () if slate.drawn_with is None else slate.drawn_with.tolist()
        picks = ids, bool(slate.ids), drawn
        entry = Entry(now, slate_id, request_id, page_part, key, source, *picks, slate.measures)
        size = _SLATE_BYTES + _PICK_BYTES * len(ids) + len(request_id) + len(key) + len(served.response)
        record = None
        if whole:
            request, withheld = served.request.tobytes(), served.withheld
            record = (now, request_id, key, request, served.response, withheld, route.provenance, slate_id)
            size += len(request) + len(withheld)
        with self._lock:
            held = self._held_bytes
            if held < QUEUE_BYTES:
                self._records.append((entry, record))
                self._sizes.append(size)
                self._held_bytes = held + size
        if held >= QUEUE_BYTES:
            self._overflowed.add()
        elif held + size >= BATCH_BYTES and not self._wake.is_set():
            self._wake.set()

    def close(self) -> None:
        """Write what is queued, unless the disk takes too long."""
        self._closing = True
        self._wake.set()
        self._writer.join(CLOSE_SECONDS)

    def _keep_writing(self) -> None:
        while not self._closing:
            self._wake.wait(WRITE_SECONDS)
            self._write_queued()
        self._write_queued()
        self._files.close()

    def _write_queued(self) -> None:
        with self._lock:
            records, sizes, self._records, self._sizes = self._records, self._sizes, [], []
        for part in _parts(sizes, min(BATCH_BYTES, self._files.file_bytes)):
            self._write(records[part])
        with self._lock:
            self._held_bytes -= sum(sizes)
        self._wake.clear()
        del records
        try:
            self._files.sync()
        except OSError as error:
            self._complain(error)

    def _write(self, queued: Sequence[_Queued]) -> None:
        is_written = self._append(SLATES, partial(slates.encode, [entry for entry, _ in queued]))
        whole = [record for _, record in queued if record]
        if whole and not (is_written and self._append(REQUESTS, partial(requests.encode, whole))):
            self._requests_lost.add_many(len(whole))
        (self._written if is_written else self._failed).add_many(len(queued))

    def _append(self, kind: FileKind, encode: Callable[[], Block]) -> bool:
        try:
            self._files.append(kind, encode())
        except Exception as error:
            self._complain(error)
            return False
        return True

    def _complain(self, error: Exception) -> None:
        if monotonic() - self._last_complaint >= COMPLAINT_SECONDS:
            self._last_complaint = monotonic()
            cause = str(error) if isinstance(error, OSError) else type(error).__name__
            log("decision_log_failed", logging.ERROR, error=cause)


@lru_cache(1024)
def _source(policy: str, config_version: str, experiment: str, provenance: str) -> Source:
    return Source(policy, config_version, experiment, parse_provenance(provenance).design)


def sampling_point(key: str) -> float:
    """A number in [0, 1) that is the same for a key on every replica, and unrelated to the key's arm."""
    if not key:
        return random.random()
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=6).digest()) / 2**48


def _parts(sizes: list[int], most: int) -> Iterator[slice]:
    """Cut the records into blocks of at most `most` bytes. A larger record is a block by itself."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and (total + size > most or index - start == MOST_RECORDS):
            yield slice(start, index)
            start, total = index, 0
        total += size
    if total:
        yield slice(start, len(sizes))
