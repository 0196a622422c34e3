"""SQL that turns a column, as it was saved, into ids, numbers, vectors or attribute values.

No expression fails. A blank cell becomes NULL, and an unreadable one becomes a value that
`checks` refuses, so that the message can name its row.
"""

import re
from collections.abc import Sequence

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.offline.tables.database import literal
from slatewise.offline.tables.source import Column

_INTEGER = re.compile(r"TINYINT|SMALLINT|INTEGER|BIGINT|UTINYINT|USMALLINT|UINTEGER")
_REAL = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+,[1-9]\d*\)")
_NUMERIC = re.compile(rf"{_INTEGER.pattern}|{_REAL.pattern}|UBIGINT|U?HUGEINT|DECIMAL\(\d+,0\)|BOOLEAN")
_NESTED = ("STRUCT", "MAP", "UNION", "VARIANT")

_BLANKS = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '<na>', '\\n')"
ROUNDED_ID = r"\d\.\d+E\+\d\d"
"""What a spreadsheet leaves of a long number."""
_SURELY_DECIMAL_COMMA = re.compile(
    r"[-+−]?(0?,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+"
    r"|\d{1,3}([. \xa0\u202f]\d{3})+,\d+|\d,\d+(?=[eE]))([eE][-+]?\d+)?"
)
_WHOLE_WITH_POINT = r"(-?[1-9]\d*|0)\.0"
_QUOTED_LIST = r"""\[\s*(['"].*['"])?\s*\]"""


def trimmed(sql: str) -> str:
    """Text without the white space around it."""
    return f"trim({sql}, ' \t\r\n\xa0')"


def key(column: Column, head: Sequence[str]) -> str:
    """An id: BIGINT where the file has integers, else text. 7.0 is 7, as data frames write it."""
    _require(column, not column.is_list and not column.type.startswith(_NESTED), "one id a row")
    if _INTEGER.fullmatch(column.type):
        return f"{column.sql}::BIGINT"
    if _REAL.fullmatch(column.type):
        exact = 2**24 if column.type == "FLOAT" else 2**53
        return f"CASE WHEN {_is_whole(column.sql, exact)} THEN {column.sql}::BIGINT END"
    text = _text(column, head)
    return f"CASE WHEN NOT regexp_full_match({text}, '{ROUNDED_ID}') THEN nullif({text}, '') END"


def number(column: Column, head: Sequence[str], decimal: str | None) -> str:
    """A DOUBLE; infinite if unreadable. The column's first cells, `head`, may settle the decimal mark."""
    if not column.is_text:
        _require(column, bool(_NUMERIC.fullmatch(column.type)) or column.type == '"NULL"', "numbers")
        return f"nullif({column.sql}::DOUBLE, 'nan'::DOUBLE)"
    comma = decimal == "," if decimal else any(_SURELY_DECIMAL_COMMA.fullmatch(cell) for cell in head)
    mark, group = (",", ".") if comma else (".", ",")
    text = f"replace(lower({trimmed(column.sql)}), '−', '-')"
    # Unless the user names the mark, 1,234 is read as thousands only when a fraction follows it.
    fraction = rf"([{mark}]\d*){'?' if decimal else ''}"
    grouped = rf"[-+]?[1-9]\d{{0,2}}([{group} '\x{{a0}}\x{{202f}}]\d{{3}})+{fraction}"
    digits = rf"regexp_replace({text}, '[^-+\d{mark}]', '', 'g')"
    spelled = (
        f"CASE WHEN {text} IN ('true', 'yes') THEN '1' WHEN {text} IN ('false', 'no') THEN '0' "
        f"WHEN regexp_full_match({text}, {literal(grouped)}) THEN {digits} "
        f"WHEN NOT contains({text}, '{group}') THEN {text} END"
    )
    slow = (
        f"CASE WHEN {text} NOT IN {_BLANKS} "
        f"THEN coalesce(TRY_CAST(replace({spelled}, ',', '.') AS DOUBLE), 'inf'::DOUBLE) END"
    )
    return slow if comma else f"coalesce(nullif(TRY_CAST({column.sql} AS DOUBLE), 'nan'::DOUBLE), {slow})"


def vector(column: Column) -> str:
    """A FLOAT[]; unreadable components are NULL."""
    if not column.is_text:
        element = column.type.rpartition("[")[0]
        readable = _NUMERIC.fullmatch(element) or element == "VARCHAR" or "NULL" in column.type
        _require(column, bool(readable), "lists of numbers")
        return f"TRY_CAST({column.sql} AS FLOAT[])"
    cell = column.sql
    # Python's and JSON's own form is cast as it is. A point after every comma rules out decimal commas.
    usual = f"starts_with({cell}, '[') AND contains({cell}, '.') AND contains({cell}, ',')"
    usual += f" AND NOT contains({cell}, '(') AND NOT ends_with({cell}, ',]')"
    return f"coalesce(CASE WHEN {usual} THEN TRY_CAST({cell} AS FLOAT[]) END, {_written_vector(cell)})"


def _written_vector(cell: str) -> str:
    """Reads `[0.1 0.2]`, `array([0.1, 0.2], dtype=float32)`, `{0.1,0.2}`, `0,1;0,2` and their like."""
    wrappers = r"(?:np\.)?(?:array|tensor|float\d+)\(|,\s*(?:dtype|shape|device)=.*|[][(){}]"
    bare = trimmed(f"regexp_replace(replace({cell}, '−', '-'), '{wrappers}', '', 'g')")
    comma_is_decimal = r"contains(text, ';') OR regexp_full_match(text, '(-?\d+,\d+\s+)+-?\d+,\d+')"
    parts = (
        rf"CASE WHEN {comma_is_decimal} THEN regexp_split_to_array(replace(text, ',', '.'), '\s*;\s*|\s+') "
        r"WHEN regexp_full_match(text, '(-?\d+,\d+,\s+)+-?\d+,\d+') "
        r"THEN regexp_split_to_array(regexp_replace(text, '(\d),(\d)', '\1.\2', 'g'), ',') "
        r"WHEN contains(text, ',') THEN string_split(rtrim(text, ','), ',') "
        r"ELSE regexp_split_to_array(text, '[\s|]+') END"
    )
    read = f"CASE WHEN lower(text) NOT IN {_BLANKS} THEN TRY_CAST({parts} AS FLOAT[]) END"
    read = f"list_transform([{bare}], lambda text: {read})[1]"  # the lambda names `bare`, to compute it once
    # Without their brackets, a matrix and Spark's sparse (3,[0,2],[0.5,0.1]) would pass for one vector.
    broken = rf"contains({cell}, '[') <> contains({cell}, ']') OR regexp_matches({cell}, '(?s)\].*\[')"
    return f"CASE WHEN {broken} THEN [NULL::FLOAT] ELSE {read} END"


def values(column: Column, head: Sequence[str], separator: str | None) -> str:
    """An attribute: VARCHAR, or VARCHAR[] where an item may have several values."""
    if column.is_list:
        element = Column(column.name, "value", column.type.rpartition("[")[0])
        return f"list_transform({column.sql}, lambda value: {_value(element)})"
    if not column.is_text:
        return _value(column)
    text = f"nfc_normalize({_text(column, head)})"
    # In a column of titles, "[REC]" is a title. In a column of nothing but brackets, it is a list.
    all_lists = bool(head) and all(cell.startswith("[") and cell.endswith("]") for cell in head)
    is_list = literal("(?s)" + (r"\[.*\]" if all_lists else _QUOTED_LIST))
    with_commas = rf"""regexp_replace({text}, '([''"])\s+([''"])', '\1, \2', 'g')"""  # NumPy prints none
    listed = (
        f"CASE WHEN json_valid({text}) THEN from_json({text}, '[\"VARCHAR\"]') "
        f"ELSE TRY_CAST({with_commas} AS VARCHAR[]) END"
    )
    plain = f"string_split({text}, {literal(separator)})" if separator else f"[{text}]"
    found = f"coalesce(CASE WHEN regexp_full_match({text}, {is_list}) THEN {listed} END, {plain})"
    return f"list_transform({found}, lambda value: {trimmed('value')})"


def unchanged(column: Column) -> str:
    """A column that is only passed on. Types that Arrow would round, or cannot write, become text."""
    kept = _NUMERIC.fullmatch(column.type.removesuffix("[]")) and "HUGEINT" not in column.type
    kept = kept or column.type in ("VARCHAR[]", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
    if column.type.startswith(_NESTED) or (column.is_list and not kept):
        return f"to_json({column.sql})::VARCHAR"
    return column.sql if kept else f"{column.sql}::VARCHAR"


def _value(column: Column) -> str:
    cell = column.sql
    if not _REAL.fullmatch(column.type):
        return f"nfc_normalize({_text(column, ())})"
    whole = _is_whole(cell, 2**53)
    return f"CASE WHEN {whole} THEN {cell}::BIGINT::VARCHAR WHEN NOT isnan({cell}) THEN {cell}::VARCHAR END"


def _text(column: Column, head: Sequence[str]) -> str:
    """A cell as text. A column of nothing but 7.0 and its like is a data frame's integers."""
    text = trimmed(f"{column.sql}::VARCHAR")
    if head and all(re.fullmatch(_WHOLE_WITH_POINT, cell) for cell in head):
        return f"regexp_replace({text}, '^{_WHOLE_WITH_POINT}$', '\\1')"
    return text


def _is_whole(cell: str, below: int) -> str:
    return f"abs({cell}) < {below} AND {cell} = trunc({cell})"


def _require(column: Column, holds: bool, wanted: str) -> None:
    if not holds:
        raise InvalidInput(f"column {quoted(column.name)} must hold {wanted}, not {column.type}")
