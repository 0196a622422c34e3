"""An open table: finds columns by name, streams queries over them, and says where a fault is."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.offline.reading import Spelling
from slatewise.offline.tables import cells
from slatewise.offline.tables.database import connect
from slatewise.offline.tables.opening import open_source
from slatewise.offline.tables.reorder import reordered
from slatewise.offline.tables.source import Column, Source, folded

HEAD_ROWS = 1000
"""How many cells may show how a column is spelled."""
BATCH_COMPONENTS = 2**20
_BATCHES_AHEAD = 3
BUCKET_BATCHES = 4


class Table:
    """Every query sees the file's columns and `row`, which counts rows from 1."""

    def __init__(
        self,
        path: Path,
        spelling: Spelling,
        database: duckdb.DuckDBPyConnection,
        scratch: Path,
        source: Source,
    ) -> None:
        self.path = path
        self.spelling = spelling
        self.columns = [column for column in source.columns if _is_named(column)]
        self.relation = f"(SELECT row_number() OVER () AS row, * FROM {source.relation})"
        self._database = database
        self._scratch = scratch
        self._source = source
        self._reader = ThreadPoolExecutor(1)
        self._cursors: list[duckdb.DuckDBPyConnection] = []

    def find(self, name: str) -> Column | None:
        """The column of that name, or else the one that is spelled most like it."""
        exact = [column for column in self.columns if column.name == name]
        found = exact or [column for column in self.columns if folded(column.name) == folded(name)]
        if len(found) > 1:
            names = " and ".join(quoted(column.name) for column in found)
            raise self.error(f"the columns {names} could each be {quoted(name)}; rename all but one")
        return found[0] if found else None

    def require(self, name: str, advice: str) -> Column:
        """The same, for a column that must be there."""
        if column := self.find(name):
            return column
        names = ", ".join(quoted(column.name) for column in self.columns[:30]) or "(none)"
        problem = f"has no column {quoted(name)}; its columns are {names}; {advice}"
        raise self.error("; ".join([problem, *self.left_out()]))

    def left_out(self) -> Iterator[str]:
        """A warning for each column without a name that holds more than a data frame's row numbers."""
        for at, column in enumerate(self._source.columns):
            if _is_named(column):
                continue
            text = cells.trimmed(f"{column.sql}::VARCHAR")
            harmless = r"\d*" if at == 0 or column.name else ""
            data = f"NOT regexp_full_match({text}, '{harmless}')"
            for row, cell in self.fetch(f"SELECT row, {text} FROM {self.relation} WHERE {data} LIMIT 1"):
                yield (
                    f"column {at + 1} has no name and was left out, though it holds {quoted(cell)} "
                    f"in {self.place(row)}; name it to keep it"
                )

    def head(self, column: Column) -> list[str]:
        """The first filled cells of a text column."""
        if not column.is_text:
            return []
        text = cells.trimmed(column.sql)
        rows = self.fetch(f"SELECT {text} FROM {self._source.relation} WHERE {text} <> '' LIMIT {HEAD_ROWS}")
        return [cell for (cell,) in rows]

    def distinct(self, sql: str) -> Iterator[str]:
        """The different values of an attribute, given its expression from `cells.values`."""
        is_list = pa.types.is_list(self.schema(self.select({"value": sql})).field("value").type)
        value = f"unnest({sql})" if is_list else sql
        query = f"SELECT DISTINCT value FROM (SELECT {value} AS value FROM {self.relation}) WHERE value <> ''"
        with self._refusals():
            for batch in self._batches(query, HEAD_ROWS):
                yield from batch["value"].to_pylist()

    def count(self) -> int:
        """The number of rows."""
        return int(self.fetch(f"SELECT count(*) FROM {self._source.relation}")[0][0])

    def dimensions(self, column: Column) -> int:
        """The length of the first vector in `column`; 0 if it has none."""
        sizes = f"SELECT len({self.sql(cells.vector, column)}) AS size FROM {self._source.relation}"
        first = self.fetch(f"FROM ({sizes}) WHERE size > 0 LIMIT 1")
        return int(first[0][0]) if first else 0

    def sql(self, reader: Callable[..., str], column: Column) -> str:
        """The expression by which a function of `cells` reads `column`."""
        if column.fault:
            raise self.error(column.fault)
        stated = {cells.number: [self.spelling.decimal], cells.values: [self.spelling.list_separator]}
        arguments = [] if reader is cells.vector else [self.head(column), *stated.get(reader, [])]
        with _explained(self.path):
            return reader(column, *arguments)

    def select(self, fields: Mapping[str, str]) -> str:
        """The query for `row` and these expressions, by name, in file order."""
        listed = ", ".join(f'{sql} AS "{name}"' for name, sql in fields.items())
        return f"SELECT row, {listed} FROM {self.relation}"

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        """A small result. It has a cursor of its own, so that it ends no stream."""
        with self._refusals(), self._database.cursor() as cursor:
            return cursor.sql(query).fetchall()

    def fetch_during(self, work: Callable[[], object], query: str) -> list[tuple[Any, ...]]:
        """The same, for a long query, which runs on another core while this one does other `work`."""
        cursor = self._stoppable_cursor()
        rows = self._reader.submit(lambda: cursor.sql(query).fetchall())
        work()
        with self._refusals():
            return rows.result()

    def scan(
        self, fields: Mapping[str, str], rows: int, vectors: Column | None, places: str | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The result of `select`, in batches of up to `rows`. The field "embedding" comes from `vectors`.

        A query for `places` gives each row, in file order, its place from 0 in the result.
        """
        with self._refusals():
            decoded = self._source.vectors(vectors.name, rows) if vectors else None
        queried = {name: sql for name, sql in fields.items() if decoded is None or name != "embedding"}
        batches = self._batches(self.select(queried), rows)
        if decoded is not None:
            batches = _beside(batches, "embedding", decoded)
        if places is not None:
            placed = _beside(batches, "place", (batch[0] for batch in self._batches(places, rows)))
            buckets = reordered(placed, BUCKET_BATCHES * rows, self._scratch)
            batches = (bucket[at : at + rows] for bucket in buckets for at in range(0, len(bucket), rows))
        return self._ahead(batches)

    def schema(self, query: str) -> pa.Schema:
        """The columns of a result, which may well have no batch."""
        with self._refusals(), self._database.cursor() as cursor:
            return cursor.sql(f"FROM ({query}) LIMIT 0").to_arrow_reader().schema

    def cell(self, column: Column, row: int) -> str:
        """One cell as text, for a message."""
        found = self.fetch(f"SELECT {column.sql}::VARCHAR FROM {self.relation} WHERE row = {row} LIMIT 1")
        return str(found[0][0] or "").strip()

    def place(self, row: int) -> str:
        """Where a user finds a row."""
        line = self._source.line_of(row)
        return f"row {row}" if line in (None, row) else f"row {row} (line {line})"

    def error(self, problem: str) -> InvalidInput:
        """A refusal that names this file."""
        return InvalidInput(f"{self.path}: {problem}")

    def close(self) -> None:
        """End the queries that were not read to their end."""
        for cursor in self._cursors:
            cursor.interrupt()
        self._reader.shutdown()

    def _stoppable_cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = self._database.cursor()
        self._cursors.append(cursor)
        return cursor

    def _batches(self, query: str, rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._stoppable_cursor().sql(query).to_arrow_reader(rows)

    def _ahead(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The next batches are read, on another core, while the caller works on this one."""
        with self._refusals():
            following = deque(self._reader.submit(next, batches, None) for _ in range(_BATCHES_AHEAD))
            while (batch := following.popleft().result()) is not None:
                following.append(self._reader.submit(next, batches, None))
                yield batch

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except (
            duckdb.Error,
            pa.ArrowException,
            OSError,
            ValueError,
        ) as error:  # the last two come through Arrow
            raise self.error(self._source.fault() or _reason(error, self.path)) from None


@contextmanager
def open_table(
    path: Path, wanted: Sequence[str], spelling: Spelling, *, bare: bool = False
) -> Iterator[Table]:
    """Open a table whose header has the `wanted` names, or a `bare` list of one column's values."""
    with tempfile.TemporaryDirectory(prefix="slatewise-") as scratch, connect(Path(scratch)) as database:
        with _explained(path):
            source = open_source(
                database, Path(scratch), path, wanted, spelling.encoding or "utf-8-sig", bare=bare
            )
        table = Table(path, spelling, database, Path(scratch), source)
        try:
            yield table
        finally:
            table.close()


def _beside(
    batches: Iterator[pa.RecordBatch], field: str, column: Iterator[pa.Array]
) -> Iterator[pa.RecordBatch]:
    """Two readings of the same rows as one, cut wherever either of them is."""
    part: Sequence[object] = ()
    for batch in batches:
        while len(batch):
            part = part if len(part) else next(column, ())
            if not (rows := min(len(batch), len(part))):
                raise ValueError("its columns differ in length")
            yield batch[:rows].append_column(field, part[:rows])
            batch, part = batch[rows:], part[rows:]


def batch_rows_for(dim: int) -> int:
    """How many rows make a batch that stays in cache."""
    return max(BATCH_COMPONENTS // max(dim, 32), 256)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    except duckdb.Error as error:
        raise InvalidInput(f"{path}: {_reason(error, path)}") from None


def _reason(error: Exception, path: Path) -> str:
    """DuckDB's first line, about the user's file and not its stand-in."""
    words = str(error).partition("\n")[0].split(" ")
    return "cannot be read: " + " ".join(path.name if "slatewise-" in word else word for word in words)


def _is_named(column: Column) -> bool:
    """False too for the names that a data frame makes up for its index."""
    return column.name not in ("", "Unnamed: 0", "__index_level_0__")
