"""A table of items, for a catalog: ids, vectors, and every other column as an attribute."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.engine.request import Items
from slatewise.offline.reading import DEFAULT_SPELLING, Spelling
from slatewise.offline.tables import arrays, cells, roles
from slatewise.offline.tables.checks import ColumnCheck
from slatewise.offline.tables.matrices import read_ids, read_matrix
from slatewise.offline.tables.source import TableColumn, folded
from slatewise.offline.tables.table import TableReader, batch_rows_for, open_table
from slatewise_client.model.errors import InvalidInput, quoted, unknown
from slatewise_client.model.vectors import Vectors

_FACTOR_NAMES = ("features", "item_factors")
"""What Spark ALS and implicit call their items' vectors."""


@dataclass(frozen=True)
class ItemTable:
    """Iterates, in file order, over batches of items. Vectors are finite float32, zero if blank."""

    rows: int
    dim: int
    attributes: tuple[str, ...]
    batches: Callable[[], Iterator[Items]]
    warnings: tuple[str, ...] = ()
    """What the user should know about how the table was read."""

    def __iter__(self) -> Iterator[Items]:
        return self.batches()


@contextmanager
def read_items(
    path: str | Path,
    *,
    id_column: str = "id",
    embedding_column: str | None = "embedding",
    ids: Path | None = None,
    attributes: Path | None = None,
    keep: Sequence[str] | None = None,
    batch_rows: int | None = None,
    spelling: Spelling = DEFAULT_SPELLING,
) -> Iterator[ItemTable]:
    """Open a table of items, or a .npy or .npz matrix of their vectors.

    Args:
        embedding_column: Without one, a table's items have no vectors.
        ids: A matrix's ids, as a table, a .npy array or a .txt list.
        attributes: A second table, whose attributes are joined by id.
        keep: The attributes to read. By default, all of them.
    """
    path, id_names = Path(path), roles.names_for("id", id_column)
    vector_names = roles.names_for("embedding", embedding_column) if embedding_column else []
    if embedding_column == "embedding":
        vector_names += _FACTOR_NAMES
    with ExitStack() as stack:
        matrix, numbered = None, False
        if path.suffix.lower() in (".npy", ".npz"):
            matrix, columns, numbered = read_matrix(path, id_column, vector_names)
            if ids is None and not columns:
                raise InvalidInput(f"{path}: a {path.suffix} matrix has no ids; name their file with --ids")
            if ids is not None:
                columns = {id_column: read_ids(ids)} if ids.suffix.lower() == ".npy" else {}
            bare = ids is not None and ids.suffix.lower() in ("", ".txt")
            table = stack.enter_context(
                open_table(ids or path, [id_names], spelling, bare=bare, arrays=columns)
            )
            own = _ItemColumns(table, id_names, [], keep)
        elif ids is None:
            table = stack.enter_context(open_table(path, [id_names, vector_names], spelling))
            own = _ItemColumns(table, id_names, vector_names, keep)
        else:
            raise InvalidInput(f"--ids: only for a .npy or .npz matrix; {path} holds its own")

        rows = batch_rows or batch_rows_for(own.dim if matrix is None else matrix.shape[1])
        items, offered = own.items(rows), list(own.names)
        if matrix is not None:
            items = _with_matrix(items, table.path, matrix, path)
        if attributes is not None:
            either_name = [*id_names, *roles.names_for("id", "id")] if len(id_names) == 1 else id_names
            second = stack.enter_context(open_table(attributes, [either_name], spelling))
            joined = _ItemColumns(second, either_name, [], keep)
            items, offered = (
                _with_attributes(items, own, joined, numbered and ids is None),
                offered + joined.names,
            )
        for name in keep or ():
            if name not in offered:
                raise InvalidInput(unknown("--attribute", name, offered))
        yield items if keep is None else replace(items, attributes=tuple(dict.fromkeys(keep)))


class _ItemColumns:
    """The columns of one table, by what they hold."""

    def __init__(
        self,
        table: TableReader,
        id_names: Sequence[str],
        vector_names: Sequence[str],
        keep: Sequence[str] | None,
    ) -> None:
        self.table = table
        self.warnings = list(table.left_out()) if keep is None else []
        self._ids = roles.find_column(table, "id", id_names) or table.require(
            id_names[0], "name the one with ids with --id-column"
        )
        self._vectors = self._find_vectors(vector_names) if vector_names else None
        self.dim = cells.dimensions(table, self._vectors) if self._vectors else 0
        others = [column for column in table.columns if column not in (self._ids, self._vectors)]
        # If the whole header is in another case (ID, EMBEDDING, GENRE), attributes get lower-case names.
        recased = _is_recased(self._ids, id_names) and (
            not self._vectors or self._vectors.name not in vector_names
        )
        self.names = [column.name.lower() if recased else column.name for column in others]
        """Every attribute that the table offers."""
        if len(set(self.names)) < len(self.names):
            raise table.error(f"has two columns called {max(self.names, key=self.names.count)!r}; rename one")
        self.kept = {
            name: f"attribute{at}" for at, name in enumerate(self.names) if keep is None or name in keep
        }
        """The field of a batch that holds each attribute that is read."""
        self._fields = {"id": cells.key(table, self._ids)}
        for name, column in zip(self.names, others, strict=True):
            if name in self.kept:
                self._fields[self.kept[name]] = cells.values(table, column)
                self.warnings += [*cells.unclear_commas(table, column), *cells.unsplit_lists(table, column)]
        if self._vectors:
            self._fields["embedding"] = cells.vector(table, self._vectors)

    def items(self, batch_rows: int) -> ItemTable:
        """The table's items."""

        def batches() -> Iterator[Items]:
            for batch in self._checked(self._fields, batch_rows):
                items = Items(ids=arrays.keys(batch["id"]))
                items.attributes = {name: arrays.labels(batch[field]) for name, field in self.kept.items()}
                if self._vectors and self.dim:
                    check = ColumnCheck(self.table, self._vectors, batch, "embedding")
                    check.vectors(self.dim, "the first vector has", blanks=True)
                    items.embeddings = Vectors.of(arrays.matrix(batch["embedding"], self.dim))
                yield items

        return ItemTable(self.table.count(), self.dim, tuple(self.kept), batches, tuple(self.warnings))

    def load(self, *fields: str) -> pa.Table:
        """The ids, as text, and some other fields of every row."""
        chosen = {"id": f"({self._fields['id']})::VARCHAR"} | {field: self._fields[field] for field in fields}
        return pa.Table.from_batches(self._checked(chosen, batch_rows_for(0)), self.table.schema(chosen))

    def _checked(self, fields: dict[str, str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self.table.scan(fields, batch_rows, self._vectors if "embedding" in fields else None):
            ColumnCheck(self.table, self._ids, batch, "id").keys()
            yield batch

    def _find_vectors(self, names: Sequence[str]) -> TableColumn:
        """The column of vectors. Unless the user named one, it may be the only run of numbered columns."""
        table, name = self.table, names[0]
        if not name.endswith("*") and (column := roles.find_column(table, "embedding", names)):
            return column
        runs = roles.numbered_columns(table)
        if len(names) > 1 and len(runs) == 1:
            ((name, parts),) = runs.items()
            self.warnings.append(
                f"the columns {quoted(parts[0].name)} to {quoted(parts[-1].name)} were read as vectors"
            )
        roles.join_components(table, name)
        choices = f" (such as {' or '.join(map(quoted, runs))})" if runs else ""
        return table.require(
            name, f'name the one with vectors with --embedding-column{choices}, or "" for none'
        )


def _is_recased(column: TableColumn, names: Sequence[str]) -> bool:
    return column.name not in names and (folded(column.name) == folded(names[0]) or column.name.isupper())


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


def _with_attributes(items: ItemTable, own: _ItemColumns, joined: _ItemColumns, numbered: bool) -> ItemTable:
    """Join a second table's attributes by id. It is held in memory, and must have one row for each item.

    If the items are `numbered` by row, a table with any other id is taken to use ids of another kind.
    """
    import pyarrow.compute as pc

    if shared := own.kept.keys() & joined.kept.keys():
        raise joined.table.error(f"the column {quoted(min(shared))} is also in {own.table.path}; rename one")
    ids, second = own.load()["id"], joined.load(*joined.kept.values()).combine_chunks()
    firsts = pc.index_in(second["id"], second["id"]).to_numpy()
    if len(repeats := np.flatnonzero(firsts != np.arange(len(second)))):
        item = quoted(second["id"][repeats[0]].as_py())
        raise joined.table.error(f"{joined.table.place(repeats[0] + 1)}: the id {item} is there twice")
    matches = pc.index_in(ids, second["id"])
    if numbered and (matches.null_count or len(second) != len(ids)):
        raise InvalidInput(
            f"{own.table.path}: holds no ids, so its items' ids are the row numbers 0 to {len(ids) - 1}, but "
            f"the ids in {joined.table.path} are not exactly those; pass --ids with a .txt, .npy or table "
            "that has each row's id, in the model's order"
        )
    if matches.null_count:  # such items would have no values, and so would pass every ban
        item = quoted(ids.filter(matches.is_null())[0].as_py())
        raise joined.table.error(
            f"has no row for {matches.null_count:,} of the items, such as {item}; "
            "add them, with empty cells if they have no values"
        )

    def batches() -> Iterator[Items]:
        start = 0
        for batch in items:
            assert batch.ids is not None
            rows = second.take(matches[start : start + len(batch.ids)])
            added = {name: arrays.labels(rows[field].combine_chunks()) for name, field in joined.kept.items()}
            batch.attributes = {**(batch.attributes or {}), **added}
            start += len(rows)
            yield batch

    warnings = (*items.warnings, *joined.warnings)
    return replace(items, attributes=(*items.attributes, *joined.kept), batches=batches, warnings=warnings)
