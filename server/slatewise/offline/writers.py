"""Writes Arrow batches as CSV, JSON Lines or Parquet, and slates also as a TREC run."""

import csv
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from slatewise.offline.files import CsvGuard, OutputFormat, first_bytes
from slatewise.offline.tables.arrays import of_texts, printable
from slatewise.offline.tables.batches import gathered
from slatewise_client.model.errors import InvalidInput, quoted

ROW_GROUP_ROWS = 65_536
TREC_RUN_NAME = "slatewise"

_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"  # noqa: RUF001  # spreadsheets take the wide forms too
_PLAIN_ID = r"^[\pL\pN_.-]+$"
"""Text such as -wtIMTCHWuI or -5 can call no function, and a program that joins on it needs it exact."""
_CONVERTED = r"(?i)^\s*([.(]?\d|(true|false)\s*$|[a-z]{3,9}[-/ ]?\d+$)"


def write_table(
    file: IO[bytes], kind: OutputFormat, schema: pa.Schema, batches: Iterable[pa.RecordBatch], guard: CsvGuard
) -> int:
    """Write all `batches`. Returns how many cells the `guard` changed."""
    batches = gathered(batches, ROW_GROUP_ROWS)
    if kind is OutputFormat.CSV:
        return _write_csv(file, schema, batches, guard)
    if kind is OutputFormat.PARQUET:
        _write_parquet(file, schema, batches)
    elif kind is OutputFormat.TREC:
        _write_trec(file, batches)
    else:
        _write_json_lines(file, batches)
    return 0


def guard_remark(changed: int) -> str:
    """What to tell the user when `write_table` has changed so many cells."""
    return (
        f"{changed:,} cell{'' if changed == 1 else 's'} got a leading ' to stay text in a spreadsheet; "
        "for a program, pass --csv-guard none or choose another format"
    )


def written_columns(path: Path) -> list[str]:
    """The column names of a file that `write_table` may have written; none if it cannot have."""
    import pyarrow.parquet

    start = first_bytes(path, 2**20)
    try:
        if start.startswith(b"PAR1"):
            return list(pyarrow.parquet.read_schema(path).names)
        line = start.partition(b"\n")[0].decode("utf-8-sig")
        return list(json.loads(line)) if line.startswith("{") else next(csv.reader([line]))
    except (ValueError, OSError, csv.Error):
        return []


def _write_parquet(file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_trec(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    """Evaluation tools sort a run by score and ignore its ranks, so the score written is 1 / position."""
    for batch in batches:
        requests = batch["request_id"].to_pylist() if "request_id" in batch.schema.names else [1] * len(batch)
        for request, item, position in zip(
            requests, batch["id"].to_pylist(), batch["position"].to_pylist(), strict=True
        ):
            line = f"{request} Q0 {item} {position} {1 / position} {TREC_RUN_NAME}\n"
            if len(line.split()) != 6:
                raise InvalidInput(
                    f"request {quoted(request)}, id {quoted(item)}: a TREC run cannot hold ids with spaces; "
                    "choose another --format"
                )
            file.write(line.encode())


def _write_json_lines(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    for batch in batches:
        rows = pa.RecordBatch.from_arrays(list(map(printable, batch.columns)), batch.schema.names).to_pylist()
        file.write("".join(f"{_json(row)}\n" for row in rows).encode())


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


def _json(value: Any) -> str:
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with null."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_csv(file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch], guard: CsvGuard) -> int:
    import pyarrow.csv

    names = _guarded(of_texts(schema.names), guard)[0].to_pylist()
    flat = [pa.string() if pa.types.is_list(kind) else kind for kind in schema.types]
    if guard is CsvGuard.ALL:
        file.write("\ufeff".encode())
    changed = 0
    with pyarrow.csv.CSVWriter(file, pa.schema(zip(names, flat, strict=True))) as writer:
        for batch in batches:
            columns, counts = zip(*(_guarded(_flat(column), guard) for column in batch.columns), strict=True)
            writer.write_batch(pa.RecordBatch.from_arrays(list(columns), names))
            changed += sum(counts)
    return changed


def _flat(column: pa.Array) -> pa.Array:
    """Write lists as JSON text, which the table reader can read back."""
    if not pa.types.is_list(column.type):
        return column
    return of_texts(_json(entries or []) for entries in column.to_pylist())


def _guarded(column: pa.Array, guard: CsvGuard) -> tuple[pa.Array, int]:
    import pyarrow.compute as pc

    if guard is CsvGuard.NONE or column.type != pa.string():
        return column, 0
    risky = pc.match_substring_regex(column, _FORMULA)
    if guard is CsvGuard.ALL:
        risky = pc.or_(risky, pc.match_substring_regex(column, _CONVERTED))
    elif risky.true_count:
        risky = pc.and_not(risky, pc.match_substring_regex(column, _PLAIN_ID))
    if not risky.true_count:
        return column, 0
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column), risky.true_count
