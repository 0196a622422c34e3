"""The arguments of a call, for type checkers and editors. The proto file documents each field."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Required, TypedDict

from numpy.typing import ArrayLike

from slatewise_client.model.arguments import Pin
from slatewise_client.model.vectors import PackedVectors, Vectors

Id = str | int
Matrix = ArrayLike | PackedVectors | Vectors


class HasFields(Protocol):
    """The library's `Policy`, `Similarity` or one of its rules, where the library is installed too."""

    def to_mapping(self) -> Mapping[str, Any]: ...


Fields = Mapping[str, Any] | HasFields


class History(TypedDict, total=False):
    """Items already shown, oldest first, with what the candidates and the catalog cannot tell of them."""

    ids: Required[Iterable[Id] | ArrayLike]
    scores: ArrayLike | None
    embeddings: Matrix | None
    attributes: Mapping[str, Iterable[Any]] | None
    success_probabilities: ArrayLike | None


class PolicyFields(TypedDict, total=False):
    """Overrides of the named policy. Lists of rules add to its own."""

    strategy: str | None
    relevance_weight: float | None
    normalization: str | None
    similarity: str | Fields | Sequence[str | Fields] | None
    lookback: int | None
    missing_embeddings: str | None
    min_relevance_retained: float | None
    caps: Fields | Sequence[Fields] | None
    quotas: Fields | Sequence[Fields] | None
    max_similarity: float | None
    min_score: float | None
    intent_attribute: str | None
    capacity: int | None
    value_distribution: str | None
    value_shape: float | None
    homogeneity: float | None
    catalog: str | None
    filters: Fields | Sequence[Fields] | None
    boosts: Fields | Sequence[Fields] | None
    repeat_penalties: Fields | Sequence[Fields] | None
    slots: Fields | Sequence[Fields] | None
    temperature: float | None
    lower_is_better: bool | None


class RerankKeywords(PolicyFields, total=False):
    """The keywords of `rerank`. None means unset."""

    k: int | None
    query: Matrix | None
    ids: Iterable[Id] | ArrayLike | None
    attributes: Mapping[str, Iterable[Any]] | None
    similarity_matrix: Matrix | None
    success_probabilities: ArrayLike | None
    history: Iterable[Id] | ArrayLike | History | None
    intents: Mapping[str, float] | Mapping[int, float] | None
    pins: Mapping[str, int] | Mapping[int, int] | Iterable[Pin | tuple[Id, int] | Mapping[str, Id]] | None
    exclude_ids: Iterable[Id] | ArrayLike | None
    explain: bool
    policy: Fields | None
    policy_name: str | None
    experiment_key: Id | None
    request_id: Id | None
    seed: str | int | None


class RerankArguments(RerankKeywords, total=False):
    """One request of a batch."""

    scores: ArrayLike | None
    embeddings: Matrix | None
