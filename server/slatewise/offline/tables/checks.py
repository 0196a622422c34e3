"""Refuses a batch's first unreadable cell, by column and row."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.offline.tables import arrays
from slatewise.offline.tables.cells import ROUNDED_ID
from slatewise.offline.tables.source import TableColumn
from slatewise.offline.tables.table import TableReader
from slatewise_client.model.errors import InvalidInput, quoted


class ColumnCheck:
    """The checks on one column, which a batch holds as `field`."""

    def __init__(self, table: TableReader, column: TableColumn, batch: pa.RecordBatch, field: str) -> None:
        self._table = table
        self._column = column
        self._batch = batch
        self._array = batch.column(field)

    def keys(self) -> None:
        """Every row has an id."""
        if not self._array.null_count:
            return
        index = int(arrays.present(self._array).argmin())
        if re.fullmatch(ROUNDED_ID, self._cell(index)):
            raise self._error(index, "is an id that a spreadsheet has rounded; export the column as text")
        raise self._error(index, "is not an exact id; save ids as text or integers")

    def numbers(
        self, low: float = -np.inf, high: float = np.inf, *, blank: float = np.nan, mask: float = np.nan
    ) -> None:
        """Every row has a finite number from `low` to `high`, or `mask`. An empty cell stands for `blank`."""
        numbers = arrays.numbers(self._array, blank)
        if (index := _first(~np.isfinite(numbers) & (numbers != mask))) is not None:
            if re.fullmatch(r"[-+\d., ]*\d[.,]\d[\d., ]*", self._cell(index)):
                advice = "if it is, name its decimal mark: --decimal . or --decimal ,"
                raise self._error(index, f"is not clearly a finite number; {advice}")
            raise self._error(index, "is not a finite number")
        if (index := _first((numbers < low) | (numbers > high))) is not None:
            upper = f", and at most {high:g}" if high < np.inf else ""
            raise self._error(index, f"must be {low:g} or more{upper}")

    def vectors(self, sizes: int | NDArray[np.int64], why: str, *, blanks: bool, bits: bool = False) -> None:
        """Every row has `sizes` finite numbers or, if `blanks` are allowed, none.

        `why` introduces the expected size in a message, as in "the first vector has".
        """
        offsets, flat = arrays.lists(self._array)
        components = arrays.numbers(flat, np.nan)
        if not np.isfinite(components).all():
            owner = _owner(offsets, ~np.isfinite(components))
            if "..." in self._cell(owner):
                raise self._error(owner, "was cut short when it was printed; save vectors with .tolist()")
            raise self._error(owner, "is not a list of finite 32-bit numbers, such as [0.1, 0.2]")
        lengths = np.diff(offsets)
        if (index := _first((lengths != sizes) & ((lengths > 0) | (not blanks)))) is not None:
            wanted = np.broadcast_to(sizes, lengths.shape)[index]
            raise self._error(index, f"has {lengths[index]} numbers, but {why} {wanted}")
        if bits and (wrong := (components != 0) & (components != 1)).any():
            raise self._error(_owner(offsets, wrong), "must hold only 0 and 1, for a similarity over bits")

    def _row(self, index: int) -> int:
        return int(arrays.numbers(self._batch.column("row"), 0)[index])

    def _cell(self, index: int) -> str:
        return self._table.cell(self._column, self._row(index))

    def _error(self, index: int, problem: str) -> InvalidInput:
        cell = self._cell(index)
        where = f"column {quoted(self._column.name)}, {self._table.place(self._row(index))}"
        item = self._batch["id"][index].as_py()
        whose = "" if item is None else f" (id {quoted(str(item))})"
        return self._table.error(f"{where}: {f'{quoted(cell)} {problem}' if cell else 'is empty'}{whose}")


def _first(wrong: NDArray[np.bool_]) -> int | None:
    return int(wrong.argmax()) if wrong.any() else None


def _owner(offsets: NDArray[np.int64], wrong: NDArray[np.bool_]) -> int:
    """The list that holds the first wrong component."""
    return int(np.searchsorted(offsets, wrong.argmax(), side="right")) - 1
