"""What the engine is asked: columns of items, and where to find the columns that are missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.keys import Keys
from slatewise.engine.labels import Labels
from slatewise.engine.limits import Budget
from slatewise.engine.vectors import Vectors


@dataclass(slots=True)
class Items:
    """Items as columns. Numbers are contiguous float64. The engine checks lengths and values."""

    scores: NDArray[np.float64] | None = None
    embeddings: Vectors | None = None
    ids: Keys | None = None
    attributes: Mapping[str, Labels] | None = None
    """Only the policy's attributes are read, so a lazy mapping saves converting the others."""
    similarity_matrix: Vectors | None = None
    success_probabilities: NDArray[np.float64] | None = None


@dataclass(slots=True)
class Request:
    """Everything about one slate but its policy."""

    candidates: Items
    k: int | None = None
    history: Items | None = None
    intents: Mapping[str, float] | None = None
    pins: Sequence[tuple[str | int, int]] = ()
    """Pairs of an id and its position, which counts from 1."""
    exclude_ids: Keys | None = None
    explain: bool = False


@dataclass(slots=True)
class Found:
    """A catalog's answer: columns with one entry for each id that was asked for."""

    embeddings: Vectors | None
    attributes: Mapping[str, Labels]
    known: NDArray[np.bool_]
    """False for ids that the catalog does not hold or could not fetch. They have no vector and no values."""
    unreachable: int = 0
    """How many of those it could not fetch, and so may well hold."""


class Catalog(Protocol):
    """Item id -> vector and attributes."""

    @property
    def dim(self) -> int | None:
        """Components in a vector; 0 if the catalog has none, and None if it cannot tell for now."""

    @property
    def attributes(self) -> tuple[str, ...] | None:
        """The attributes that it supplies, or None if it cannot tell for now."""

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        """Fetch some of its columns. Copies and fetches are charged to `budget` before they are made."""
