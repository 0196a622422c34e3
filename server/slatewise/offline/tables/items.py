"""A table of items, for a catalog: ids, vectors, and every other column as an attribute."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.columns import Keys
from slatewise.engine.request import Items
from slatewise.offline.reading import DEFAULT_SPELLING, Spelling
from slatewise.offline.tables import arrays, cells
from slatewise.offline.tables.checks import ColumnCheck
from slatewise.offline.tables.table import TableReader, batch_rows_for, open_table
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.vectors import Vectors


@dataclass(frozen=True)
class ItemTable:
    """Iterates, in file order, over batches of items. Vectors are finite float32, zero if blank."""

    rows: int
    dim: int
    attributes: tuple[str, ...]
    batches: Callable[[], Iterator[Items]]
    warnings: tuple[str, ...] = ()
    """Names the columns that were left out because they have no name."""

    def __iter__(self) -> Iterator[Items]:
        return self.batches()


@contextmanager
def read_items(
    path: str | Path,
    *,
    id_column: str = "id",
    embedding_column: str | None = "embedding",
    ids: str | Path | None = None,
    batch_rows: int | None = None,
    spelling: Spelling = DEFAULT_SPELLING,
) -> Iterator[ItemTable]:
    """Open a table, or a .npy matrix whose `ids` are in a table, a .npy array or a .txt list.

    Without an `embedding_column` the items have no vectors.
    """
    path = Path(path)
    if path.suffix.lower() != ".npy":
        if ids is not None:
            raise InvalidInput(f"--ids: only for a .npy matrix; {path} holds its own")
        with open_table(path, [id_column, *filter(None, [embedding_column])], spelling) as table:
            yield _of_table(table, id_column, embedding_column, batch_rows)
        return
    if ids is None:
        raise InvalidInput(f"{path}: a .npy matrix has no ids; name their file with --ids")
    ids, matrix = Path(ids), _mapped(path, 2, "fiub", "a matrix of numbers with one row per item")
    batch_rows = batch_rows or batch_rows_for(matrix.shape[1])
    if ids.suffix.lower() == ".npy":
        yield _with_matrix(_of_array(ids, batch_rows), ids, matrix, path)
        return
    with open_table(ids, [id_column], spelling, bare=ids.suffix.lower() in ("", ".txt")) as table:
        yield _with_matrix(_of_table(table, id_column, None, batch_rows), ids, matrix, path)


def _of_table(
    table: TableReader, id_name: str, embedding_name: str | None, batch_rows: int | None
) -> ItemTable:
    ids = table.require(id_name, "name the one with ids with --id-column")
    fields, vectors, dim = {"id": cells.key(table, ids)}, None, 0
    if embedding_name:
        vectors = table.require(embedding_name, "name the one with vectors with --embedding-column")
        fields["embedding"], dim = cells.vector(table, vectors), cells.dimensions(table, vectors)
    others = [column for column in table.columns if column not in (ids, vectors)]
    # If the whole header is in another case (ID, EMBEDDING, GENRE), attribute names are put in lower case.
    recased = ids.name != id_name and (vectors is None or vectors.name != embedding_name)
    names = tuple(column.name.lower() if recased else column.name for column in others)
    if len(set(names)) < len(names):
        raise table.error(f"has two columns called {max(names, key=names.count)!r}; rename one")
    fields |= {f"attribute{at}": cells.values(table, column) for at, column in enumerate(others)}

    def batches() -> Iterator[Items]:
        for batch in table.scan(fields, batch_rows or batch_rows_for(dim), vectors):
            ColumnCheck(table, ids, batch, "id").keys()
            items = Items(ids=arrays.keys(batch["id"]))
            items.attributes = {name: arrays.labels(batch[f"attribute{at}"]) for at, name in enumerate(names)}
            if vectors and dim:
                ColumnCheck(table, vectors, batch, "embedding").vectors(
                    dim, "the first vector has", blanks=True
                )
                items.embeddings = Vectors.of(arrays.matrix(batch["embedding"], dim))
            yield items

    return ItemTable(table.count(), dim, names, batches, tuple(table.left_out()))


def _of_array(path: Path, batch_rows: int) -> ItemTable:
    ids = _mapped(path, 1, "iuU", "a list of integers or strings")

    def batches() -> Iterator[Items]:
        for start in range(0, len(ids), batch_rows):
            part = np.array(ids[start : start + batch_rows])
            if part.dtype.kind == "U" and (part == "").any():
                raise InvalidInput(f"{path}: row {start + (part == '').argmax() + 1}: is empty")
            yield Items(ids=Keys.of(part), attributes={})

    return ItemTable(len(ids), 0, (), batches)


def _with_matrix(items: ItemTable, ids_path: Path, matrix: NDArray[Any], path: Path) -> ItemTable:
    if items.rows != len(matrix):
        raise InvalidInput(f"{ids_path}: has {items.rows:,} ids, but {path} has {len(matrix):,} rows")

    def batches() -> Iterator[Items]:
        start = 0
        for batch in items:
            assert batch.ids is not None
            with np.errstate(over="ignore"):
                rows = np.array(matrix[start : start + len(batch.ids)], np.float32, order="C")
            if not (finite := np.isfinite(rows).all(axis=1)).all():
                index = int(finite.argmin())
                item = quoted(batch.ids.text(index))
                raise InvalidInput(
                    f"{path}: row {start + index + 1}: is not all finite 32-bit numbers (id {item})"
                )
            batch.embeddings = Vectors.of(rows)
            start += len(rows)
            yield batch

    return replace(items, dim=matrix.shape[1], batches=batches)


def _mapped(path: Path, ndim: int, kinds: str, wanted: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InvalidInput(f"{path}: must be a whole .npy file with {wanted}: {error}") from None
    if array.ndim != ndim or array.dtype.kind not in kinds or 0 in array.shape[1:]:
        raise InvalidInput(f"{path}: must be {wanted}, not {array.dtype} of shape {array.shape}")
    return array
