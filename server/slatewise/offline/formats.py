"""The choices of output. Importing this loads no table library."""

from enum import StrEnum
from pathlib import Path

from slatewise.engine.errors import InvalidInput


class Format(StrEnum):
    """How rows are written."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"

    @classmethod
    def of(cls, path: Path) -> "Format":
        """The format that a file's name asks for."""
        suffixes = {".csv": cls.CSV, ".jsonl": cls.JSONL, ".ndjson": cls.JSONL, ".parquet": cls.PARQUET}
        if path.suffix.lower() not in suffixes:
            raise InvalidInput(f"{path}: the name must end in .csv, .jsonl or .parquet")
        return suffixes[path.suffix.lower()]


class Guard(StrEnum):
    """Which text in a CSV file gets an apostrophe in front, which makes a spreadsheet leave it alone."""

    FORMULAS = "formulas"
    ALL = "all"
    """Also what it would turn into a number or a date, such as 007. The file gets a byte-order mark."""
    NONE = "none"
