"""Tables too large for memory. Each is a Parquet file in a scratch folder, and a view of the same name."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from slatewise.offline.tables.source import Scratch, literal
from slatewise.offline.writers import ROW_GROUP_ROWS


class Workbench:
    """Saves tables and queries them. DuckDB spills to the folder whatever does not fit its memory."""

    def __init__(self, scratch: Scratch) -> None:
        self._folder, self._database = scratch.folder, scratch.database
        self._database.execute("SET preserve_insertion_order = false")

    def save(self, name: str, schema: pa.Schema, parts: Iterable[pa.RecordBatch | pa.Table]) -> None:
        """Store rows. The view numbers them in the column `row`."""
        texts = [field.name for field in schema if field.type == pa.string()]
        # Most columns are hashes, on which compression and dictionaries only waste time.
        options = {"compression": "none", "use_dictionary": texts, "write_statistics": False}
        with pq.ParquetWriter(self._folder / name, schema, **options) as writer:
            for part in parts:
                writer.write(part)
        rows = f"read_parquet({literal(self._folder / name)}, file_row_number = true)"
        self.define(name, f"SELECT * RENAME (file_row_number AS row) FROM {rows}")

    def derive(self, name: str, query: str) -> None:
        """Run a query, and store its result."""
        path = literal(self._folder / name)
        options = "FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE 32768"
        self._database.execute(f"COPY ({query}) TO {path} ({options})")
        self.define(name, f"FROM read_parquet({path})")

    def define(self, name: str, query: str) -> None:
        """Name a query, without running it."""
        self._database.execute(f"CREATE VIEW {name} AS {query}")

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        """A small result."""
        return self._database.sql(query).fetchall()

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        """A large result. No other query may run until it has been read."""
        yield from self._database.sql(query).to_arrow_reader(ROW_GROUP_ROWS)
