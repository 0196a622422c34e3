"""A request and a policy in, a slate out. The library, the server and the commands all come through here."""

from importlib import import_module
from typing import Any

import numpy as np

from slatewise.engine.checks import check_items, history_length, item_name, sorted_pins
from slatewise.engine.compiled.kernel import compile_all
from slatewise.engine.cost import estimate
from slatewise.engine.embeddings import NO_FLOATS, NO_INTS
from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.explain import explanations
from slatewise.engine.intents.measures import measure_intents
from slatewise.engine.job import close_job, first_not_finite, open_job
from slatewise.engine.keys import Keys
from slatewise.engine.labels import Labels
from slatewise.engine.limits import Budget
from slatewise.engine.notes import counted_notes, selection_notes
from slatewise.engine.plan import SCORE_ORDER
from slatewise.engine.policy import Policy
from slatewise.engine.registry import SIMILARITIES, STRATEGIES
from slatewise.engine.request import Catalog, Request
from slatewise.engine.screening import PIN_PROBLEMS, screen
from slatewise.engine.slate import Measures, Note, Slate
from slatewise.engine.solve import solve, solve_long
from slatewise.engine.sources import NO_KEYS, Sources

_LONG_WORK = 2_000_000  # below this estimate, handing the GIL over would cost more than it gives
_MOST_REMEMBERED_COSTS = 512
_NO_PINS = (Keys(NO_KEYS, ()), NO_INTS)
_record = tuple.__new__  # builds a NamedTuple in a third of the time that its own constructor takes


def warm_up() -> None:
    """Compile or load every kernel, plug-ins' too, so that no later call waits for one."""
    for entry in (SCORE_ORDER, *STRATEGIES.values(), *SIMILARITIES.values()):
        import_module(entry.module)
    compile_all()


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
    history = 0 if request.history is None else history_length(request.history, limits)
    if count == 0 and not request.pins:
        return Slate(
            np.empty(0, np.int64),
            None if candidates.ids is None else [],
            np.empty(0),
            np.empty(0),
            Measures(None, None, 1.0, 1.0),
            policy.relevance_weight,
            (),
            (),
        )
    job = open_job.call(policy.plan.setup, scores, history)
    if not job:
        index = first_not_finite.call(scores)
        raise InvalidInput(
            f"scores: {item_name(candidates, index)} has {scores[index]}; scores must be finite"
        )
    try:
        return _run(job, request, policy, catalog, budget, count, history)
    finally:
        close_job.call(job)


def _run(
    job: int,
    request: Request,
    policy: Policy,
    catalog: Catalog | None,
    budget: Budget,
    count: int,
    history: int,
) -> Slate:
    ids, k, explain = request.candidates.ids, request.k, request.explain
    pins = sorted_pins(request, budget.limits) if request.pins else _NO_PINS
    repeats = 0
    if ids is not None or history or request.pins or request.exclude_ids:
        repeats = _screen(job, request, *pins, budget)
    sources = Sources(job, request, policy, catalog, budget)

    slots = count - repeats if k is None or k > count - repeats else k
    sizes = (count, slots, history, len(pins[1]), sources.dim, sources.widest, sources.types, explain)
    work, memory = policy.plan.costs.get(sizes) or _remembered_estimate(policy, sizes)
    budget.spend(work, memory)
    indices, scores, gains = np.empty(slots, np.int64), np.empty(slots), np.empty(slots)
    length, noteworthy, weight, after, before, retained, overlap = (
        solve if work < _LONG_WORK else solve_long
    ).call(job, sources.comparable, explain, indices, scores, gains)
    if length < slots:
        if length < 0:
            pin = quoted(pins[0].text(-1 - length))
            raise InvalidInput(
                f"pins: {pin} breaks a hard cap, by itself or with earlier pins or the history"
            )
        indices, scores, gains = indices[:length], scores[:length], gains[:length]

    notes: Any = ()
    unused = len(request.intents) if request.intents and sources.intent_labels is None else 0
    below_floor = retained < policy.plan.floor
    if noteworthy or repeats or length < slots or below_floor or unused or sources.attributes_missing:
        notes = counted_notes(repeats, sources.attributes_missing, slots - length, int(below_floor), unused)
        notes = sorted([*notes, *selection_notes(job, request.candidates, policy)], key=_code)
    of_intents = (
        _NO_INTENTS
        if sources.intent_labels is None
        else _intent_measures(job, sources.intent_labels, sources.types)
    )
    measures = (after if after == after else None, before if before == before else None, retained, overlap)
    chosen = None if ids is None else ids.take(indices)
    why = explanations(job, request, length, chosen) if explain else ()
    return _record(
        Slate, (indices, chosen, scores, gains, _record(Measures, measures + of_intents), weight, notes, why)
    )


_NO_INTENTS = (None,) * 5


def _code(note: Note) -> int:
    return note.code


def _screen(job: int, request: Request, pins: Keys, pin_slots: Any, budget: Budget) -> int:
    """Apply everything that goes by id. Returns how many repeated ids were dropped."""
    ids, excluded = request.candidates.ids, request.exclude_ids
    shown = None if request.history is None else request.history.ids
    if ids is None:
        field = "pins" if request.pins else "exclude_ids" if excluded else "history"
        raise InvalidInput(f"{field}: needs the candidates to have ids")
    if excluded is not None:
        budget.limits.check("exclude_ids", len(excluded), "max_candidates")
        budget.spend(40 * len(excluded))
    repeats, pin, problem = screen.call(
        job,
        ids.words,
        NO_KEYS if excluded is None else excluded.words,
        NO_KEYS if shown is None else shown.words,
        pins.words,
        pin_slots,
    )
    if pin >= 0:
        raise InvalidInput(f"pins: {quoted(pins.text(pin))} {PIN_PROBLEMS[problem]}")
    return repeats


def _remembered_estimate(policy: Policy, sizes: tuple[int, ...]) -> tuple[float, float]:
    costs = policy.plan.costs
    if len(costs) >= _MOST_REMEMBERED_COSTS:
        costs.clear()
    return costs.setdefault(sizes, estimate(policy, sizes))


def _intent_measures(job: int, labels: Labels, types: int) -> tuple[Any, ...]:
    origins, shares = np.empty(types, np.int64), np.empty(types)
    found, coverage, divergence, gamma, expected = measure_intents.call(job, origins, shares)
    by_name = dict(zip(map(str, labels.values.take(origins[:found])), shares[:found].tolist(), strict=True))
    return by_name, coverage, divergence, gamma if gamma == gamma else None, expected
