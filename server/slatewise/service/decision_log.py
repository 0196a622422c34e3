"""Records slates. A call only adds its bytes to a bounded queue, and one thread writes them in bulk."""

import hashlib
import logging
import math
import random
import threading
from collections.abc import Iterator
from pathlib import Path
from time import monotonic, time_ns

from slatewise.engine.pipeline import Batch
from slatewise.service.decision_files import Record, RotatingFiles, to_batch
from slatewise.service.logs import log
from slatewise.service.options import ServerOptions
from slatewise.service.routes import Route
from slatewise.service.tally import SeriesRegistry
from slatewise.service.wire import Wire
from slatewise_client.v1 import rerank_pb2 as pb

WRITE_SECONDS = 0.25
BATCH_BYTES = 4 * 2**20
"""The writer does not wait for its time once so much is queued."""
QUEUE_BYTES = 64 * 2**20
"""Records are dropped while so much is queued or being written."""
CLOSE_SECONDS = 5
COMPLAINT_SECONDS = 60

_RECORD_OVERHEAD_BYTES = 400


class DecisionLog:
    """Keeps the slates of a share of the users. Nothing that happens to the disk reaches a call."""

    def __init__(self, options: ServerOptions, registry: SeriesRegistry) -> None:
        assert options.decision_log is not None
        self._files = RotatingFiles(Path(options.decision_log), options.decision_log_bytes)
        self._rate = options.decision_log_rate
        self._written = registry.counter("slatewise_decisions_logged", "Slates written to the decision log.")
        self._overflowed, self._failed = (
            registry.counter("slatewise_decisions_dropped", "Slates that the log lost.", {"reason": reason})
            for reason in ("queue_full", "write_failed")
        )
        self._lock = threading.Lock()  # It guards the next three, and is never held during a write.
        self._records: list[Record] = []
        self._sizes: list[int] = []
        self._held_bytes = 0
        self._wake = threading.Event()
        self._closing = False
        self._last_complaint = -math.inf
        self._writer = threading.Thread(target=self._keep_writing, name="decision-log", daemon=True)
        self._writer.start()

    def record(
        self, wire: Wire, request: pb.RerankRequest, response: bytes, route: Route, batch: Batch | None
    ) -> None:
        """Queue one slate. `wire` is its whole request, and `request` the part that was parsed."""
        request_id, key = request.request_id, request.experiment_key
        if self._rate < 1 and _sampling_point(key or request_id) >= self._rate:
            return
        withheld = b"" if batch is None else batch.withheld.tobytes()
        record = (time_ns(), request_id, key, wire.tobytes(), response, withheld, route.provenance)
        size = len(wire) + len(response) + len(withheld) + len(request_id) + len(key) + _RECORD_OVERHEAD_BYTES
        with self._lock:
            held = self._held_bytes
            if held < QUEUE_BYTES:
                self._records.append(record)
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
        for part in _parts(sizes, min(2 * BATCH_BYTES, self._files.file_bytes)):
            try:
                self._files.append(to_batch(records[part]))
                self._written.add_many(part.stop - part.start)
            except Exception as error:
                self._failed.add_many(part.stop - part.start)
                self._complain(error)
        with self._lock:
            self._held_bytes -= sum(sizes)
        self._wake.clear()
        del records
        try:
            self._files.sync()
        except OSError as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if monotonic() - self._last_complaint >= COMPLAINT_SECONDS:
            self._last_complaint = monotonic()
            cause = str(error) if isinstance(error, OSError) else type(error).__name__
            log("decision_log_failed", logging.ERROR, error=cause)


def _sampling_point(key: str) -> float:
    """A number in [0, 1) that is the same for a key on every replica, and unrelated to the key's arm."""
    if not key:
        return random.random()
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=6).digest()) / 2**48


def _parts(sizes: list[int], most: int) -> Iterator[slice]:
    """Cut the records into runs of at most `most` bytes. A larger record is a run by itself."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > most:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if total:
        yield slice(start, len(sizes))
