"""What a user may have to say about a table. Importing this loads no table library."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from slatewise.engine.settings import Settings, Text, as_text, setting
from slatewise_client.model.errors import quoted


def _decimal_mark(value: Any) -> str:
    if value not in (".", ","):
        raise ValueError(f"must be '.' or ',', not {quoted(value)}")
    return str(value)


_OptionalColumn = Annotated[str, BeforeValidator(lambda name: name if name == "" else as_text(name))]


class Spelling(Settings):
    """What a text file cannot say about itself."""

    encoding: Text | None = setting(None, "The file's encoding, if it is not UTF-8.")
    decimal: Annotated[str, BeforeValidator(_decimal_mark)] | None = setting(
        None, "'.' or ',', where 1,234 could be read both ways."
    )
    list_separator: Text | None = setting(None, "What separates an attribute's values: '|' in Action|Comedy.")


class Names(Settings):
    """A log's columns, by role. A name other than the default must exist, and "" means that there is none."""

    id_column: Text = setting("id", "The candidate's id.")
    score_column: Text = setting("score", "Its score.")
    embedding_column: _OptionalColumn = setting("embedding", "Its vector.")
    request_column: _OptionalColumn = setting("request_id", "The request that it belongs to.")
    label_column: _OptionalColumn = setting("label", "The user's feedback: 0, 1 or a grade.")
    title_column: _OptionalColumn = setting("title", "What to call it in the report.")
    probability_column: _OptionalColumn = setting("success_probability", "Its probability of success.")
    matrix_column: _OptionalColumn = setting("similarity_matrix", "Its row of precomputed similarities.")


DEFAULT_SPELLING = Spelling()
DEFAULT_NAMES = Names()
