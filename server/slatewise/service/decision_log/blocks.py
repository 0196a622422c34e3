"""Checksummed blocks of records. A file is nothing but blocks, so it is whole after each write.

Each block starts with a fixed marker. A reader that meets damage searches for the next marker, and so
loses only the blocks that the damage touches.
"""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from isal.isal_zlib import crc32

from slatewise_client.model.errors import InvalidInput

FORMAT = 2
MOST_RECORDS = 256
"""In one block. Larger blocks hardly compress better, and damage to them costs more."""

MARKER_BYTES = 16
_FIELDS = struct.Struct("<IQIQI")
_CHECKSUM = struct.Struct("<I")
FIELD_BYTES = _FIELDS.size + _CHECKSUM.size
HEADER_BYTES = MARKER_BYTES + FIELD_BYTES
_SEARCH_BYTES = 2**16


class Block(NamedTuple):
    """Some records, encoded and compressed."""

    records: int
    body: bytes


class _Header(NamedTuple):
    """What follows the marker. A checksum of the marker and these fields follows in turn."""

    format: int
    records_before: int
    """In this file. It tells a reader how many records a damaged stretch held."""
    records: int
    body_bytes: int
    body_checksum: int


def header_for(block: Block, marker: bytes, records_before: int) -> bytes:
    """What to write in front of the block's body."""
    fields = _Header(FORMAT, records_before, block.records, len(block.body), crc32(block.body))
    header = marker + _FIELDS.pack(*fields)
    return header + _CHECKSUM.pack(crc32(header))


class BlockReader:
    """Yields the sound blocks that start within the first `size` bytes of a file, and counts the rest."""

    def __init__(self, file: IO[bytes], marker: bytes, size: int) -> None:
        self._file, self._marker, self._size = file, marker, size
        self.position = 0
        self.sound_records = 0
        self.known_records = 0
        """How many records the file is known to have had, by the last header that could be read."""
        self.skipped_bytes = 0
        self.uncounted_bytes = 0
        """The skipped bytes after the last block with a header. Nothing tells how many records they held."""

    def __iter__(self) -> Iterator[Block]:
        counted_until = 0
        while self.position < self._size:
            header = self._header()
            if header:
                self.known_records = max(self.known_records, header.records_before + header.records)
                counted_until = self.position + HEADER_BYTES + header.body_bytes
                body = self._file.read(header.body_bytes)
                if len(body) == header.body_bytes and crc32(body) == header.body_checksum:
                    self.position = counted_until
                    self.sound_records += header.records
                    yield Block(header.records, body)
                    continue
            following = self._next_marker()
            self.skipped_bytes += following - self.position
            self.position = following
        self.uncounted_bytes = max(self._size - counted_until, 0)

    def _header(self) -> _Header | None:
        self._file.seek(self.position)
        found = self._file.read(HEADER_BYTES)
        checked, checksum = found[: -_CHECKSUM.size], found[-_CHECKSUM.size :]
        if len(found) < HEADER_BYTES or checksum != _CHECKSUM.pack(crc32(checked)):
            return None
        header = _Header(*_FIELDS.unpack(checked[MARKER_BYTES:]))
        if header.format != FORMAT:
            raise InvalidInput(
                f"{self._file.name}: has format {header.format}, and this release reads formats 1 and "
                f"{FORMAT}; use the release that wrote it"
            )
        return header if found.startswith(self._marker) else None

    def _next_marker(self) -> int:
        for start in range(self.position + 1, self._size, _SEARCH_BYTES):
            self._file.seek(start)
            if (found := self._file.read(_SEARCH_BYTES + MARKER_BYTES - 1).find(self._marker)) >= 0:
                return min(start + found, self._size)
        return self._size
