"""Output files, which appear whole or not at all, and never take the place of a user's own file.

Importing this module loads no table library.
"""

import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import IO, BinaryIO

from slatewise.catalog.drafts import replacing
from slatewise_client.model.errors import InvalidInput


class OutputFormat(StrEnum):
    """How rows are written."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"
    TREC = "trec"

    @classmethod
    def of(cls, path: Path) -> "OutputFormat":
        """The format that a file's name asks for."""
        suffixes = {".csv": cls.CSV, ".jsonl": cls.JSONL, ".ndjson": cls.JSONL, ".parquet": cls.PARQUET}
        if path.suffix.lower() not in suffixes:
            raise InvalidInput(f"{path}: the name must end in .csv, .jsonl or .parquet")
        return suffixes[path.suffix.lower()]


class CsvGuard(StrEnum):
    """Which text in a CSV file gets a leading apostrophe, so that a spreadsheet keeps it as text."""

    FORMULAS = "formulas"
    ALL = "all"
    """Also what it would turn into a number or a date, such as 007. The file gets a byte-order mark."""
    NONE = "none"


def require_replaceable(path: Path, command: str, is_own: Callable[[Path], bool], force: bool) -> None:
    """Refuse to replace a file that `slatewise <command>` did not write, unless the user gave --force.

    `is_own` recognises the command's output by its content. An empty file, a pipe or a device holds
    nothing that could be lost. Call this before the work starts, so that a refusal is quick.
    """
    if force or not path.is_file() or not path.stat().st_size or is_own(path):
        return
    raise InvalidInput(
        f"{path}: already exists, and does not look like the output of `slatewise {command}`; "
        "choose another name, or pass --force to replace it"
    )


def first_bytes(path: Path, count: int = 4096) -> bytes:
    """The start of a file, by which most kinds of output can be recognised."""
    with path.open("rb") as file:
        return file.read(count)


@contextmanager
def whole_file(path: Path | None) -> Iterator[IO[bytes]]:
    """A temporary file that becomes `path`, or goes to standard output, if the block ends without error."""
    if path is None or (path.exists() and not path.is_file()):  # a pipe or a device cannot be replaced
        with (
            path.open("wb") if path else nullcontext(sys.stdout.buffer) as out,
            tempfile.TemporaryFile() as draft,
        ):
            yield draft
            draft.seek(0)
            shutil.copyfileobj(draft, out)
            out.flush()
        return
    target = path.resolve()
    beside = target.with_name(f".slatewise-{secrets.token_hex(6)}")
    with replacing(target, _created(beside, path)) as file:
        if target.exists():
            shutil.copymode(target, beside)
        yield file


def _created(draft: Path, path: Path) -> BinaryIO:
    try:
        return draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
