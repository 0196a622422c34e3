"""Finds each column that a policy reads, in the request or in the catalog, and attaches it to the job."""

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.attach import attach_attribute, attach_intents, attach_matrix, mark_unknown
from slatewise.engine.checks import check_labels, item_name, likelihoods
from slatewise.engine.embeddings import NO_FLOATS, NO_INTS, attach_embeddings
from slatewise.engine.errors import InvalidInput, Unavailable, quoted
from slatewise.engine.labels import Labels
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Catalog, Found, Items, Request
from slatewise.engine.screening import history_sources
from slatewise.engine.vectors import Dtype, Vectors

NO_KEYS = np.empty((0, 2), np.int64)
_NOTHING = Found(None, {}, np.empty(0, np.bool_))


class Sources:
    """What was attached to a job. It owns the arrays that the job points into."""

    comparable = True
    dim = 0
    widest = 0
    types = 0
    attributes_missing = 0
    found = history_found = _NOTHING
    intent_labels: Labels | None = None

    def __init__(
        self, job: int, request: Request, policy: Policy, catalog: Catalog | None, budget: Budget
    ) -> None:
        plan, candidates = policy.plan, request.candidates
        if catalog is not None:
            self._look_up(job, request, policy, catalog, budget)
        if plan.reads_vectors:
            if (vectors := candidates.embeddings) is None and (vectors := self.found.embeddings) is None:
                self._lacks(policy, request, catalog, "embeddings")
            else:
                self.dim = vectors.dim
                self._vectors = attach_embeddings(
                    job, request, plan, vectors, self.history_found.embeddings, budget
                )
        if plan.reads_matrix:
            if candidates.similarity_matrix is None:
                self._lacks(policy, request, None, "similarity_matrix")
            else:
                self._matrix = _float32_matrix(candidates, candidates.similarity_matrix, budget)
                attach_matrix.call(job, self._matrix)
        for index, name in enumerate(plan.attributes):
            self._attach_attribute(job, request, policy, catalog, budget, index, name)

    def _look_up(self, job: int, request: Request, policy: Policy, catalog: Catalog, budget: Budget) -> None:
        plan, candidates, history = policy.plan, request.candidates, request.history
        vectors, names = plan.reads_vectors and catalog.dim != 0, plan.attributes
        if names and catalog.attributes is not None:
            names = tuple(name for name in names if name in catalog.attributes)
        self.found = _fetch(candidates, vectors, names, policy, catalog, budget)
        if self.found.attributes:
            self.attributes_missing = len(self.found.known) - int(np.count_nonzero(self.found.known))
            if self.attributes_missing and not plan.compared_attributes.isdisjoint(self.found.attributes):
                mark_unknown.call(job, self.found.known.view(np.uint8))
        if history is None or history.ids is None:
            return
        twins = np.empty(len(history.ids), np.int64)
        history_sources.call(job, twins)
        if twins.min(initial=0) < 0:
            self.history_found = _fetch(history, vectors, names, policy, catalog, budget)
            if (past := self.history_found.embeddings) is not None:
                rows = np.where(twins < 0, np.arange(len(twins)) if past.rows is None else past.rows, -1)
                self.history_found.embeddings = Vectors(past.data, past.dim, past.dtype, rows, past.scales)

    def _lacks(self, policy: Policy, request: Request, catalog: Catalog | None, field: str) -> None:
        """A similarity has no column. That is an error unless only the measures would have read it."""
        self.comparable = False
        if policy.plan.needs_similarity:
            raise _no_source(field, "the policy's similarity", request, catalog)

    def _attach_attribute(
        self,
        job: int,
        request: Request,
        policy: Policy,
        catalog: Catalog | None,
        budget: Budget,
        index: int,
        name: str,
    ) -> None:
        field, count = f"attributes[{quoted(name)}]", len(request.candidates.scores)  # type: ignore[arg-type]
        labels = _own(request.candidates, name)
        if labels is None and (labels := self.found.attributes.get(name)) is None:
            if name in policy.plan.required_attributes:
                raise _no_source(field, "the policy", request, catalog)
            if name in policy.plan.compared_attributes:
                self._lacks(policy, request, catalog, field)
            return
        check_labels(labels, count, field, budget.limits)
        past, precedence = _own(request.history, name), 2
        if past is not None:
            check_labels(past, len(request.history.ids), f"history.{field}", budget.limits)  # type: ignore[union-attr, arg-type]
        elif (past := self.history_found.attributes.get(name)) is None:
            precedence = 0
        else:
            precedence = 1
        own, earlier = _arrays(labels), _arrays(past)
        values = len(own[0]) + len(earlier[0])
        if request.history is not None and request.history.ids is not None and len(own[1]):
            values += len(request.history.ids) * int(np.diff(own[1]).max(initial=0))  # history copies them
        self._values += values
        budget.spend(40 * values, 64 * self._values)
        widest, distinct = attach_attribute.call(job, index, *own, *earlier, precedence)
        self.widest = max(self.widest, widest)
        if name == policy.intent_attribute:
            self.intent_labels, self.types = labels, distinct + len(request.intents or ())
            _attach_intents(job, request, index, budget)

    _values = 0


def _fetch(
    items: Items, vectors: bool, names: tuple[str, ...], policy: Policy, catalog: Catalog, budget: Budget
) -> Found:
    """Look up the columns that `items` do not have themselves."""
    vectors = vectors and items.embeddings is None
    if names and items.attributes:
        names = tuple(name for name in names if name not in items.attributes)
    if items.ids is None or not (vectors or names):
        return _NOTHING
    found = catalog.lookup(items.ids, vectors, names, budget)
    if found.unreachable:
        lost = [
            f"attribute {quoted(name)}, which a hard cap needs"
            for name in names
            if name in policy.plan.hard_attributes
        ]
        if vectors and policy.missing_embeddings == "reject":
            lost.append("embeddings, which missing_embeddings = reject needs")
        if lost:
            raise Unavailable(f"the catalog is out of reach: {found.unreachable} items lack {lost[0]}")
    return found


def _own(items: Items | None, name: str) -> Labels | None:
    return None if items is None or items.attributes is None else items.attributes.get(name)


def _arrays(labels: Labels | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    if labels is None:
        return NO_KEYS, NO_INTS
    return labels.values.words, NO_INTS if labels.offsets is None else labels.offsets


def _no_source(field: str, reader: str, request: Request, catalog: Catalog | None) -> InvalidInput:
    if catalog is None:
        where = "and no catalog supplies it"
    elif request.candidates.ids is None:
        where = "and no ids to look up in the catalog"
    else:
        where = "and neither has the catalog"
    message = f"{field}: {reader} needs it, but the request has none, {where}"
    if field.startswith("attributes"):
        names = sorted(
            {*(request.candidates.attributes or ()), *((catalog and catalog.attributes) or ())}, key=str
        )
        message += f"; attributes on hand: {', '.join(map(quoted, names[:20])) or '(none)'}"
    return InvalidInput(message)


def _attach_intents(job: int, request: Request, index: int, budget: Budget) -> None:
    names, weights = NO_KEYS, NO_FLOATS
    if request.intents:
        keys, weights = likelihoods(request.intents, budget.limits)
        names = keys.words
        budget.spend(500 * len(names))
    chances = request.candidates.success_probabilities
    past = None if request.history is None else request.history.success_probabilities
    attach_intents.call(
        job,
        index,
        names,
        weights,
        NO_FLOATS if chances is None else chances,
        NO_FLOATS if past is None else past,
    )


def _float32_matrix(candidates: Items, matrix: Vectors, budget: Budget) -> NDArray[np.float32]:
    size = matrix.dim**2
    if matrix.dtype is Dtype.FLOAT32 and matrix.scales is None:
        budget.spend(size)
        numbers = matrix.data.view(np.float32)
    else:
        budget.spend(12 * size, 24 * size)
        with np.errstate(over="ignore"):
            numbers = matrix.to_array().astype(np.float32)
    if not np.isfinite(numbers.min()) or not np.isfinite(numbers.max()):
        row = item_name(candidates, int(np.isfinite(numbers).all(axis=1).argmin()))
        raise InvalidInput(f"similarity_matrix: the row of {row} holds a number that is not a finite float32")
    return numbers.reshape(-1)
