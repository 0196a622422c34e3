"""Write a snapshot in one pass over a table, in memory that does not grow with it."""

import mmap
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.file.format import ALIGNMENT, MAGIC, PREAMBLE, Manifest, checksum
from slatewise.catalog.file.publish import publishing
from slatewise.catalog.intake import IdIndex, check_table, checked_batches
from slatewise.catalog.interface import CatalogInfo, Table, new_version
from slatewise.catalog.rows import Rows
from slatewise.engine.labels import Labels


def build(
    table: Table,
    folder: str | os.PathLike[str],
    dtype: str = "float32",
    advance: Callable[[int], object] = lambda rows: None,
    *,
    force: bool = False,
) -> CatalogInfo:
    """Make `table` the folder's snapshot, or change nothing.

    `advance` is called with each batch's number of rows. With `force`, the snapshot replaces even a file
    that is not a snapshot.
    """
    check_table(table, dtype)
    with publishing(Path(folder), force) as file, tempfile.TemporaryFile(dir=folder) as scratch:
        file.write(MAGIC.ljust(PREAMBLE.size, b"\0"))
        _align(file)
        index = IdIndex(file, table.rows)
        spool = _Spool(scratch)
        vectors = _VectorWriter(file, spool)
        attributes = [_AttributeWriter(spool, number) for number in range(len(table.attributes))]
        for batch in checked_batches(table, dtype, index):
            if batch.rows is not None:
                vectors.add(batch.rows)
            for writer, labels in zip(attributes, batch.attributes, strict=True):
                writer.add(labels)
            advance(len(batch.ids))
        index.flush()
        sections = {"index": (index.offset, index.size), **vectors.section(), **spool.copy_to(file)}
        manifest = _manifest(table, dtype, index.seed, sections, file)
        manifest.append_to(file)
    return manifest.info()


def _manifest(
    table: Table, dtype: str, seed: int, sections: dict[str, tuple[int, int]], file: BinaryIO
) -> Manifest:
    file.flush()
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as written:
        crc = checksum(written, len(written))
    now = time.time()
    names = tuple(table.attributes)
    return Manifest(new_version(now), now, table.rows, table.dim, dtype, names, seed, crc, sections)


def _align(file: BinaryIO, multiple: int = ALIGNMENT) -> int:
    """Pad the file to where a section may start."""
    file.write(bytes(-file.seek(0, os.SEEK_END) % multiple))
    return file.tell()


class _Spool:
    """Sections that grow side by side. Their pieces wait in one scratch file until all are whole."""

    def __init__(self, scratch: BinaryIO) -> None:
        self._scratch = scratch
        self._pieces: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._needed: set[str] = set()

    def add(self, name: str, piece: NDArray[Any], *, needed: bool = True) -> None:
        """Extend a section. One with no `needed` piece is left out of the snapshot."""
        self._pieces[name].append((self._scratch.tell(), piece.nbytes))
        self._scratch.write(piece.tobytes())
        if needed:
            self._needed.add(name)

    def copy_to(self, file: BinaryIO) -> dict[str, tuple[int, int]]:
        """Append the sections, and say where each went."""
        sections = {}
        for name in sorted(self._needed):
            start = _align(file)
            for offset, size in self._pieces[name]:
                self._scratch.seek(offset)
                file.write(self._scratch.read(size))
            sections[name] = (start, file.tell() - start)
        return sections


class _VectorWriter:
    """Vectors are most of a snapshot, so they go straight to their place."""

    def __init__(self, file: BinaryIO, spool: _Spool) -> None:
        self._file, self._spool = file, spool
        self._start, self._size = _align(file, mmap.PAGESIZE), 0  # so that fewer rows span two pages

    def add(self, rows: Rows) -> None:
        self._size += self._file.write(rows.data.data)
        self._spool.add("norms", rows.norms)
        self._spool.add("scales", rows.scales, needed=bool((rows.scales != 1).any()))

    def section(self) -> dict[str, tuple[int, int]]:
        return {"vectors": (self._start, self._size)} if self._size else {}


class _AttributeWriter:
    def __init__(self, spool: _Spool, number: int) -> None:
        self._spool, self._name = spool, f"attributes.{number}"
        self._values = self._text_bytes = 0
        spool.add(f"{self._name}.offsets", np.zeros(1, np.int64), needed=False)
        spool.add(f"{self._name}.text_offsets", np.zeros(1, np.int64))

    def add(self, labels: Labels) -> None:
        words = labels.values.words
        counts = np.ones(len(words), np.int64) if labels.offsets is None else np.diff(labels.offsets)
        self._spool.add(
            f"{self._name}.offsets", self._values + counts.cumsum(), needed=bool((counts != 1).any())
        )
        self._spool.add(f"{self._name}.keys", words)
        self._values += len(words)

        hashed = np.flatnonzero(words[:, 1] < 0)
        texts = [str(value).encode(errors="surrogatepass") for value in labels.values.take(hashed)]
        sizes = np.zeros(len(words), np.int64)
        sizes[hashed] = list(map(len, texts))
        self._spool.add(f"{self._name}.text_offsets", self._text_bytes + sizes.cumsum())
        self._spool.add(f"{self._name}.text", np.frombuffer(b"".join(texts), np.uint8))
        self._text_bytes += int(sizes.sum())
