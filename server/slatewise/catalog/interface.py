"""The interface of both kinds of catalog, and of the tables that they are made from."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic import BeforeValidator

from slatewise.engine.settings import Text
from slatewise_client.model.errors import quoted

if TYPE_CHECKING:  # These import Numba.
    from slatewise.engine.columns import Labels
    from slatewise.engine.keys import Keys
    from slatewise.engine.limits import Budget
    from slatewise.engine.policy import Policy
    from slatewise.engine.request import Found, Items

DTYPES = {"float32": "<f4", "float16": "<f2", "int8": "i1"}
"""How a catalog may store components, with NumPy's name for each."""

MAX_DIM = 2**20
MAX_ITEMS = 2**31 - 1


@dataclass(frozen=True)
class CatalogInfo:
    """A description for people and metrics. A field is None if the catalog does not know it."""

    kind: str
    version: str
    items: int | None
    dim: int | None
    dtype: str | None
    attributes: tuple[str, ...]
    built_at: float | None
    """Unix time."""


class OpenCatalog(Protocol):
    """The engine's `Catalog`, with what a server needs to watch and replace it."""

    @property
    def dim(self) -> int | None:
        """Components in a vector; 0 if the catalog has none, and None if that is not known."""

    @property
    def attributes(self) -> tuple[str, ...] | None:
        """The attributes that it supplies, or None if they are not known."""

    @property
    def version(self) -> str:
        """The name of the build or load that it serves."""

    @property
    def fetch_failures(self) -> int:
        """Lookups so far that could not fetch or read something."""

    def lookup(self, ids: "Keys", embeddings: bool, attributes: Sequence[str], budget: "Budget") -> "Found":
        """Fetch some of its columns. Any number of threads may do so at once."""

    def check_rules(self, policy: "Policy") -> list[str]:
        """Refuse a rule whose value it has only in another form, and warn of one whose value it lacks.

        This reads whole attributes, so call it when the policy or the catalog changes and not for each slate.
        """

    def scan(self, attributes: Sequence[str]) -> Iterator[Mapping[str, "Labels"]]:
        """Some attributes of all its items, in batches. Gives no batch if it cannot list every item."""

    def info(self) -> CatalogInfo:
        """Describe it, without waiting for anything."""

    def is_current(self) -> bool:
        """False when opening it again would give something newer. Cheap."""

    def close(self) -> None:
        """Release its threads and connections. Calls in flight finish."""


class ItemSource(Protocol):
    """Items to put in a catalog, in batches that each have ids and all of the table's columns."""

    @property
    def rows(self) -> int:
        """Items in all batches together."""

    @property
    def dim(self) -> int:
        """Components in a vector; 0 if there are no vectors."""

    @property
    def attributes(self) -> Sequence[str]:
        """The names of the attributes."""

    def __iter__(self) -> Iterator["Items"]: ...


def new_version(built_at: float) -> str:
    """A name that no other build has, and that sorts by time."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(built_at))}-{secrets.token_hex(4)}"


def _stored_list(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"must be a list, not {quoted(value)}")
    return tuple(value)


AttributeNames = Annotated[tuple[Text, ...], BeforeValidator(_stored_list)]
