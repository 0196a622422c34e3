"""What the engine answers."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class NoteCode(IntEnum):
    """The kinds of note, numbered as in the gRPC contract."""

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


class Measures(NamedTuple):
    """What a slate gained and what it cost. A measure that does not apply is None."""

    diversity: float | None
    baseline_diversity: float | None
    relevance_retained: float
    overlap: float
    intent_shares: Mapping[str, float] | None = None
    intent_coverage: float | None = None
    intent_divergence: float | None = None
    fitted_homogeneity: float | None = None
    expected_value: float | None = None


class Slate(NamedTuple):
    """The chosen items, as columns in slate order."""

    indices: NDArray[np.int64]
    """Positions among the candidates."""
    ids: list[str] | list[int] | None
    """In the form that the candidates used."""
    scores: NDArray[np.float64]
    gains: NDArray[np.float64]
    measures: Measures
    relevance_weight: float
    """The policy's λ, or the higher one that met its `min_relevance_retained`."""
    notes: Sequence[Note]
    explanations: Sequence[Explanation]
