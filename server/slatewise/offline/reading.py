"""What a user may have to say about a table. Importing this loads no table library."""

from dataclasses import dataclass

from slatewise.engine.errors import InvalidInput, quoted


@dataclass(frozen=True)
class Spelling:
    """What a text file cannot say about itself."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    """"." or ",". Unset, a number that could be read both ways is refused."""
    list_separator: str | None = None
    """What stands between an attribute's values, as "|" does in "Action|Comedy"."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InvalidInput(f"--decimal: must be '.' or ',', not {quoted(self.decimal)}")
        if self.list_separator == "":
            raise InvalidInput("--list-separator: must not be empty")


DEFAULT_SPELLING = Spelling()


@dataclass(frozen=True)
class Names:
    """A log's columns, by role. Only id and score must be there, and any that differs from its default."""

    id: str = "id"
    score: str = "score"
    embedding: str = "embedding"
    request: str = "request_id"
    label: str = "label"
    probability: str = "success_probability"
    similarity: str = "similarity"


DEFAULT_NAMES = Names()
