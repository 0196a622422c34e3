"""CSV as people save it: any common delimiter, a title above the header, blank rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.offline.tables.database import literal
from slatewise.offline.tables.source import Source, by_position, folded

DELIMITERS = ",;\t|"
MAX_LINE_BYTES = 4 * 2**20
_SELDOM_QUOTED = "\t|"
"""Programs often write these without quoting, so a title may start with a quote that means nothing."""


@dataclass(frozen=True)
class _Body:
    """A copy of the lines below the header."""

    path: Path
    lines_above: int
    names: Sequence[str]
    delimiter: str

    def source(self, lines: Iterable[str]) -> Source:
        with self.path.open("w", encoding="utf-8", newline="") as copy:
            copy.writelines(self._with_blank_rows_emptied(lines))
        if self.delimiter in _SELDOM_QUOTED:
            self._refuse_swallowed_rows()
        # Nothing is left to DuckDB's sniffer, and short rows are not padded: with padding, a quote
        # that is never closed swallows the rest of the file without an error.
        types = ", ".join(f"c{at}: 'VARCHAR'" for at in range(len(self.names)))
        scan = (
            f"read_csv({literal(self.path)}, columns={{{types}}}, delim={literal(self.delimiter)}, "
            "quote='\"', escape='\"', header=false, auto_detect=false, hive_partitioning=false, "
            f"max_line_size={MAX_LINE_BYTES}, buffer_size={2 * MAX_LINE_BYTES})"
        )
        relation, columns = by_position(scan, self.names, ["VARCHAR"] * len(self.names))
        filled = f"coalesce({', '.join(column.sql for column in columns)}) IS NOT NULL"
        return Source(f"(FROM {relation} WHERE {filled})", columns, self.line_of, self.fault)

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self._records(), row - 1, None)), None)

    def fault(self) -> str | None:
        width = len(self.names)
        for line, cells in self._records():
            if cells is None:
                return f"line {line}: a quote is never closed, or a quote inside quotes is not doubled"
            if len(cells) < width:
                return (
                    f"line {line}: the row ends before column {self.names[len(cells)]!r}, "
                    f"with {len(cells)} of the header's {width} cells"
                )
            if any(cells[width:]):
                return (
                    f"line {line}: the row goes on past the last column, {self.names[-1]!r}; "
                    f"a cell that holds {self.delimiter!r} must be in double quotes, "
                    "and a column needs a name"
                )
        return None

    @cached_property
    def _blank(self) -> str:
        """What a blank row may hold."""
        return f" \t\n\xa0{self.delimiter}"

    def _with_blank_rows_emptied(self, lines: Iterable[str]) -> Iterator[str]:
        """DuckDB skips only empty lines. Inside quotes, a line that looks blank is part of a cell."""
        delimiter, blank, in_quotes = re.escape(self.delimiter), self._blank, False
        cell = rf' ?+(?:"[^"]*+")*+(?!")[^{delimiter}]*+'  # a quote opens after one space at most
        is_whole_row = re.compile(f"{cell}(?:{delimiter}{cell})*+").fullmatch
        for line in lines:
            if '"' in line:
                in_quotes = not is_whole_row(f'"{line}' if in_quotes else line)
            yield line if in_quotes or line.lstrip(blank) else "\n"

    def _refuse_swallowed_rows(self) -> None:
        """Two stray quotes in one column would join every row between them into one cell."""
        with self.path.open("rb") as copy:
            if not any(line.count(b'"') % 2 for line in copy):
                return
        for line, cells in self._records():
            for name, cell in zip(self.names, cells or (), strict=False):
                if "\n" in cell and self._could_be_rows(cell):
                    raise InvalidInput(
                        f"column {quoted(name)}, line {line}: a quote takes the rows below into this cell; "
                        "put the cell in double quotes and double its own, or save the table as CSV"
                    )

    def _could_be_rows(self, cell: str) -> bool:
        first, *between, last = cell.split("\n")  # the first and the last would be parts of rows
        filled = [first, last, *(line for line in between if line.lstrip(self._blank))]
        return sum(line.count(self.delimiter) for line in filled) >= max(len(self.names) - 1, 1)

    def _records(self) -> Iterator[tuple[int, list[str] | None]]:
        """Each row's line and cells, ending with None at one that cannot be split. It is slow."""
        with self.path.open(encoding="utf-8", newline="") as copy:
            reader = csv.reader(copy, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            line = self.lines_above + 1
            try:
                for cells in reader:
                    if any(cells):
                        yield line, cells
                    line = self.lines_above + reader.line_num + 1
            except csv.Error:
                yield line, None


def open_delimited(head: list[str], rest: Iterator[str], copy: Path, wanted: Sequence[str]) -> Source:
    """Open the table whose header is the line in `head` that has most of the `wanted` names."""
    csv.field_size_limit(MAX_LINE_BYTES)
    names = set(map(folded, wanted))

    def likeness(body: _Body) -> tuple[int, bool, int, int]:
        return (
            len(names & set(map(folded, body.names))),
            len(body.names) > 1,
            -body.lines_above,
            len(body.names),
        )

    readings = [_header(head, start, each, copy) for start in range(len(head)) for each in DELIMITERS]
    bodies = [body for body in readings if body.names]
    if len(names) == 1:  # one column is a whole table then, and a delimiter below it is no header
        bodies = [body for body in bodies if likeness(body)[0]] or bodies
    body = max(bodies, key=likeness, default=_Body(copy, 1, [""], ","))
    return body.source(chain(head[body.lines_above :], rest))


def open_lines(head: list[str], rest: Iterator[str], copy: Path, name: str) -> Source:
    """Open a list with one value a line, as a column of that `name`, which may also be its first line."""
    above = int(folded(head[0]) == folded(name))
    cells = (line.strip().replace('"', '""') for line in chain(head[above:], rest))
    return _Body(copy, above, [name], ",").source(f'"{cell}"\n' if cell else "\n" for cell in cells)


def _header(head: list[str], start: int, delimiter: str, copy: Path) -> _Body:
    """The reading in which the header starts at `head[start]`."""
    reader = csv.reader(head[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        names = [name.strip() for name in next(reader)]
    except csv.Error:
        names = []
    while names and not names[-1]:
        names.pop()
    return _Body(copy, start + reader.line_num, names, delimiter)
