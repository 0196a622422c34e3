"""Streams of Arrow batches: regrouped, joined side by side, or reordered in a fixed amount of memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from slatewise.offline.tables import arrays

GATHER_BYTES = 2**24


def gathered(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Join batches until they have so many rows, or `GATHER_BYTES`."""
    held: list[pa.RecordBatch] = []
    count = size = 0
    for batch in batches:
        held.append(batch)
        count, size = count + len(batch), size + batch.nbytes
        if count >= rows or size >= GATHER_BYTES:
            batch, held, count, size = pa.concat_batches(held), [], 0, 0
            yield batch
    if held:
        yield pa.concat_batches(held)


def with_column(
    batches: Iterator[pa.RecordBatch], name: str, column: Iterator[pa.Array]
) -> Iterator[pa.RecordBatch]:
    """Append a column that is read separately, and may come in batches of other sizes."""
    part: Sequence[object] = ()
    for batch in batches:
        while len(batch):
            part = part if len(part) else next(column, ())
            if not (rows := min(len(batch), len(part))):
                raise ValueError("its columns differ in length")
            yield batch[:rows].append_column(name, part[:rows])
            batch, part = batch[rows:], part[rows:]


def reordered(batches: Iterator[pa.RecordBatch], bucket_rows: int, scratch: Path) -> Iterator[pa.RecordBatch]:
    """Sort rows by their field "place", a permutation of 0, 1, 2 and so on. Yields one batch per bucket.

    This is a bucket sort through files. DuckDB's own sort runs out of memory on rows as wide as a
    vector of 1,536 components, so it is only asked for the places.
    """
    folder, schema, total = Path(tempfile.mkdtemp(dir=scratch)), None, 0
    for batch in gathered(batches, bucket_rows):
        batch = batch.sort_by("place")
        buckets = arrays.numbers(batch["place"], 0) // bucket_rows
        starts = np.flatnonzero(np.diff(buckets, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(batch)]):
            with (folder / str(buckets[start])).open("ab") as file:
                file.write(batch[start:end].serialize())
        schema, total = batch.schema, total + len(batch)
    for first in range(0, total, bucket_rows):
        yield (
            _read_and_remove(folder / str(first // bucket_rows), schema)
            .sort_by("place")
            .drop_columns("place")
        )


def _read_and_remove(path: Path, schema: pa.Schema) -> pa.RecordBatch:
    with pa.OSFile(str(path)) as file:
        parts = [pa.ipc.read_record_batch(part, schema) for part in pa.ipc.MessageReader.open_stream(file)]
    path.unlink()
    return pa.concat_batches(parts)
