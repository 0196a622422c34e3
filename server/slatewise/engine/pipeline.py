"""A request and a policy in, a slate out. The library, the server and the commands all come through here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.attach import attach_order
from slatewise.engine.attributes import Attached, attach_attributes
from slatewise.engine.checks import check_items, history_length, item_name, sorted_pins
from slatewise.engine.cost import HOPELESS, estimate
from slatewise.engine.embeddings import attach_embeddings
from slatewise.engine.empty import NO_FLOATS, NO_INTS, NO_KEYS
from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.explain import explanations
from slatewise.engine.intents.measures import intent_measures
from slatewise.engine.job import FINITE, OutOfWork, close_job, first_outside, open_job
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.engine.loading import warm_up as warm_up
from slatewise.engine.matrix import attach_similarities
from slatewise.engine.notes import all_notes, broken_cap
from slatewise.engine.policy import Policy
from slatewise.engine.request import Catalog, Request
from slatewise.engine.screening import PIN_PROBLEMS, screen
from slatewise.engine.slate import Measures, Slate
from slatewise.engine.solve import solve, solve_long
from slatewise.engine.sources import NOTHING, drop_unverified, fetch, no_source

_LONG_WORK = 2_000_000  # below this estimate, handing the GIL over would cost more than it gives
_NO_PINS = (Keys(NO_KEYS, ()), NO_INTS)
_NOTHING_FOUND = (NOTHING, NOTHING)
_NO_ATTRIBUTES = Attached()
_NO_INTENTS = (None,) * 5
_record = tuple.__new__  # builds a NamedTuple in a third of the time that its own constructor takes


def run(
    request: Request, policy: Policy, catalog: Catalog | None = None, budget: Budget | None = None
) -> Slate:
    """Check a request and build its slate. Raises the errors of `engine.errors`."""
    candidates, budget = request.candidates, budget or Budget()
    scores = NO_FLOATS if candidates.scores is None else candidates.scores
    count, limits = len(scores), budget.limits
    if count > limits.max_candidates:
        limits.check("candidates", count, "max_candidates")
    check_items(candidates, count, "", limits)
    if request.intents:
        limits.check("intents", len(request.intents), "max_intents")
    history = 0 if request.history is None else history_length(request.history, limits)
    if count == 0 and not request.pins:
        ids, unmeasured = None if candidates.ids is None else list[str](), Measures(None, None, 1.0, 1.0)
        return Slate(NO_INTS, ids, NO_FLOATS, NO_FLOATS, unmeasured, policy.relevance_weight, (), ())
    plan, budget.memory = policy.plan, 0  # the job points into the plan, so it is held here
    job = open_job.call(plan.setup, scores, history)
    if not job:
        index = first_outside.call(scores, -np.inf, FINITE)
        raise InvalidInput(
            f"scores: {item_name(candidates, index)} has {scores[index]}; they must be finite or -inf"
        )
    try:
        return _run(job, request, policy, catalog, budget, count, history)
    finally:
        close_job.call(job)
        budget.memory = 0


def _run(
    job: int,
    request: Request,
    policy: Policy,
    catalog: Catalog | None,
    budget: Budget,
    count: int,
    history: int,
) -> Slate:
    ids, k, explain, plan = request.candidates.ids, request.k, request.explain, policy.plan
    pins, pin_slots = sorted_pins(request, budget.limits) if request.pins else _NO_PINS
    repeats = 0
    if ids is not None or history or request.pins or request.exclude_ids:
        repeats = _screen(job, request, pins, pin_slots, budget)
    comparable, dim, attached, unknown, unverified, _kept = _attach(
        job, request, policy, catalog, budget, (count, history)
    )

    slots = count - repeats if k is None or k > count - repeats else k
    sizes = (count, slots, history, len(pin_slots), dim, attached.widest, attached.types, explain)
    memory, worst, certain, rerun, visit, refine = plan.costs.get(sizes) or estimate(policy, sizes)
    if worst > HOPELESS * budget.limits.max_work:
        raise budget.too_much_work(worst)
    budget.spend(certain, memory)
    indices, scores, gains = np.empty(slots, np.int64), np.empty(slots), np.empty(slots)
    kernel, work = solve if worst < _LONG_WORK else solve_long, (budget.work, rerun, visit, refine)
    try:
        solution = kernel.call(job, comparable, explain, work, indices, scores, gains)
    except OutOfWork:
        refusal, budget.work = budget.too_much_work(worst), 0.0
        raise refusal from None
    length, noteworthy, budget.work, weight, after, before, retained, overlap = solution
    if length < 0:
        raise broken_cap(job, request.candidates, -1 - length, policy)
    if length < slots:
        indices, scores, gains = indices[:length], scores[:length], gains[:length]

    labels = attached.intent_labels
    unused = len(request.intents) if request.intents and not attached.intents_matched else 0
    counts = (
        repeats,
        unknown,
        slots - length,
        retained < plan.floor,
        unused,
        attached.history_unknown,
        unverified,
    )
    notes = (
        all_notes(job, noteworthy, request.candidates, policy, counts) if noteworthy or any(counts) else ()
    )
    measures = (after if after == after else None, before if before == before else None, retained, overlap)
    of_intents = _NO_INTENTS if labels is None else intent_measures(job, labels.values, attached.types)
    chosen = None if ids is None else ids.take(indices)
    why = explanations(job, request, length, chosen) if explain else ()
    measured = _record(Measures, measures + of_intents)
    return Slate(indices, chosen, scores, gains, measured, weight, notes, why)


def _screen(job: int, request: Request, pins: Keys, pin_slots: NDArray[np.int64], budget: Budget) -> int:
    """Apply everything that goes by id. Returns how many repeated ids were dropped."""
    ids, excluded, shown = request.candidates.ids, NO_KEYS, NO_KEYS
    if ids is None:
        field = "pins" if request.pins else "exclude_ids" if request.exclude_ids else "history"
        raise InvalidInput(f"{field}: needs the candidates to have ids")
    if request.exclude_ids is not None:
        excluded = request.exclude_ids.words
        budget.limits.check("exclude_ids", len(excluded), "max_candidates")
        budget.spend(40 * len(excluded))
    if request.history is not None and request.history.ids is not None:
        shown = request.history.ids.words
    repeats, pin, problem = screen.call(job, ids.words, excluded, shown, pins.words, pin_slots)
    if pin >= 0:
        raise InvalidInput(f"pins: {quoted(pins.text(pin))} {PIN_PROBLEMS[problem]}")
    return repeats


def _attach(
    job: int,
    request: Request,
    policy: Policy,
    catalog: Catalog | None,
    budget: Budget,
    sizes: tuple[int, int],
) -> tuple[bool, int, Attached, int, int, Any]:
    """Hand the job every column that the policy reads.

    Returns whether the similarity has all of its columns, the vectors' dim, the attributes' facts, how
    many candidates lack fetched attributes, and the arrays that must outlive the job.
    """
    plan, candidates = policy.plan, request.candidates
    found = _NOTHING_FOUND if catalog is None else fetch(job, request, policy, catalog, budget)
    unverified = 0 if catalog is None else drop_unverified(job, policy, found[0])
    lacking, dim, attached, unknown, rows, matrix, order = "", 0, _NO_ATTRIBUTES, 0, None, None, None
    if plan.reads_vectors:
        vectors = found[0].embeddings if candidates.embeddings is None else candidates.embeddings
        if vectors is None:
            lacking = "embeddings"
        else:
            dim = vectors.dim
            rows = attach_embeddings(job, request, plan, vectors, found[1].embeddings, budget)
    if plan.reads_matrix:
        if candidates.similarity_matrix is None:
            lacking, catalog = "similarity_matrix", None
        else:
            matrix = attach_similarities(job, candidates, candidates.similarity_matrix, budget)
    if plan.ranks and candidates.scores is not None:
        attach_order.call(job, order := candidates.scores.argsort())
    if plan.attributes:
        attached = attach_attributes(job, request, policy, found, sizes, budget)
        unknown = sizes[0] - int(np.count_nonzero(found[0].known)) if found[0].attributes else 0
        for name in attached.absent:
            if name in plan.required_attributes:
                raise no_source(plan.attribute_fields[name], request, catalog)
            lacking = plan.attribute_fields[name] if name in plan.compared_attributes else lacking
    if lacking and plan.needs_similarity:  # otherwise only the measures would have read it
        raise no_source(lacking, request, catalog)
    return not lacking, dim, attached, unknown, unverified, (rows, matrix, order)
