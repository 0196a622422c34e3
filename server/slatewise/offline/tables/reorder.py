"""Puts rows in another order, through files, in a fixed amount of memory.

DuckDB's own sort runs out of memory on rows as wide as a vector of 1,536 components, so it sorts only
row numbers, and the rows themselves are dealt into buckets here.
"""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from slatewise.offline.tables import arrays


def reordered(batches: Iterator[pa.RecordBatch], bucket_rows: int, scratch: Path) -> Iterator[pa.RecordBatch]:
    """The same rows by their field "place", which holds each number from 0 on once; a batch a bucket."""
    folder, schema, total = Path(tempfile.mkdtemp(dir=scratch)), None, 0
    for batch in map(_by_place, arrays.gathered(batches, bucket_rows)):
        buckets = arrays.numbers(batch["place"], 0) // bucket_rows
        starts = np.flatnonzero(np.diff(buckets, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(batch)]):
            with (folder / str(buckets[start])).open("ab") as file:
                file.write(batch[start:end].serialize())
        schema, total = batch.schema, total + len(batch)
    for bucket in range(-(-total // bucket_rows)):
        yield _by_place(_taken_from(folder / str(bucket), schema)).drop_columns("place")


def _taken_from(path: Path, schema: pa.Schema) -> pa.RecordBatch:
    with pa.OSFile(str(path)) as file:
        parts = [
            pa.ipc.read_record_batch(message, schema) for message in pa.ipc.MessageReader.open_stream(file)
        ]
    path.unlink()
    return pa.concat_batches(parts)


def _by_place(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.take(arrays.of_numbers(np.argsort(arrays.numbers(batch["place"], 0))))
