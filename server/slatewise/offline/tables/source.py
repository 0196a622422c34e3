"""A file of any format as DuckDB sees it: rows of columns that are known by position."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Column:
    """One column. Its own name never enters a query."""

    name: str
    sql: str
    type: str
    fault: str | None = None
    """Why its values cannot be trusted. Such a column may be passed on, but not read."""

    @property
    def is_text(self) -> bool:
        return self.type == "VARCHAR"

    @property
    def is_list(self) -> bool:
        return self.type.endswith("]")


@dataclass(frozen=True)
class Source:
    """An opened file."""

    relation: str
    """What follows FROM in a query for its rows."""
    columns: Sequence[Column]
    line_of: Callable[[int], int | None] = lambda row: None
    """The line of the file on which a row starts. Both count from 1."""
    fault: Callable[[], str | None] = lambda: None
    """Once DuckDB has refused the file: what is wrong with it, and where."""
    vectors: Callable[[str, int], Iterator[pa.Array] | None] = lambda name, rows: None
    """A quicker way to what `cells.vector` makes of a column, in batches of so many rows, if there is one."""


def by_position(scan: str, names: Sequence[str], types: Sequence[str]) -> tuple[str, list[Column]]:
    """The relation and the columns of a table function's rows."""
    columns = [Column(name.strip(), f"c{at}", types[at]) for at, name in enumerate(names)]
    return f"{scan} AS file({', '.join(column.sql for column in columns)})", columns


def folded(name: str) -> str:
    """A column's name without case, spaces or punctuation: "Request ID" names request_id."""
    return "".join(filter(str.isalnum, name.casefold())) or name
