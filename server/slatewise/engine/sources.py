"""Where each column that a policy reads comes from: the request first, and then the catalog."""

import numpy as np

from slatewise.engine.attach import drop_unknown, mark_unknown
from slatewise.engine.errors import InvalidInput, Unavailable, quoted
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Catalog, Found, Items, Request
from slatewise.engine.screening import history_sources
from slatewise.engine.vectors import Vectors

NOTHING = Found(None, {}, np.empty(0, np.bool_))


def fetch(
    job: int, request: Request, policy: Policy, catalog: Catalog, budget: Budget
) -> tuple[Found, Found]:
    """What the catalog adds to the candidates, and to history that is not among them."""
    found, history = _look_up(request.candidates, policy, catalog, budget), request.history
    if found.attributes and not policy.plan.compared_attributes.isdisjoint(found.attributes):
        mark_unknown.call(job, found.known.view(np.uint8))
    if history is None or history.ids is None:
        return found, NOTHING
    twins = np.empty(len(history.ids), np.int64)
    if not history_sources.call(job, twins):
        return found, NOTHING
    earlier = _look_up(history, policy, catalog, budget)
    if (vectors := earlier.embeddings) is not None:
        rows = np.where(twins < 0, np.arange(len(twins)) if vectors.rows is None else vectors.rows, -1)
        earlier.embeddings = Vectors(vectors.data, vectors.dim, vectors.dtype, rows, vectors.scales)
    return found, earlier


def drop_unverified(job: int, policy: Policy, found: Found) -> int:
    """Leave out the candidates that the catalog lacks, if a hard rule reads it. Returns how many."""
    plan = policy.plan
    if not (plan.hard_attributes or plan.hard_similarity) or found.known.all():
        return 0
    capped = any(cap.attribute in found.attributes and not cap.soft for cap in policy.caps)
    compared = found.embeddings is not None or not plan.compared_attributes.isdisjoint(found.attributes)
    if capped or (compared and policy.max_similarity is not None and policy.missing_embeddings != "reject"):
        return drop_unknown.call(job, found.known.view(np.uint8), capped)
    return 0


def _look_up(items: Items, policy: Policy, catalog: Catalog, budget: Budget) -> Found:
    plan = policy.plan
    vectors, names = plan.reads_vectors and items.embeddings is None and catalog.dim != 0, plan.attributes
    if names:
        held = names if catalog.attributes is None else catalog.attributes
        names = tuple([name for name in names if name in held and name not in (items.attributes or ())])
    if items.ids is None or not (vectors or names):
        return NOTHING
    found = catalog.lookup(items.ids, vectors, names, budget)
    if found.unreachable:
        lost = [quoted(name) for name in names if name in plan.hard_attributes]
        lost += ["embeddings"] * (vectors and plan.hard_similarity)
        if lost:
            raise Unavailable(
                f"the catalog is out of reach: {found.unreachable} items lack {lost[0]} for a hard rule"
            )
    return found


def no_source(field: str, request: Request, catalog: Catalog | None) -> InvalidInput:
    """The error for a column that the policy needs and nothing supplies."""
    if catalog is None:
        where = "and no catalog supplies it"
    elif request.candidates.ids is None:
        where = "and no ids to look up in the catalog"
    else:
        where = "and neither has the catalog"
    message = f"{field}: the policy needs it, but the request has none, {where}"
    if field == "embeddings" and request.candidates.similarity_matrix is not None:
        message += '; to use the similarity_matrix, set similarity to "precomputed"'
    if field.startswith("attributes"):
        held = None if catalog is None else catalog.attributes
        names = sorted({*(request.candidates.attributes or ()), *(held or ())}, key=str)
        message += f"; attributes on hand: {', '.join(map(quoted, names[:20])) or '(none)'}"
    return InvalidInput(message)
