"""A team's table of outcomes: clicks, revenue or any other numbers, by user or by request."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from slatewise.decisions.compare.ids import hashed
from slatewise.decisions.compare.workbench import Workbench
from slatewise.offline.reading import DEFAULT_NAMES, Spelling
from slatewise.offline.shown import GENERATED_COLUMN
from slatewise.offline.tables import arrays, cells, roles
from slatewise.offline.tables.checks import ColumnCheck
from slatewise.offline.tables.source import TableColumn
from slatewise.offline.tables.table import TableReader, open_table
from slatewise.offline.writers import ROW_GROUP_ROWS
from slatewise_client.model.errors import InvalidInput, quoted

_LARGEST_LABEL = 1e100
"""Squares of larger numbers could overflow."""
_IDS = {"request": pa.int64(), "item": pa.int32(), "user": pa.int64(), "key": pa.string()}


class OutcomeNames(NamedTuple):
    """The columns, as the flags name them. A name other than the default must exist, and "" means none."""

    labels: Sequence[str] = (DEFAULT_NAMES.label_column,)
    request: str = DEFAULT_NAMES.request_column
    id: str = DEFAULT_NAMES.id_column
    key: str = "experiment_key"


class Label(NamedTuple):
    """One column of numbers."""

    name: str
    is_yes_or_no: bool
    """It holds only 0 and 1. It then says whether an item was used, so a second click adds nothing."""


class Outcomes(NamedTuple):
    """What a table of outcomes has. The first of the `labels` decides."""

    labels: list[Label]
    has_items: bool
    blanks: int
    """Rows in which the deciding label is missing."""
    generated_by: str | None


def read_outcomes(bench: Workbench, path: Path, names: OutcomeNames, spelling: Spelling) -> Outcomes:
    """Check a table, and save it as `given`, with the columns of `_IDS` and `label0`, `label1` and so on."""
    header = [[names.request, names.key], *([name] for name in names.labels if name)]
    with open_table(path, [*header, roles.names_for("id", names.id)], spelling) as table:
        ids, labels = _find_columns(table, names)
        fields = dict.fromkeys(("request", "id", "key"), "NULL::VARCHAR")
        fields |= {role: f"({cells.key(table, column)})::VARCHAR" for role, column in ids.items()}
        numbers = {
            f"label{at}": cells.number(table, each) if each else "1::DOUBLE" for at, each in enumerate(labels)
        }
        has_amounts = np.zeros(len(labels), np.bool_)
        seen = Counter[str]()

        def checked() -> Iterator[pa.RecordBatch]:
            for batch in table.scan(fields | numbers, ROW_GROUP_ROWS, None):
                seen.update(rows=len(batch), blanks=batch["label0"].null_count)
                for field, column in zip(numbers, labels, strict=True):
                    if column:
                        ColumnCheck(table, column, batch, field).numbers(
                            -_LARGEST_LABEL, _LARGEST_LABEL, blank=0
                        )
                values = np.array([arrays.numbers(batch[field], 0) for field in numbers])
                np.logical_or(has_amounts, ((values != 0) & (values != 1)).any(axis=1), out=has_amounts)
                has_value, has_key = values.any(axis=0), arrays.present(batch["key"])
                # Slates joined to their clicks have rows with no value and no item, and those need none.
                _require_ids(table, ids, batch.filter(arrays.of_flags(has_value & ~has_key)))
                columns = [
                    hashed(batch["request"]).column(),
                    hashed(batch["id"]).short_column(),
                    hashed(batch["key"]).column(),
                    batch["key"],
                    *map(arrays.of_numbers, values),
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=schema).filter(
                    arrays.of_flags(has_value | has_key)
                )

        schema = pa.schema(_IDS | dict.fromkeys(numbers, pa.float64()))
        bench.save("given", schema, checked())
        if not seen["rows"]:
            raise table.error("has no rows")
        marked = table.find(GENERATED_COLUMN)
        return Outcomes(
            [_label(column, bool(amounts)) for column, amounts in zip(labels, has_amounts, strict=True)],
            "request" in ids and "id" in ids,
            seen["blanks"],
            next(iter(table.head(marked)), None) if marked else None,
        )


def _label(column: TableColumn | None, has_amounts: bool) -> Label:
    is_plain = column is None or (column.name.lower() == DEFAULT_NAMES.label_column and not has_amounts)
    return Label(column.name if column and not is_plain else "clicks", not has_amounts)


def _require_ids(table: TableReader, ids: dict[str, TableColumn], unkeyed: pa.RecordBatch) -> None:
    """An outcome without a user's key needs its request, and its item if the table has items."""
    if "key" in ids:
        without_request = unkeyed.filter(unkeyed["request"].is_null())
        ColumnCheck(table, ids["key"], without_request, "key").keys()
    for role in ("request", "id"):
        if role in ids:
            ColumnCheck(table, ids[role], unkeyed, role).keys()


def _find_columns(
    table: TableReader, names: OutcomeNames
) -> tuple[dict[str, TableColumn], list[TableColumn | None]]:
    """The columns of ids by role, and the labels. A label is None if every row is a click."""
    ids = {}
    for role in ("request", "id", "key"):
        name = getattr(names, role)
        # A table may well have a user_id. It is not guessed to be a request, and it may not be the key.
        choices = roles.names_for(role, name) if role == "id" else [name]
        if name and (column := roles.find_column(table, role, choices)):
            ids[role] = column
        elif name not in ("", OutcomeNames._field_defaults[role]):
            table.require(name, f"name the right one with --{role}-column")
    if not ids.keys() & {"request", "key"}:
        advice = "name the slate's request id with --request-column, or the user's key with --key-column"
        table.require(names.request or DEFAULT_NAMES.request_column, advice)
        raise InvalidInput(f"--request-column: {advice}")
    labels = _find_labels(table, names.labels, list(ids.values()))
    if names.id and not ids.keys() & {"id", "key"} and _has_others(table, [*ids.values(), *labels]):
        table.require(
            names.id, 'name the right one with --id-column, or pass --id-column "" if there is none'
        )
    return ids, labels


def _find_labels(
    table: TableReader, names: Sequence[str], ids: list[TableColumn]
) -> list[TableColumn | None]:
    """Every row is a click if the user says so, or the table has no column that could say otherwise."""
    if list(names) == [DEFAULT_NAMES.label_column] and not _has_others(table, ids):
        return [None]
    advice = 'name the right one with --label-column, or pass --label-column "" if every row is a click'
    labels = [table.require(name, advice) if name else None for name in names]
    for at, label in enumerate(labels):
        if label in labels[:at]:
            raise InvalidInput(f"--label-column: {quoted(names[at])} is named twice")
    return labels


def _has_others(table: TableReader, known: Sequence[TableColumn | None]) -> bool:
    return any(column not in known for column in table.columns) or any(table.left_out())
