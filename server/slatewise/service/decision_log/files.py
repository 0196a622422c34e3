"""The decision log's folder. Each process appends to files of its own, and any may delete the oldest."""

import errno
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slatewise.service.decision_log import requests, slates
from slatewise.service.decision_log.blocks import HEADER_BYTES, Block, header_for

FILES_IN_A_FULL_FOLDER = 32
REQUESTS_LEAST_SHARE = 1 / 16
"""The newest whole requests keep so much of the room. Otherwise slates would in time leave none to replay."""
SYNC_SECONDS = 5
_LISTING_SECONDS = 0.2
_MOST_SPARE_BYTES = 4 * 2**20
"""The folder is listed again after so much time or so many bytes, since other replicas fill it too."""
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT)
_FIRST_PAUSE_SECONDS = 10
_OVERHEAD_BYTES = 2**16
"""What a file system may need for a write, beyond the bytes that are written."""
_WRITTEN_NAME = re.compile(r"decisions-\d{8}T\d{6}Z-[0-9a-f]{12}\.[a-z.]+")
_START_BYTES = 512


class FileKind(NamedTuple):
    """How the files of one kind end their names, and what they have within their first bytes."""

    suffix: str
    marker: bytes


SLATES = FileKind(".jsonl.gz", slates.MARKER)
REQUESTS = FileKind(".requests", requests.MARKER)
FORMAT_1 = FileKind(".arrows", b"slatewise.decision_log")


def kind_of(path: Path) -> FileKind | None:
    """What a file holds by its name, if it is named like one of the log's."""
    if not path.match("decisions-????????T??????Z-*"):
        return None
    return next((kind for kind in (SLATES, REQUESTS, FORMAT_1) if path.name.endswith(kind.suffix)), None)


class _Stored(NamedTuple):
    """A file that a server wrote. These sort from the least recently written."""

    written: int
    name: str
    size: int
    has_requests: bool


class _OpenFile:
    """A file that this process appends to."""

    def __init__(self, folder: Path, kind: FileKind) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self.path = folder / f"decisions-{started}-{secrets.token_hex(6)}{kind.suffix}"
        self.size = self._records = 0
        self._marker = kind.marker
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def append(self, block: Block) -> None:
        """One write, so that a process that is killed leaves no half of a block."""
        left = memoryview(header_for(block, self._marker, self._records) + block.body)
        while left:
            left = left[os.write(self._descriptor, left) :]
        self.size += HEADER_BYTES + len(block.body)
        self._records += block.records

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        """Cut off what a failed write left. An empty file is removed."""
        with suppress(OSError):
            os.ftruncate(self._descriptor, self.size)
            self.sync()
        with suppress(OSError):
            os.close(self._descriptor)
            if not self.size:
                self.path.unlink()


class RotatingFiles:
    """Appends blocks to this process's files, and keeps those of all processes within `most_bytes`."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        """Raises `OSError` if the folder cannot be written to."""
        folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(folder)) from None
        self._folder, self._most_bytes = folder, most_bytes
        self._open: dict[FileKind, _OpenFile] = {}
        self._known: set[str] = set()
        self._synced = self._listed = time.monotonic()
        self._room = most_bytes
        self._spare = 0
        self._deletes_from, self._pause = 0.0, _FIRST_PAUSE_SECONDS
        self._written_since_pause = 0

    @property
    def file_bytes(self) -> int:
        """A file that has grown to this size is ended, so that deleting one loses only a little."""
        return self._room // FILES_IN_A_FULL_FOLDER

    def append(self, kind: FileKind, block: Block) -> None:
        """Write a block, or raise `OSError`."""
        if time.monotonic() < self._deletes_from:
            self._write(kind, block)
        else:
            self._write_making_room(kind, block)
        self._written_since_pause += len(block.body)
        if self._written_since_pause > _OVERHEAD_BYTES:  # A few bytes may fit on a disk that is still full.
            self._deletes_from, self._pause = 0, _FIRST_PAUSE_SECONDS

    def sync(self) -> None:
        """Now and then, make what was written safe from a loss of power too."""
        if time.monotonic() - self._synced >= SYNC_SECONDS:
            self._synced = time.monotonic()
            self._close_deleted()
            for file in self._open.values():
                file.sync()

    def close(self) -> None:
        """End this process's files."""
        for kind in list(self._open):
            self._close(kind)

    def _write(self, kind: FileKind, block: Block) -> None:
        try:
            self._file_for(kind).append(block)
        except OSError:
            self._close(kind)
            raise

    def _write_making_room(self, kind: FileKind, block: Block) -> None:
        """Deleting may free nothing, as on a disk with snapshots. It then pauses, for longer each time."""
        size, freed = HEADER_BYTES + len(block.body), 0
        if size > self._spare or time.monotonic() - self._listed >= _LISTING_SECONDS:
            self._make_room(size)
        self._spare -= size
        while True:
            try:
                return self._write(kind, block)
            except OSError as error:
                if error.errno not in _OUT_OF_ROOM or not (stored := self._stored()):
                    raise
                if freed > size + _OVERHEAD_BYTES:
                    self._deletes_from, self._pause = time.monotonic() + self._pause, 2 * self._pause
                    self._written_since_pause = 0
                    raise
                freed += self._delete_one(stored).size

    def _close(self, kind: FileKind) -> None:
        if file := self._open.pop(kind, None):
            file.close()

    def _close_deleted(self) -> None:
        """A file that is deleted while it is open would swallow records, and keep its room."""
        for kind, file in list(self._open.items()):
            if not file.path.exists():
                self._close(kind)

    def _file_for(self, kind: FileKind) -> _OpenFile:
        self._close_deleted()
        if kind in self._open and self._open[kind].size >= self.file_bytes:
            self._close(kind)
        if kind not in self._open:
            self._open[kind] = _OpenFile(self._folder, kind)
        return self._open[kind]

    def _make_room(self, size: int) -> None:
        """Delete files until `size` more bytes fit, both within `most_bytes` and on the disk."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        stored, self._listed = self._stored(), time.monotonic()
        self._room = min(self._most_bytes, _total(stored) + shutil.disk_usage(self._folder).free)
        if size > self._room // 2:
            limit = "--decision-log-bytes" if self._room == self._most_bytes else "the room on the disk"
            raise OSError(f"a block of {size:,} bytes is over half of {limit}")
        while size + _total(stored) > self._room:
            self._delete_one(stored)
        self._spare = min(self._room - _total(stored), _MOST_SPARE_BYTES)

    def _delete_one(self, stored: list[_Stored]) -> _Stored:
        """Delete the oldest file of whole requests or, once those are down to their share, of slates."""
        with_requests = [each for each in stored if each.has_requests]
        others = [each for each in stored if not each.has_requests]
        can_spare = _total(with_requests) > REQUESTS_LEAST_SHARE * self._room
        oldest = min(with_requests if can_spare or not others else others)
        (self._folder / oldest.name).unlink(missing_ok=True)
        stored.remove(oldest)
        self._close_deleted()
        return oldest

    def _stored(self) -> list[_Stored]:
        """The files that servers wrote. Any other is neither counted nor deleted, whatever its name."""
        stored = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.name in self._known or _was_written_by_a_server(entry):
                        status, has_requests = entry.stat(), not entry.name.endswith(SLATES.suffix)
                        stored.append(_Stored(status.st_mtime_ns, entry.name, status.st_size, has_requests))
        self._known = {each.name for each in stored}
        return stored


def _total(files: Sequence[_Stored]) -> int:
    return sum(each.size for each in files)


def _was_written_by_a_server(entry: os.DirEntry[str]) -> bool:
    if not (_WRITTEN_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False)):
        return False
    kind = kind_of(Path(entry.name))
    with open(entry, "rb") as file:
        return kind is not None and kind.marker in file.read(_START_BYTES)
