"""What a call answers. Columns are converted when they are first read, so unread ones cost nothing."""

from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise_client.columns import Ids
from slatewise_client.errors import TransientError
from slatewise_client.v1 import rerank_pb2 as pb


class NoteCode(IntEnum):
    """The kinds of note. One that only a newer server knows reads as UNSPECIFIED."""

    UNSPECIFIED = pb.NOTE_CODE_UNSPECIFIED
    DUPLICATES_DROPPED = pb.NOTE_CODE_DUPLICATES_DROPPED
    EMBEDDINGS_MISSING = pb.NOTE_CODE_EMBEDDINGS_MISSING
    ATTRIBUTES_MISSING = pb.NOTE_CODE_ATTRIBUTES_MISSING
    SLATE_SHORT = pb.NOTE_CODE_SLATE_SHORT
    CAP_RELAXED = pb.NOTE_CODE_CAP_RELAXED
    QUOTA_UNMET = pb.NOTE_CODE_QUOTA_UNMET
    PIN_UNMET = pb.NOTE_CODE_PIN_UNMET
    RELEVANCE_FLOOR_UNMET = pb.NOTE_CODE_RELEVANCE_FLOOR_UNMET
    INTENTS_UNUSED = pb.NOTE_CODE_INTENTS_UNUSED
    HISTORY_UNKNOWN = pb.NOTE_CODE_HISTORY_UNKNOWN
    SCORES_OUTLYING = pb.NOTE_CODE_SCORES_OUTLYING
    CANDIDATES_UNVERIFIED = pb.NOTE_CODE_CANDIDATES_UNVERIFIED

    @classmethod
    def _missing_(cls, value: object) -> "NoteCode":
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
    """The settings that produced a slate. Text that does not apply is empty."""

    policy: str
    experiment: str
    strategy: str
    relevance_weight: float
    catalog_version: str


class Slate:
    """The chosen items, as columns in slate order."""

    def __init__(self, response: pb.RerankResponse, ids: Ids | None, error: TransientError | None = None):
        self.response = response
        """The message as it came."""
        self.fallback_error = error
        """Why the server gave no slate, if this one is the client's fallback."""
        self._has_ids = ids is not None
        self._originals = None if ids is None else ids.originals

    def __repr__(self) -> str:
        shown = ("indices", "ids", "measures", "applied", "notes", "fallback")
        return f"Slate({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @property
    def fallback(self) -> bool:
        """Whether the client made this slate itself, in score order."""
        return self.fallback_error is not None

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        """Positions among the candidates."""
        return np.array(self.response.indices[:], np.int64)

    @cached_property
    def ids(self) -> list[Any] | None:
        """Strings or integers, as the candidates had them. None if they had no ids."""
        if self._originals is not None:
            return [self._originals[index] for index in self.response.indices]
        return (self.response.ids[:] or self.response.numeric_ids[:]) if self._has_ids else None

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        """The caller's own scores."""
        return np.array(self.response.scores[:], np.float64)

    @cached_property
    def gains(self) -> NDArray[np.float64]:
        """What each pick was worth to the strategy when it was picked."""
        return np.array(self.response.gains[:], np.float64)

    @cached_property
    def measures(self) -> Measures:
        """Diversity before and after, relevance retained, and the intent measures."""
        given = {field.name: value for field, value in self.response.measures.ListFields()}
        if "intent_shares" in given or "intent_coverage" in given:
            given["intent_shares"] = dict(self.response.measures.intent_shares)
        return Measures(**given)

    @cached_property
    def applied(self) -> Applied:
        """The policy, experiment, strategy, λ and catalog version."""
        applied = self.response.applied
        return Applied(*(getattr(applied, name) for name in Applied._fields))

    @property
    def relevance_weight(self) -> float:
        """The policy's λ, or the higher one that met its `min_relevance_retained`."""
        return self.response.applied.relevance_weight

    @cached_property
    def notes(self) -> list[Note]:
        """Whatever was dropped, missing, relaxed or unmet."""
        return [Note(NoteCode(note.code), note.count, note.message) for note in self.response.notes]

    @cached_property
    def explanations(self) -> list[Explanation]:
        """One a pick, if the call asked to `explain`."""
        ids, explanations = self.ids, []
        for each in self.response.explanations:
            position, similarity, closest = each.closest_position, each.similarity, None
            if position and ids:
                closest = ids[position - 1] if position > 0 else _in_form_of(ids[0], each.closest_id)
            known = similarity if similarity or each.HasField("similarity") else None
            explanations.append(Explanation(each.score_rank, position or None, closest, known, each.rule))
        return explanations


def _in_form_of(example: Any, text: str) -> str | int:
    """The contract has the id of a history item as text. Give it the form of the slate's ids."""
    numeric = not isinstance(example, str) and text.removeprefix("-").isdecimal()
    return int(text) if numeric and str(int(text)) == text else text
