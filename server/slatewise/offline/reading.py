"""What a user may have to say about a table. Importing this loads no table library."""

from dataclasses import dataclass
from typing import Any

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.fields import Settings, setting, text


def _decimal_mark(name: str, value: Any) -> str:
    if value not in (".", ","):
        raise InvalidInput(f"{name}: must be '.' or ',', not {quoted(value)}")
    return str(value)


def _column(name: str, value: Any) -> str:
    return "" if value == "" and name not in ("id_column", "score_column") else text(name, value)


@dataclass(frozen=True)
class Spelling(Settings):
    """What a text file cannot say about itself."""

    encoding: str | None = setting(text, None, doc="The file's encoding, if it is not UTF-8.")
    decimal: str | None = setting(_decimal_mark, None, doc="'.' or ',', where 1,234 could be read both ways.")
    list_separator: str | None = setting(
        text, None, doc="What stands between an attribute's values: '|' in Action|Comedy."
    )


@dataclass(frozen=True)
class Names(Settings):
    """A log's columns, by role. A name other than the default must exist, and "" means that there is none."""

    id_column: str = setting(_column, "id", doc="The candidate's id.")
    score_column: str = setting(_column, "score", doc="Its score.")
    embedding_column: str = setting(_column, "embedding", doc="Its vector.")
    request_column: str = setting(_column, "request_id", doc="The request that it belongs to.")
    label_column: str = setting(_column, "label", doc="What the user made of it: 0, 1 or a grade.")
    title_column: str = setting(_column, "title", doc="What to call it in the report.")
    probability_column: str = setting(_column, "success_probability", doc="Its chance of pleasing the user.")
    matrix_column: str = setting(_column, "similarity_matrix", doc="Its row of precomputed similarities.")


DEFAULT_SPELLING = Spelling()
DEFAULT_NAMES = Names()
