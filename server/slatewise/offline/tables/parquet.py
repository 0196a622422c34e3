"""Opens Parquet files and folders, which are read in place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from slatewise.offline.tables.source import Scratch, TableSource, literal
from slatewise_client.model.errors import InvalidInput, quoted

_TABLE_FORMATS = {"_delta_log": "delta", "metadata/*.metadata.json*": "iceberg", ".hoodie*": "hudi"}
"""What marks the folder of a table that keeps old rows beside its current ones, and Spark's name for it."""


def parts_in(folder: Path) -> list[Path]:
    """The files of a table that Spark or a warehouse wrote in parts."""
    _refuse_table_formats(folder.resolve())
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_")))
    if not entries or any(entry.suffix != ".parquet" or entry.is_dir() for entry in entries):
        raise InvalidInput("is a folder, which must hold .parquet files and nothing else")
    return entries


def _refuse_table_formats(folder: Path) -> None:
    for marker, name in _TABLE_FORMATS.items():
        if any(folder.glob(marker)):
            raise InvalidInput(
                f"belongs to a table in the {name.title()} format, whose files also hold deleted and "
                "overwritten rows; export its current rows to Parquet, as with "
                f'spark.read.format("{name}").load(TABLE).write.parquet(FOLDER)'
            )
    if folder.name == "data" or "=" in folder.name:  # this may be the data or a partition of such a table
        _refuse_table_formats(folder.parent)


def open_parquet(scratch: Scratch, parts: Sequence[Path]) -> TableSource:
    """Open some files as one table."""
    links = [scratch.folder / f"part-{index}" for index in range(len(parts))]
    for link, part in zip(links, parts, strict=True):
        link.symlink_to(part.resolve())  # DuckDB would take a name such as log[1] for a glob pattern
    # A file's statistics leave out NaN, so without can_have_nan DuckDB would optimise tests for it away.
    options = "hive_partitioning=false, union_by_name=true, can_have_nan=true"
    scan = f"read_parquet([{', '.join(map(literal, links))}], {options})"
    rows = scratch.database.sql(f"FROM {scan}")
    source = TableSource.of(scan, rows.columns, list(map(str, rows.types)), vectors=partial(_vectors, links))
    faults = _first_lacking(links, parts, rows.columns) if len(parts) > 1 else {}
    return replace(source, columns=[replace(each, fault=faults.get(each.name)) for each in source.columns])


def _first_lacking(links: Sequence[Path], parts: Sequence[Path], names: Sequence[str]) -> dict[str, str]:
    """A message for each column that some part lacks. Its rows would read as empty, and pass any ban."""
    import pyarrow.parquet as pq

    faults: dict[str, str] = {}
    for link, part in zip(links, parts, strict=True):
        with pq.ParquetFile(link) as file:
            held = {name.lower() for name in file.schema_arrow.names}
            for name in names:
                if file.metadata.num_rows and name.lower() not in held:
                    faults.setdefault(
                        name.strip(), f"the part {part} lacks the column {quoted(name)}; add it there"
                    )
    return faults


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
