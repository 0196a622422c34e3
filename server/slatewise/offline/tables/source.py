"""A file of any format as DuckDB sees it, and the private database in which it is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

MEMORY_BYTES = 256 * 2**20
"""Sorts and groupings that need more memory spill to the scratch folder."""


class Scratch:
    """A folder for temporary files, and a DuckDB that stays offline and within a fixed amount of memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,  # Parquet and JSON are built in
                "autoload_known_extensions": False,
                "enable_external_file_cache": False,
                "memory_limit": f"{MEMORY_BYTES}B",
                "temp_directory": str(folder / "spill"),
                "threads": 2,  # each one takes a share of the memory
            }
        )
        self.database.execute("SET GLOBAL disable_parquet_prefetching = true")  # it loads whole row groups
        self.database.execute("SET GLOBAL TimeZone = 'UTC'")

    def allow_lines_of(self, length: int) -> None:
        """Raise the memory limit for text. DuckDB parses 2,048 at once, into several times their size."""
        self.database.execute(f"SET GLOBAL memory_limit = '{MEMORY_BYTES + min(2048 * 8 * length, 2**32)}B'")

    def write(self, name: str, lines: Iterable[str]) -> Path:
        """Save text in the folder."""
        with (self.folder / name).open("w", encoding="utf-8", newline="") as file:
            file.writelines(lines)
        return self.folder / name


@dataclass(frozen=True)
class TableColumn:
    """One column. Queries refer to it by `sql`, such as c0, so the user's name for it never enters one."""

    name: str
    sql: str
    type: str
    fault: str | None = None
    """Why its values cannot be trusted. Such a column may be passed on to the output, but not read."""

    @property
    def is_text(self) -> bool:
        return self.type == "VARCHAR"

    @property
    def is_list(self) -> bool:
        return self.type.endswith("]")

    @property
    def entry(self) -> "TableColumn":
        """An entry of this column's lists, for use inside `lambda entry:`."""
        return TableColumn(self.name, "entry", self.type.rpartition("[")[0] if self.is_list else self.type)


@dataclass(frozen=True)
class TableSource:
    """An opened file."""

    relation: str
    """What follows FROM in a query for its rows."""
    columns: Sequence[TableColumn]
    row_lines: Callable[[], Iterable[int]] = tuple
    """For a text file, gives the line on which each row starts, counting from 1."""
    find_fault: Callable[[], str | None] = lambda: None
    """Once DuckDB has refused the file, says what is wrong with it and where."""
    vectors: Callable[[str, int], Iterator[pa.Array] | None] = lambda name, rows: None
    """Gives a column of vectors in batches of so many rows, if the format has a quicker way than SQL."""

    @classmethod
    def of(cls, scan: str, names: Sequence[str], types: Sequence[str], **others: Any) -> Self:
        """From a table function or a subquery, whose columns are renamed by position."""
        columns = [TableColumn(name.strip(), f"c{at}", types[at]) for at, name in enumerate(names)]
        return cls(f"{scan} AS file({', '.join(column.sql for column in columns)})", columns, **others)


def folded(name: str) -> str:
    """A column's name without case, spaces or punctuation, so that "Request ID" matches request_id."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def literal(text: object) -> str:
    """Text as an SQL constant. Bound parameters would make DuckDB import pandas, where it is installed."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def trimmed(sql: str) -> str:
    """SQL for text without the white space around it."""
    return f"trim({sql}, ' \t\r\n\xa0')"
