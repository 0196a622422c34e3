"""The engine, in process, for lists and arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import ArrayLike

from slatewise.engine.columns import Keys, Labels
from slatewise.engine.embeddings import matrix_of
from slatewise.engine.limits import DEFAULT_LIMITS, Budget, Limits
from slatewise.engine.loading import warm_up as warm_up
from slatewise.engine.pipeline import Batch, run
from slatewise.engine.policy import Policy, policy_for
from slatewise.engine.request import Catalog, Items, Request
from slatewise_client.model.arguments import (
    as_count,
    as_exclusions,
    as_history,
    as_intents,
    as_mapping,
    as_pins,
    as_seed,
)
from slatewise_client.model.columns import as_numbers
from slatewise_client.model.errors import InvalidInput, SlatewiseError, must_be
from slatewise_client.model.slate import Slate
from slatewise_client.model.vectors import PackedVectors, Vectors

Ids = Iterable[str | int] | ArrayLike


def rerank(
    scores: ArrayLike,
    embeddings: ArrayLike | Vectors | PackedVectors | None = None,
    *,
    k: int | None = None,
    ids: Ids | None = None,
    attributes: Mapping[str, Any] | None = None,
    similarity_matrix: ArrayLike | None = None,
    success_probabilities: ArrayLike | None = None,
    history: Ids | Mapping[str, Any] | None = None,
    intents: Mapping[str, float] | None = None,
    pins: Mapping[Any, int] | Sequence[Any] | None = None,
    exclude_ids: Ids | None = None,
    explain: bool = False,
    seed: str | int | None = None,
    policy: Policy | Mapping[str, Any] | None = None,
    catalog: Catalog | None = None,
    limits: Limits = DEFAULT_LIMITS,
    _batch: Batch | None = None,
    **policy_fields: Any,
) -> Slate:
    """Choose `k` of the scored candidates (all, without it) and order them for relevance and diversity.

    Args:
        scores: One for each candidate; higher is better, on any scale.
        embeddings: A row for each candidate. Booleans are bits.
        ids: Strings or integers. History, pins, exclusions and a catalog need them.
        attributes: By name, for each candidate a value, a list of values, or None.
        similarity_matrix: For `precomputed`. Wrap one that many calls use in a `SimilarityMatrix`.
        history: The ids already shown, oldest first; or a mapping of `ids` and their other columns.
        intents: How likely the user wants each value of the policy's `intent_attribute`.
        pins: Positions from 1, by id; or mappings of `id`, `position` and `optional`.
        seed: Decides the draws when `temperature` is above 0.
        policy: What `policy_fields` override.
        catalog: Supplies the vectors and attributes that are not given; see `slatewise.catalog`.
        policy_fields: Any field of `Policy`, such as `relevance_weight=0.5`.

    Raises:
        InvalidInput: The message names the argument and the item.
    """
    if k is not None and (type(k) is not int or k < 0):
        k = as_count(k, "k")
    candidates = Items(
        as_numbers(scores, "scores"),
        None if embeddings is None else Vectors.of(embeddings),
        None if ids is None else Keys.of(ids),
        None if attributes is None else _ConvertedOnRead(attributes, "attributes"),
        None if similarity_matrix is None else matrix_of(similarity_matrix),
        None if success_probabilities is None else as_numbers(success_probabilities, "success_probabilities"),
    )
    request = Request(
        candidates,
        k,
        None if history is None else _history(history),
        None if intents is None else as_intents(intents),
        () if pins is None else as_pins(pins),
        None if exclude_ids is None else Keys.of(as_exclusions(exclude_ids), "exclude_ids"),
        bool(explain),
        None if seed is None else as_seed(seed),
    )
    if limits is not DEFAULT_LIMITS:
        _check_limits(limits)
        if _batch is not None:
            raise InvalidInput("limits: a batch shares one set; pass it to rerank_batch")
    if policy is not None and not isinstance(policy, Policy):
        policy = as_mapping(policy, "policy")
    chosen = policy_for(policy, policy_fields)
    if catalog is None:
        if chosen.catalog is not None:
            raise InvalidInput("catalog: the policy names one, so pass it opened, as `catalog=`")
    elif not hasattr(catalog, "lookup"):
        raise must_be("catalog", "the result of slatewise.catalog.open_catalog", catalog)
    if _batch is not None:
        return _batch.run(request, chosen, catalog)
    return run(request, chosen, catalog, Budget(limits))


def rerank_batch(
    requests: Sequence[Mapping[str, Any]], *, distinct: bool = False, limits: Limits = DEFAULT_LIMITS
) -> list[Slate | SlatewiseError]:
    """A slate, or the error that `rerank` would raise, for each mapping of its arguments.

    With `distinct`, each slate leaves out the earlier ones' items and the later ones' pins. The requests
    share `limits.max_work`.
    """
    _check_limits(limits).check("requests", len(requests), "max_batch")
    batch = Batch(limits, distinct)
    calls = [dict(each) if isinstance(each, Mapping) else each for each in requests]
    for arguments in calls:
        if distinct and isinstance(arguments, dict) and arguments.get("pins") is not None:
            with suppress(InvalidInput):  # The request is refused when its turn comes.
                arguments["pins"] = as_pins(arguments["pins"])
                batch.reserve([pin.id for pin in arguments["pins"]])
    results: list[Slate | SlatewiseError] = []
    for arguments in calls:
        try:
            keywords: dict[str, Any] = {"scores": None, **as_mapping(arguments, "requests")}
            results.append(rerank(**keywords, _batch=batch))
        except SlatewiseError as error:
            results.append(error)
    return results


def _check_limits(limits: Any) -> Limits:
    if not isinstance(limits, Limits):
        raise must_be("limits", "a slatewise.Limits", limits)
    return limits


class _ConvertedOnRead(Mapping[str, Labels]):
    """Attributes by name. Only the columns that the policy reads are converted."""

    def __init__(self, columns: Mapping[str, Any], field: str) -> None:
        self._columns, self._field = as_mapping(columns, field), field

    def __getitem__(self, name: str) -> Labels:
        return Labels.of(self._columns[name], f"{self._field}[{name!r}]")

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def _history(history: Any) -> Items:
    columns = as_history(history)
    items = Items(ids=Keys.of(columns["ids"], "history.ids"))
    if (embeddings := columns.get("embeddings")) is not None:
        items.embeddings = Vectors.of(embeddings, "history.embeddings")
    if (attributes := columns.get("attributes")) is not None:
        items.attributes = _ConvertedOnRead(attributes, "history.attributes")
    if (probabilities := columns.get("success_probabilities")) is not None:
        items.success_probabilities = as_numbers(probabilities, "history.success_probabilities")
    return items
