"""The decision log's folder: Arrow IPC streams, one writer each. docs/decisions.md has the format.

A stream has no footer, so one that a crash cuts short can still be read up to its last whole batch.
"""

import os
import secrets
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

FILE_PATTERN = "decisions-????????T??????Z-*.arrows"
FORMAT_KEY, FORMAT = b"slatewise.decision_log", b"1"
SCHEMA = pa.schema(
    {
        "time": pa.timestamp("ns", "UTC"),
        "request_id": pa.large_string(),
        "experiment_key": pa.large_string(),
        "request": pa.large_binary(),
        "response": pa.large_binary(),
        "withheld": pa.large_binary(),
        "provenance": pa.dictionary(pa.int32(), pa.large_string()),
    },
    {FORMAT_KEY: FORMAT},
)
Record = tuple[int, str, str, bytes, bytes, bytes, str]
"""A value for each column of `SCHEMA`. Every call makes one, and a named tuple takes ten times as long."""

FILES_IN_A_FULL_FOLDER = 32
SYNC_SECONDS = 5
_HEADER_BYTES = 4096
"""More than Arrow adds to a batch's columns, with the schema at the start of a file."""


def to_batch(records: Sequence[Record]) -> pa.RecordBatch:
    """The records as columns. `pa.array` is avoided, because it imports pandas wherever that is installed."""
    times, request_ids, keys, requests, responses, withheld, provenances = zip(*records, strict=True)
    distinct = {text: index for index, text in enumerate(dict.fromkeys(provenances))}
    indices = _fixed_width(pa.int32(), np.array(list(map(distinct.get, provenances)), np.int32))
    columns = [
        _fixed_width(SCHEMA.field("time").type, np.array(times, np.int64)),
        *(_joined(pa.large_string(), list(map(str.encode, texts))) for texts in (request_ids, keys)),
        *(_joined(pa.large_binary(), values) for values in (requests, responses, withheld)),
        pa.DictionaryArray.from_arrays(indices, _joined(pa.large_string(), list(map(str.encode, distinct)))),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def _fixed_width(kind: pa.DataType, values: np.ndarray[Any, Any]) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _joined(kind: pa.DataType, values: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    return pa.Array.from_buffers(
        kind, len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    )


class RotatingFiles:
    """Appends batches to this process's files, and keeps those of all processes within `most_bytes`."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        """Raises `OSError` if the folder cannot be written to."""
        folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(folder)) from None
        self.file_bytes = most_bytes // FILES_IN_A_FULL_FOLDER
        self._folder, self._most_bytes = folder, most_bytes
        self._file: IO[bytes] | None = None
        self._synced = time.monotonic()

    def append(self, batch: pa.RecordBatch) -> None:
        """Write a batch, or raise `OSError`. No batch ever follows one that was half written."""
        size = batch.nbytes + _HEADER_BYTES
        if size > self._most_bytes // 2:
            raise OSError(f"a record of {size:,} bytes is over half of --decision-log-bytes")
        try:
            self._make_room(size)
            # Another replica deletes this one's file once it is the oldest.
            if self._file and (self._file.tell() >= self.file_bytes or not os.path.exists(self._file.name)):
                self.close()
            file = self._file or self._start_file()
            self._stream.write_batch(batch)
            file.flush()
        except Exception:
            self.close()
            raise

    def sync(self) -> None:
        """Now and then, make what was written safe from a loss of power too."""
        if self._file and time.monotonic() - self._synced >= SYNC_SECONDS:
            self._synced = time.monotonic()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """End the current file. One that a full disk left empty is removed."""
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError), file:
                os.fsync(file.fileno())
            with suppress(OSError):
                if not os.path.getsize(file.name):
                    os.unlink(file.name)

    def _start_file(self) -> IO[bytes]:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        name = f"decisions-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(6)}.arrows"
        self._file = open(self._folder / name, "xb", opener=_open_private)  # noqa: SIM115
        self._stream = pa.ipc.new_stream(self._file, SCHEMA)
        return self._file

    def _make_room(self, size: int) -> None:
        """Delete the log's files, least recently written first, until `size` more bytes fit."""
        files = {}
        for path in self._folder.glob(FILE_PATTERN):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        excess = size + sum(status.st_size for status in files.values()) - self._most_bytes
        for path in sorted(files, key=lambda path: files[path].st_mtime_ns):
            if excess <= 0:
                return
            path.unlink(missing_ok=True)
            excess -= files[path].st_size


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
