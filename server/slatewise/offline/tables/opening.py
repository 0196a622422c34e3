"""Tells a file's format, and opens it."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import duckdb

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.offline.tables.database import make_room
from slatewise.offline.tables.delimited import open_delimited, open_lines
from slatewise.offline.tables.json_lines import open_json
from slatewise.offline.tables.parquet import open_parquet, parts_in
from slatewise.offline.tables.source import Source

HEAD_LINES = 100
"""How far down a header may be."""

_JSON = (".json", ".jsonl", ".ndjson")
_NOT_TABLES = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV or Parquet",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x93NUM": "a NumPy array, not a table with named columns",
}


def open_source(
    database: duckdb.DuckDBPyConnection,
    scratch: Path,
    path: Path,
    wanted: Sequence[str],
    encoding: str,
    *,
    bare: bool = False,
) -> Source:
    """Open `path`, whose header has the `wanted` names. A `bare` file has one value a line instead.

    Parquet is read in place. Text is copied to `scratch` as UTF-8 with one kind of line end, which
    DuckDB requires, and which lets a pipe be read more than once.
    """
    if path.is_dir():
        return open_parquet(database, scratch, parts_in(path))
    magic = _magic(path)
    if magic == b"PAR1" or path.suffix.lower() == ".parquet":
        return open_parquet(database, scratch, [path])
    if magic in _NOT_TABLES:
        raise InvalidInput(f"is {_NOT_TABLES[magic]}")
    lines = _lines(path, encoding, compressed=magic.startswith(b"\x1f\x8b"))
    head = list(islice(lines, HEAD_LINES))
    start = next((line.strip() for line in head if line.strip()), "")
    if not start:
        raise InvalidInput("is empty")
    if any("\0" in line for line in head):
        raise InvalidInput("holds NUL bytes, so it is not text; if it is UTF-16, pass --encoding utf-16")
    make_room(database, max(map(len, head)))
    if bare:
        return open_lines(head, lines, scratch / "table", wanted[0])
    if path.suffix.lower() in _JSON or start == "[" or start.replace(" ", "").startswith(("{", "[{")):
        return open_json(database, chain(head, lines), scratch / "table", array=start[0] == "[")
    return open_delimited(head, lines, scratch / "table", wanted)


def _magic(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # a pipe gives each byte once
        return b""
    with path.open("rb") as file:
        return file.read(4)


def _lines(path: Path, encoding: str, compressed: bool) -> Iterator[str]:
    try:
        with (gzip.open if compressed else open)(path, "rt", encoding=encoding) as text:
            yield from text
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {quoted(error.object[max(error.start - 12, 0) : error.end + 12])}"
        raise InvalidInput(
            f"is not {encoding.removesuffix('-sig')} text{near}; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError:
        raise InvalidInput(f"--encoding: {quoted(encoding)} is not a known text encoding") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InvalidInput(f"is a damaged gzip file: {error}") from None
