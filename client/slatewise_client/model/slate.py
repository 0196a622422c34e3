"""A slate and its parts, as the library and the clients return them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from slatewise_client.model.errors import TransientError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class NoteCode(IntEnum):
    """The kinds of note, numbered as in the gRPC contract."""

    UNSPECIFIED = 0
    """What a client makes of a code that only a newer server knows."""
    DUPLICATES_DROPPED = 1
    EMBEDDINGS_MISSING = 2
    ATTRIBUTES_MISSING = 3
    SLATE_SHORT = 4
    CAP_RELAXED = 5
    QUOTA_UNMET = 6
    PIN_UNMET = 7
    RELEVANCE_FLOOR_UNMET = 8
    INTENTS_UNUSED = 9
    HISTORY_UNKNOWN = 10
    SCORES_OUTLYING = 11
    CANDIDATES_UNVERIFIED = 12
    SLOT_UNFILLED = 13
    CANDIDATES_FILTERED = 14

    @classmethod
    def _missing_(cls, value: object) -> NoteCode:
        return cls.UNSPECIFIED


class Note(NamedTuple):
    """Something that was dropped, missing, relaxed or unmet."""

    code: NoteCode
    count: int  # type: ignore[assignment]  # the contract's name; hides tuple.count
    message: str


class Explanation(NamedTuple):
    """Why one pick is where it is."""

    score_rank: int
    closest_position: int | None
    """A slate position from 1, or a history item counting back from -1."""
    closest_id: str | int | None
    similarity: float | None
    rule: str
    boost: float = 0.0
    """How much the policy's boosts added to its relevance."""


class Measures(NamedTuple):
    """What a slate gained and what it cost. A measure that does not apply is None."""

    diversity: float | None = None
    baseline_diversity: float | None = None
    relevance_retained: float = 0.0
    overlap: float = 0.0
    intent_shares: Mapping[str, float] | None = None
    intent_coverage: float | None = None
    intent_divergence: float | None = None
    fitted_homogeneity: float | None = None
    expected_value: float | None = None


class Applied(NamedTuple):
    """The server's settings that produced a slate. Text that does not apply is empty."""

    policy: str
    experiment: str
    strategy: str
    relevance_weight: float
    catalog_version: str
    config_version: str = ""
    """Changes whenever the named policy does."""


@dataclass(slots=True, eq=False)
class Slate:
    """The chosen items, as columns in slate order. Its length is the number of picks."""

    indices: NDArray[np.int64]
    """Positions among the candidates."""
    ids: list[Any] | None
    """In the form that the candidates used."""
    scores: NDArray[np.float64]
    gains: NDArray[np.float64]
    measures: Measures
    relevance_weight: float
    """The policy's λ, or the higher one that met its `min_relevance_retained`."""
    notes: Sequence[Note]
    explanations: Sequence[Explanation]
    applied: Applied | None = None
    """Set by the clients only."""
    fallback_error: TransientError | None = None
    """Why the server gave no slate, if this one is a client's fallback."""
    drawn_with: NDArray[np.float64] | None = None
    """The picks' probabilities, if they were drawn at random. Read `probabilities`."""
    rule_counts: Mapping[str, int] = field(default_factory=dict)
    """How often each rule acted, by its name, such as "caps[0]". Rules that did nothing are left out."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """Each pick's probability, given the picks before it. Without a `temperature`, all are 1."""
        import numpy as np  # Importing this module must not load NumPy, which `serve` configures first.

        return np.ones(len(self)) if self.drawn_with is None else self.drawn_with

    @property
    def fallback(self) -> bool:
        """Whether a client made this slate itself, in score order."""
        return self.fallback_error is not None
