"""Parquet, which is read in place."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

from slatewise.engine.errors import InvalidInput
from slatewise.offline.tables.database import literal
from slatewise.offline.tables.source import Source, by_position


def parts_in(folder: Path) -> list[Path]:
    """The files of a table that Spark or a warehouse wrote in parts."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_")))
    if not entries or any(entry.suffix != ".parquet" or entry.is_dir() for entry in entries):
        raise InvalidInput("is a folder, which must hold .parquet files and nothing else")
    return entries


def open_parquet(database: duckdb.DuckDBPyConnection, scratch: Path, parts: Sequence[Path]) -> Source:
    """Open some files as one table."""
    links = [scratch / f"part-{index}" for index in range(len(parts))]
    for link, part in zip(links, parts, strict=True):
        link.symlink_to(part.resolve())  # DuckDB would take the user's own name for a pattern
    # A file's statistics leave out NaN, so without can_have_nan DuckDB would optimise tests for it away.
    options = "hive_partitioning=false, union_by_name=true, can_have_nan=true"
    scan = f"read_parquet([{', '.join(map(literal, links))}], {options})"
    rows = database.sql(f"FROM {scan}")
    relation, columns = by_position(scan, rows.columns, [str(kind) for kind in rows.types])
    return Source(relation, columns, vectors=partial(_vectors, links))


def _vectors(parts: Sequence[Path], name: str, rows: int) -> Iterator[pa.Array] | None:
    """A column that already holds lists of floats, in batches of up to `rows`; else None.

    Such a column is nearly all of a log's bytes and needs no parsing, and Arrow decodes it in under
    half of the time that DuckDB takes to decode it and convert it to Arrow.
    """
    import pyarrow.parquet as pq

    def decoded() -> Iterator[pa.Array]:
        for part in parts:
            with pq.ParquetFile(part, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(rows, columns=[name], use_threads=False):
                    yield batch[name].cast(pa.list_(pa.float32()))

    return decoded() if all(_has_floats(pq.read_schema(part), name) for part in parts) else None


def _has_floats(schema: pa.Schema, name: str) -> bool:
    kinds = [make(real) for make in (pa.list_, pa.large_list) for real in (pa.float32(), pa.float64())]
    return schema.names.count(name) == 1 and schema.field(name).type in kinds
