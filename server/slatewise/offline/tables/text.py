"""Opens text tables: CSV as people save it, JSON Lines, a JSON array of objects, TREC runs and word2vec.

The text is first copied as UTF-8 with one kind of line end. DuckDB requires that, and it lets a pipe
be read more than once. A row is on the same line of the copy as of the user's file.
"""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import duckdb

from slatewise.offline.tables.source import Scratch, TableSource, folded, literal
from slatewise_client.model.errors import InvalidInput, quoted

HEAD_LINES = 100
"""How far down a header may be."""
MAX_LINE_BYTES = 4 * 2**20

_DELIMITER = re.compile("[,;\t|]")
_RECORD = re.compile(r'(?:(?<![^,;\t|])"[^"]*"|.)*')
"""A line, and the lines below it that its quoted cells take in."""
_NUMBER = r"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?"
_TREC_LINE = re.compile(rf"\S+\s+[Qq]?0\s+\S+\s+[0-9]+\s+{_NUMBER}\s+\S+")
_TREC_NAMES = ["qid", "iteration", "doc_id", "rank", "score", "run"]
_WORD2VEC_COUNTS = re.compile(r"([0-9]+) [0-9]+")
_WORD_VECTOR = re.compile(rf"[^ ]+(?: {_NUMBER}){{2,}}")
_CSV_OPTIONS = "header=false, quote='\"', escape='\"', comment='', hive_partitioning=false"


def open_text(
    scratch: Scratch,
    path: Path,
    wanted: Sequence[Sequence[str]],
    encoding: str,
    *,
    compressed: bool,
    bare: bool,
) -> TableSource:
    """Open a table whose header has the `wanted` names. A `bare` file has one value per line instead."""
    rest = _lines(path, encoding, compressed)
    head = list(islice(rest, HEAD_LINES))
    if not (filled := [line.strip() for line in head if line.strip()]):
        raise InvalidInput("is empty")
    start, end = filled[0], filled[-1]
    if any("\0" in line for line in head):
        raise InvalidInput("holds NUL bytes, so it is not text; if it is UTF-16, pass --encoding utf-16")
    scratch.allow_lines_of(max(map(len, head)))
    if bare:
        if folded(head[0]) == folded(wanted[0][0]):
            head[0] = "\n"
        return _open_rows(scratch, ([line.strip()] for line in chain(head, rest)), wanted[0][:1])
    if _TREC_LINE.fullmatch(start):
        return _open_rows(scratch, map(str.split, chain(head, rest)), _TREC_NAMES)
    # A title such as "Export 2024 10" looks like a word's vector too, so the last line must also.
    if all(_WORD_VECTOR.fullmatch(line) or _WORD2VEC_COUNTS.fullmatch(line) for line in (start, end)):
        return _open_rows(scratch, _word_vectors(chain(head, rest)), ["id", "embedding"])
    is_json = start == "[" or start.replace(" ", "").startswith(("{", "[{"))
    if is_json or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _open_json(scratch, chain(head, rest), is_array=start[0] == "[")
    header, body_start = _find_header(head, wanted)
    lines = chain("\n" * body_start, head[body_start:], rest)
    return _open_delimited(scratch, lines, *_sniff_header(scratch, header))


def _lines(path: Path, encoding: str, compressed: bool) -> Iterator[str]:
    try:
        with (gzip.open if compressed else open)(path, "rt", encoding=encoding) as text:
            yield from text
    except UnicodeError as error:
        if ".bin" in path.suffixes:
            raise InvalidInput("is binary; save word2vec with save_word2vec_format(binary=False)") from None
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {quoted(error.object[max(error.start - 12, 0) : error.end + 12])}"
        raise InvalidInput(
            f"is not {encoding.removesuffix('-sig')} text{near}; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError:
        raise InvalidInput(f"--encoding: {quoted(encoding)} is not a known text encoding") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InvalidInput(f"is a damaged gzip file: {error}") from None


def _word_vectors(lines: Iterable[str]) -> Iterator[list[str]]:
    """The rows of word2vec's text format, whose first line counts them, or of GloVe's, which lacks it."""
    stated, found = None, 0
    for line in map(str.rstrip, lines):
        if not found and stated is None and (counts := _WORD2VEC_COUNTS.fullmatch(line)):
            stated, line = int(counts[1]), ""
        word, _, components = line.partition(" ")
        found += bool(line)
        yield [word, f"[{','.join(components.split())}]"] if components else [word]
    if stated not in (None, found):
        raise InvalidInput(f"has {found:,} vectors, but its first line says {stated:,}")


def _open_rows(scratch: Scratch, rows: Iterable[list[str]], names: Sequence[str]) -> TableSource:
    """Open a format without a header, given the cells of each line."""

    def as_csv(cells: list[str]) -> str:
        return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells if cell) + "\n"

    return _open_delimited(scratch, map(as_csv, rows), names, ",")


def _find_header(head: list[str], wanted: Sequence[Sequence[str]]) -> tuple[str, int]:
    """The first record with the most `wanted` columns, and the index of the line below it."""

    def likeness(record: str) -> tuple[int, bool]:
        cells = [folded(cell) for cell in _DELIMITER.split(record)]
        found = sum(any(folded(name) in cells for name in names) for names in wanted)
        return found, not found and len(cells) > 1

    records = {at: _RECORD.findall("".join(head[at:]))[0] for at, line in enumerate(head) if line.strip()}
    start = max(records, key=lambda at: likeness(records[at]))
    return records[start], start + records[start].count("\n") + 1


def _sniff_header(scratch: Scratch, header: str) -> tuple[list[str], str]:
    """The column names and the delimiter, as DuckDB finds them.

    It is shown only the header. Given a whole file with one overlong row, it would take that row for
    the start of the table, and silently skip all above it.
    """
    file = f"{literal(scratch.write('header', [header]))}, all_varchar=true, {_CSV_OPTIONS}"
    ((delimiter,),) = scratch.database.sql(f"SELECT Delimiter FROM sniff_csv({file})").fetchall()
    names = [name or "" for name in scratch.database.sql(f"FROM read_csv({file})").fetchall()[0]]
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    return names, delimiter


def _open_delimited(
    scratch: Scratch, lines: Iterable[str], names: Sequence[str], delimiter: str
) -> TableSource:
    """Open the rows below a header.

    DuckDB reads them strictly. With null_padding, ignore_errors or store_rejects, a quote that is never
    closed can swallow the rows below it without an error.
    """
    copy = scratch.write("table", _with_blank_rows_emptied(lines, delimiter))
    if delimiter in "\t|":
        _refuse_swallowed_rows(copy, names, delimiter)
    fields = [f"c{at}" for at in range(len(names))]
    types = ", ".join(f"{field}: 'VARCHAR'" for field in fields)
    scan = (
        f"read_csv({literal(copy)}, columns={{{types}}}, delim={literal(delimiter)}, {_CSV_OPTIONS}, "
        f"auto_detect=false, max_line_size={MAX_LINE_BYTES}, buffer_size={2 * MAX_LINE_BYTES})"
    )
    return TableSource.of(
        f"(FROM {scan} WHERE coalesce({', '.join(fields)}) IS NOT NULL)",
        names,
        ["VARCHAR"] * len(names),
        row_lines=lambda: (line for line, _ in _records(copy, delimiter)),
        find_fault=lambda: _first_bad_record(copy, names, delimiter),
    )


def _with_blank_rows_emptied(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Empty rows such as ",,", since DuckDB skips only empty lines. Inside quotes they are text, and stay."""
    escaped, blank, in_quotes = re.escape(delimiter), f" \t\n\xa0{delimiter}", False
    cell = rf' ?+(?:"[^"]*+")*+(?!")[^{escaped}]*+'  # a quote opens a cell after one space at most
    is_whole_row = re.compile(f"{cell}(?:{escaped}{cell})*+").fullmatch
    for line in lines:
        if '"' in line:
            in_quotes = not is_whole_row(f'"{line}' if in_quotes else line)
        yield line if in_quotes or line.lstrip(blank) else "\n"


def _refuse_swallowed_rows(copy: Path, names: Sequence[str], delimiter: str) -> None:
    """Refuse a quoted cell that seems to hold whole rows.

    Programs often write tabs and pipes without quoting. A title that starts with a quote then takes in
    every row up to the next stray quote.
    """
    with copy.open("rb") as file:
        if not any(line.count(b'"') % 2 for line in file):
            return
    blank_line = re.compile(rf"\n[\s{re.escape(delimiter)}]*(?=\n)")
    for line, cells in _records(copy, delimiter):
        for name, cell in zip(names, cells or (), strict=False):
            if "\n" in cell and blank_line.sub("", cell).count(delimiter) >= max(len(names) - 1, 1):
                raise InvalidInput(
                    f"column {quoted(name)}, line {line}: a quote takes the rows below into this cell; "
                    "put the cell in double quotes and double its own, or save the table as CSV"
                )


def _first_bad_record(copy: Path, names: Sequence[str], delimiter: str) -> str | None:
    for line, cells in _records(copy, delimiter):
        if cells is None:
            return f"line {line}: a quote is never closed, or a quote inside quotes is not doubled"
        if len(cells) < len(names):
            return (
                f"line {line}: the row ends before column {names[len(cells)]!r}, "
                f"with {len(cells)} of the header's {len(names)} cells"
            )
        if any(cells[len(names) :]):
            return (
                f"line {line}: the row goes on past the last column, {names[-1]!r}; "
                f"a cell that holds {delimiter!r} must be in double quotes, and a column needs a name"
            )
    return None


def _records(copy: Path, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each row's first line and its cells, which are None if it cannot be split. DuckDB tells no lines."""
    csv.field_size_limit(MAX_LINE_BYTES)
    with copy.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if any(cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            yield line, None


def _open_json(scratch: Scratch, lines: Iterable[str], is_array: bool) -> TableSource:
    """Open objects as rows. Keys and types come from every row, never from a sample."""
    copy = scratch.write("table", lines)
    file = (
        f"{literal(copy)}, format='{'array' if is_array else 'newline_delimited'}', hive_partitioning=false"
    )
    try:
        types = _json_types(scratch.database, file)
    except (duckdb.Error, InvalidInput):
        if not is_array and (fault := _first_bad_json_line(copy)):
            raise InvalidInput(fault) from None
        raise
    columns = ", ".join(f"{literal(name)}: '{kind}'" for name, kind in types.items())
    return TableSource.of(
        f"read_json({file}, records=true, columns={{{columns}}})",
        list(types),
        list(types.values()),
        row_lines=lambda: () if is_array else (line for line, _ in _filled_lines(copy)),
    )


def _json_types(database: duckdb.DuckDBPyConnection, file: str) -> dict[str, str]:
    found = database.sql(f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({file})")
    keys: dict[str, str] = {}
    for (key,) in sorted(found.fetchall()):
        if keys.setdefault(key.lower(), key) != key:
            raise InvalidInput(f"has both the keys {quoted(keys[key.lower()])} and {quoted(key)}; keep one")
    if "" in keys:
        raise InvalidInput('has a key without a name, ""; name it or remove it')
    if not keys:
        raise InvalidInput("holds no JSON object with a key; a row is one object, with a key per column")
    rows = database.sql(
        f"FROM read_json({file}, records=true, sample_size=-1, maximum_depth=3, "
        "field_appearance_threshold=0, map_inference_threshold=-1)"
    )
    types = {name: _json_type(str(kind)) for name, kind in zip(rows.columns, rows.types, strict=True)}
    return {name: kind for name, kind in types.items() if name in keys.values()}


def _json_type(detected: str) -> str:
    """Numbers, booleans and lists keep their type. All else is text, even if it looks like a date."""
    if re.fullmatch(r"(BIGINT|DOUBLE|BOOLEAN)(\[\])?", detected):
        return detected
    return "VARCHAR[]" if re.fullmatch(r"(VARCHAR|DATE|TIME|TIMESTAMP|UUID)\[\]", detected) else "VARCHAR"


def _first_bad_json_line(copy: Path) -> str | None:
    for line, text in _filled_lines(copy):
        try:
            pairs = json.loads(text, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            pairs = None
        if not isinstance(pairs, tuple):
            return f"line {line}: {quoted(text.strip())} is not one whole JSON object"
        if len(dict(pairs)) < len(pairs):
            return f"line {line}: the object has a key twice"
    return None


def _filled_lines(copy: Path) -> Iterator[tuple[int, str]]:
    with copy.open(encoding="utf-8") as file:
        yield from ((line, text) for line, text in enumerate(file, 1) if text.strip())
