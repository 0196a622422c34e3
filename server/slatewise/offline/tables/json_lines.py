"""JSON Lines, and a JSON array of the same objects."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.offline.tables.database import literal
from slatewise.offline.tables.source import Source, by_position

_PLAIN_TYPE = re.compile(r"(BIGINT|DOUBLE|BOOLEAN)(\[\])?")
_TEXT_LIST_TYPE = re.compile(r"(VARCHAR|DATE|TIME|TIMESTAMP|UUID)\[\]")


@dataclass(frozen=True)
class _Lines:
    """Finds rows again, for messages."""

    path: Path

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self._filled(), row - 1, None)), None)

    def fault(self) -> str | None:
        for line, text in self._filled():
            try:
                pairs = json.loads(text, object_pairs_hook=tuple)
            except (ValueError, RecursionError):
                pairs = None
            if not isinstance(pairs, tuple):
                return f"line {line}: {quoted(text.strip())} is not one whole JSON object"
            if len(dict(pairs)) < len(pairs):
                return f"line {line}: the object has a key twice"
        return None

    def _filled(self) -> Iterator[tuple[int, str]]:
        with self.path.open(encoding="utf-8") as copy:
            yield from ((line, text) for line, text in enumerate(copy, 1) if text.strip())


def open_json(database: duckdb.DuckDBPyConnection, text: Iterable[str], copy: Path, array: bool) -> Source:
    """Open objects as rows. Keys and types come from every row, never from a sample."""
    with copy.open("w", encoding="utf-8", newline="") as file:
        file.writelines(text)
    lines = _Lines(copy)
    file_sql = (
        f"{literal(copy)}, format='{'array' if array else 'newline_delimited'}', hive_partitioning=false"
    )
    try:
        types = _types(database, file_sql)
    except (duckdb.Error, InvalidInput):
        if not array and (fault := lines.fault()):
            raise InvalidInput(fault) from None
        raise
    columns = ", ".join(f"{literal(name)}: '{kind}'" for name, kind in types.items())
    scan = f"read_json({file_sql}, records=true, columns={{{columns}}})"
    parts = by_position(scan, list(types), list(types.values()))
    return Source(*parts) if array else Source(*parts, lines.line_of, lines.fault)


def _types(database: duckdb.DuckDBPyConnection, file_sql: str) -> dict[str, str]:
    found = database.sql(f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({file_sql})")
    keys: dict[str, str] = {}
    for (key,) in sorted(found.fetchall()):
        if keys.setdefault(key.lower(), key) != key:
            raise InvalidInput(f"has both the keys {quoted(keys[key.lower()])} and {quoted(key)}; keep one")
    if "" in keys:
        raise InvalidInput('has a key without a name, ""; name it or remove it')
    if not keys:
        raise InvalidInput("holds no JSON object with a key; a row is one object, with a key a column")
    rows = database.sql(
        f"FROM read_json({file_sql}, records=true, sample_size=-1, maximum_depth=3, "
        "field_appearance_threshold=0, map_inference_threshold=-1)"
    )
    types = {name: _kept(str(kind)) for name, kind in zip(rows.columns, rows.types, strict=True)}
    return {name: kind for name, kind in types.items() if name in keys.values()}


def _kept(detected: str) -> str:
    """Numbers and lists keep their type. All else is text, even if it looks like a date."""
    if _PLAIN_TYPE.fullmatch(detected):
        return detected
    return "VARCHAR[]" if _TEXT_LIST_TYPE.fullmatch(detected) else "VARCHAR"
