"""The snapshot's layout: a preamble, arrays, and a JSON manifest. docs/catalogs.md defines it.

Any change to what is stored, or to how ids and values become keys, needs a new `FORMAT`.
"""

import contextlib
import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from io import BufferedReader
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.interface import DTYPES, MAX_DIM, MAX_ITEMS, AttributeNames, CatalogInfo
from slatewise.engine.settings import Settings, Text, list_of, number, one_of, whole
from slatewise_client.model.errors import InvalidInput

FILE_NAME = "catalog.slatewise"
MAGIC = b"SLATECAT"
FORMAT = 1
PREAMBLE = struct.Struct("<8sIIQQ")
"""The magic, the format, and the manifest's CRC-32, offset and size."""
ALIGNMENT = 64
_MAX_MANIFEST_BYTES = 2**24


_Size = Annotated[int, whole(0, 2**62)]
_Section = Annotated[tuple[_Size, _Size], list_of(2)]
"""An offset and a size."""
CGROUP = Path("/sys/fs/cgroup")


class Manifest(Settings):
    """What a snapshot holds, and where."""

    version: Text
    built_at: Annotated[float, number(0, 2**37)]
    items: Annotated[int, whole(1, MAX_ITEMS)]
    dim: Annotated[int, whole(0, MAX_DIM)]
    dtype: Annotated[str, one_of(DTYPES)]
    attributes: AttributeNames
    seed: Annotated[int, whole(0, 2**63 - 1)]
    checksum: Annotated[int, whole(0, 2**32 - 1)]
    sections: Mapping[str, _Section]

    def info(self) -> CatalogInfo:
        """Describe the snapshot."""
        return CatalogInfo(
            "file", self.version, self.items, self.dim, self.dtype, self.attributes, self.built_at
        )

    def append_to(self, file: BinaryIO) -> None:
        """Finish a snapshot whose sections are written."""
        encoded = json.dumps(asdict(self)).encode()
        offset = file.seek(0, os.SEEK_END)
        file.write(encoded)
        file.seek(0)
        file.write(PREAMBLE.pack(MAGIC, FORMAT, zlib.crc32(encoded), offset, len(encoded)))


def checksum(content: mmap.mmap, end: int) -> int:
    """The CRC-32 of everything between the preamble and the manifest, which starts at `end`."""
    return zlib.crc32(memoryview(content)[PREAMBLE.size : end])


class Snapshot:
    """A snapshot in memory, which lasts for as long as any of its arrays does.

    By default it is a private copy that has matched its checksum, so nothing that happens to the file
    can reach it. A `mapped` snapshot is read in place, and only its manifest is checked.
    """

    def __init__(self, location: str | os.PathLike[str], *, mapped: bool = False) -> None:
        self.path = Path(location, FILE_NAME) if os.path.isdir(location) else Path(location)
        if not self.path.is_file():
            raise InvalidInput(f"{self.path}: no catalog snapshot here; `slatewise catalog build` makes one")
        with self.path.open("rb") as file:
            self._identity = _identify(file)
            self._end, self.manifest = self._read_manifest(file)
            if mapped:
                self._content = mmap.mmap(file.fileno(), self._end, access=mmap.ACCESS_READ)
            else:
                self._content = self._copy(file)
                self.verify()

    def array(self, name: str, dtype: str, *shape: int) -> NDArray[Any]:
        """A read-only view of a section. As in NumPy, a first dimension of -1 is inferred from its size."""
        if name not in self.manifest.sections:
            raise self._damaged(f"it has no section {name}")
        offset, size = self.manifest.sections[name]
        row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
        rows = size // row_bytes if shape[0] < 0 else shape[0]
        if offset % ALIGNMENT or not PREAMBLE.size <= offset <= self._end - size or size != rows * row_bytes:
            raise self._damaged(f"section {name} has the wrong place or size")
        content = memoryview(self._content).toreadonly()
        return np.frombuffer(content, np.uint8, size, offset).view(dtype).reshape(rows, *shape[1:])

    def optional_array(self, name: str, dtype: str, *shape: int) -> NDArray[Any] | None:
        """A section that a snapshot may leave out."""
        return self.array(name, dtype, *shape) if name in self.manifest.sections else None

    def index(self) -> NDArray[np.int64]:
        """The id index."""
        index = self.array("index", "<i8", -1, 3)
        if not self.manifest.items < len(index) < 2**32:
            raise self._damaged("section index has the wrong place or size")
        return index

    def verify(self) -> None:
        """Read every byte, and refuse a snapshot that has changed since it was built."""
        if checksum(self._content, self._end) != self.manifest.checksum:
            raise self._damaged("its contents do not match their checksum")

    def is_current(self) -> bool:
        """Whether the path still leads to the file that was opened, unchanged."""
        try:
            with self.path.open("rb") as file:
                return _identify(file) == self._identity
        except OSError:
            return False

    def _copy(self, file: BufferedReader) -> mmap.mmap:
        free = _bytes_free_in_container()
        if free is not None and self._end > free:
            raise InvalidInput(
                f"{self.path}: a copy needs {self._end >> 20:,} MiB, but the container's memory limit leaves "
                f"{free >> 20:,}; raise the limit, or set `mmap: true` if the file is never written over"
            )
        content = mmap.mmap(-1, self._end, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # Huge pages speed up lookups, on Linux.
            content.madvise(mmap.MADV_HUGEPAGE)
        file.seek(0)
        if file.readinto(content) < self._end:
            raise InvalidInput(f"{self.path}: truncated while it was being read")
        return content

    def _read_manifest(self, file: BinaryIO) -> tuple[int, Manifest]:
        preamble, file_size = self._identity.preamble, self._identity.size
        if not MAGIC.startswith(preamble[: len(MAGIC)]):
            raise InvalidInput(f"{self.path}: not a Slatewise catalog; `slatewise catalog build` makes one")
        if len(preamble) < PREAMBLE.size:
            raise InvalidInput(f"{self.path}: truncated: it has only {len(preamble)} bytes")
        _, format_, crc, offset, size = PREAMBLE.unpack(preamble)
        if format_ != FORMAT:
            raise InvalidInput(
                f"{self.path}: catalog format {format_}, but this Slatewise reads format {FORMAT}; "
                "upgrade Slatewise or build the catalog again"
            )
        if file_size < offset + size:
            raise InvalidInput(f"{self.path}: truncated: it has {file_size:,} of {offset + size:,} bytes")
        if file_size > offset + size or size > _MAX_MANIFEST_BYTES:
            raise self._damaged("it does not end with its manifest")
        file.seek(offset)
        encoded = file.read(size)
        if zlib.crc32(encoded) != crc:
            raise self._damaged("its manifest does not match its checksum")
        try:
            return offset, Manifest.from_mapping(dict(json.loads(encoded)))
        except (ValueError, TypeError, RecursionError) as error:
            raise self._damaged(f"in its manifest, {error}") from None

    def _damaged(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.path}: damaged: {problem}")


class _Identity(NamedTuple):
    """What tells one file from another. The preamble differs between builds even where times are coarse."""

    inode: int
    size: int
    modified_at: int
    preamble: bytes


def _identify(file: BinaryIO) -> _Identity:
    status = os.fstat(file.fileno())
    return _Identity(status.st_ino, status.st_size, status.st_mtime_ns, file.read(PREAMBLE.size))


def _bytes_free_in_container() -> int | None:
    """How much more this container can allocate before it is killed, or None if no limit is known."""
    try:
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        return int((CGROUP / "memory.max").read_text()) - int(usage["anon"])
    except (OSError, ValueError, KeyError):  # There is no cgroup v2, or its limit is "max".
        return None
