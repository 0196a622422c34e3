"""The engine, in process, for lists and arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slatewise.engine.batch import Batch
from slatewise.engine.errors import InvalidInput, SlatewiseError, quoted, unknown
from slatewise.engine.keys import Keys
from slatewise.engine.labels import Labels
from slatewise.engine.limits import DEFAULT_LIMITS, Budget, Limits
from slatewise.engine.matrix import matrix_of
from slatewise.engine.pipeline import run
from slatewise.engine.policy import Policy
from slatewise.engine.recent import policy_for
from slatewise.engine.request import Catalog, Items, Request
from slatewise.engine.slate import Slate
from slatewise.engine.vectors import Vectors, refuse_masked

Ids = Iterable[str | int] | ArrayLike
_HISTORY_COLUMNS = ("ids", "scores", "embeddings", "attributes", "success_probabilities")
_FLOAT64 = np.dtype(np.float64)


def rerank(
    scores: ArrayLike,
    embeddings: ArrayLike | Vectors | None = None,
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
        pins: Positions from 1, by id.
        policy: What `policy_fields` override.
        catalog: Supplies the vectors and attributes that are not given; see `slatewise.catalog`.
        policy_fields: Any field of `Policy`, such as `relevance_weight=0.5`.

    Raises:
        InvalidInput: The message names the argument and the item.
    """
    if k is not None and (type(k) is not int or k < 0):
        k = _count(k)
    candidates = Items(
        _numbers(scores, "scores"),
        None if embeddings is None else Vectors.of(embeddings),
        None if ids is None else Keys.of(ids),
        None if attributes is None else _Attributes(attributes, "attributes"),
        None if similarity_matrix is None else matrix_of(similarity_matrix),
        None if success_probabilities is None else _numbers(success_probabilities, "success_probabilities"),
    )
    request = Request(
        candidates,
        k,
        None if history is None else _history(history),
        None if intents is None else _mapping(intents, "intents"),
        () if pins is None else _pins(pins),
        None if exclude_ids is None else _exclusions(exclude_ids),
        bool(explain),
    )
    if limits is not DEFAULT_LIMITS:
        _check_limits(limits)
        if _batch is not None:
            raise InvalidInput("limits: a batch shares one set; pass it to rerank_batch")
    if policy is not None and not isinstance(policy, Policy):
        policy = _mapping(policy, "policy")
    chosen = policy_for(policy, policy_fields)
    if catalog is None:
        if chosen.catalog is not None:
            raise InvalidInput("catalog: the policy names one, so pass it opened, as `catalog=`")
    elif not hasattr(catalog, "lookup"):
        raise InvalidInput(
            f"catalog: must come from slatewise.catalog.open_catalog, not be {quoted(catalog)}"
        )
    return (
        run(request, chosen, catalog, Budget(limits))
        if _batch is None
        else _batch.run(request, chosen, catalog)
    )


def rerank_batch(
    requests: Sequence[Mapping[str, Any]], *, distinct: bool = False, limits: Limits = DEFAULT_LIMITS
) -> list[Slate | SlatewiseError]:
    """A slate, or the error that `rerank` would raise, for each mapping of its arguments.

    With `distinct`, each slate leaves out the earlier ones' items. The requests share `limits.max_work`.
    """
    _check_limits(limits).check("requests", len(requests), "max_batch")
    batch = Batch(limits, distinct)
    results: list[Slate | SlatewiseError] = []
    for arguments in requests:
        try:
            results.append(rerank(**{"scores": (), **_mapping(arguments, "requests")}, _batch=batch))
        except SlatewiseError as error:
            results.append(error)
    return results


def _check_limits(limits: Any) -> Limits:
    if not isinstance(limits, Limits):
        raise InvalidInput(f"limits: must be a slatewise.Limits, not {quoted(limits)}")
    return limits


def _count(k: Any) -> int:
    if not isinstance(k, Integral) or isinstance(k, bool) or int(k) < 0:
        raise InvalidInput(f"k: must be a whole number of at least 0, not {quoted(k)}")
    return int(k)


def _numbers(values: Any, field: str) -> NDArray[np.float64]:
    if type(values) is not np.ndarray:
        refuse_masked(values, field)
    try:
        array = np.asarray(values)
        if array.ndim == 1 and array.dtype.kind in "fiubOV":
            return np.ascontiguousarray(array, _FLOAT64)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(f"{field}: must be a list of real numbers, not {quoted(values)}") from None
    raise InvalidInput(f"{field}: must be a list of real numbers, not {array.dtype} of shape {array.shape}")


def _mapping(value: Any, field: str) -> Mapping[str, Any]:
    if not hasattr(value, "keys"):
        raise InvalidInput(f"{field}: must be a mapping, not {quoted(value)}")
    return value if type(value) is dict else dict(value)


class _Attributes(Mapping[str, Labels]):
    """Converts only the columns that the policy reads."""

    def __init__(self, columns: Mapping[str, Any], field: str) -> None:
        self._columns, self._field = _mapping(columns, field), field

    def __getitem__(self, name: str) -> Labels:
        return Labels.of(self._columns[name], f"{self._field}[{name!r}]")

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def _exclusions(ids: Any) -> Keys:
    return Keys.of(list(ids) if isinstance(ids, Set) else ids, "exclude_ids")


def _history(history: Any) -> Items:
    if not isinstance(history, Mapping):
        return Items(ids=Keys.of(history, "history"))
    for name in history:
        if name not in _HISTORY_COLUMNS:
            raise InvalidInput(unknown("history", name, _HISTORY_COLUMNS))
    ids, _, embeddings, attributes, chances = map(history.get, _HISTORY_COLUMNS)
    return Items(
        embeddings=None if embeddings is None else Vectors.of(embeddings, "history.embeddings"),
        ids=None if ids is None else Keys.of(ids, "history.ids"),
        attributes=None if attributes is None else _Attributes(attributes, "history.attributes"),
        success_probabilities=None if chances is None else _numbers(chances, "history.success_probabilities"),
    )


def _pins(pins: Any) -> list[tuple[Any, int]]:
    try:
        entries = pins.items() if isinstance(pins, Mapping) else pins
        pairs = [(pin["id"], pin["position"]) if isinstance(pin, Mapping) else pin for pin in entries]
        return [(item, position) for item, position in pairs]
    except (KeyError, TypeError, ValueError):
        raise InvalidInput(f"pins: must map ids to positions, not be {quoted(pins)}") from None
