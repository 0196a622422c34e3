"""A request and a policy in, a slate out. The library, the server and the commands all come through `run`."""

import dataclasses
import hashlib
import math
from collections import Counter

import numpy as np

from slatewise.engine import diagnostics
from slatewise.engine.columns import NO_FLOATS, NO_INTS
from slatewise.engine.compiled_policy import CompiledPolicy
from slatewise.engine.cost import HOPELESS, Cost, estimate
from slatewise.engine.ingest import attach_columns, attach_ids
from slatewise.engine.kernels.context import OutOfWork
from slatewise.engine.kernels.ingest import attach_seed
from slatewise.engine.kernels.solve import Solution, solve, solve_long
from slatewise.engine.keys import Keys
from slatewise.engine.limits import DEFAULT_LIMITS, Budget, Limits
from slatewise.engine.lookup import NOTHING_FETCHED, look_up
from slatewise.engine.policy import Policy
from slatewise.engine.query import score_by_query
from slatewise.engine.request import Catalog, Request, check_request
from slatewise.engine.workspace import Workspace
from slatewise_client.model.errors import InvalidInput
from slatewise_client.model.slate import Measures, Note, NoteCode, Slate

_LONG_WORK = 2_000_000  # Below this estimate, handing over the GIL would cost more than it gives.
_WORK_PER_RESERVED_PIN = 500


def run(
    request: Request, policy: Policy, catalog: Catalog | None = None, budget: Budget | None = None
) -> Slate:
    """Build one slate, or raise a `SlatewiseError` that says why there is none."""
    budget = budget or Budget()
    if request.query is not None:
        scored = score_by_query(request, request.query, policy, catalog, budget)
        return scored.with_note(run(scored.request, policy, scored.catalog, budget))
    check_request(request, budget.limits)
    if len(request.candidates.scores) == 0 and all(pin.optional for pin in request.pins):
        return _empty_slate(request, policy)
    with Workspace(request, policy, budget) as workspace:
        attach_ids(workspace)
        fetched = NOTHING_FETCHED if catalog is None else look_up(workspace, catalog)
        attach_columns(workspace, fetched, catalog)
        solution = _score_and_select(workspace)
        return _report(workspace, solution)


def _empty_slate(request: Request, policy: Policy) -> Slate:
    ids, unmet = None if request.candidates.ids is None else list[str](), len(request.pins)
    notes = [Note(NoteCode.PIN_UNMET, unmet, f"pins that were left out: {unmet}")] if unmet else ()
    measures = Measures(None, None, 1.0, 1.0)
    return Slate(NO_INTS, ids, NO_FLOATS, NO_FLOATS, measures, policy.relevance_weight, notes, ())


def count_slots(workspace: Workspace) -> int:
    """How long the slate should be."""
    k = workspace.request.k
    return workspace.distinct if k is None else min(k, workspace.distinct)


def charge_budget(workspace: Workspace, compiled: CompiledPolicy, slots: int, budget: Budget) -> Cost:
    """Take the part of a slate's cost that is certain, or refuse the request."""
    request = workspace.request
    cost = estimate(
        compiled,
        workspace.count,
        slots,
        workspace.history,
        len(request.pins),
        workspace.dim,
        workspace.widest,
        workspace.types,
        request.explain,
    )
    if cost.worst > HOPELESS * budget.limits.max_work:
        raise budget.too_much_work(cost.worst)
    budget.spend(cost.certain, cost.memory)
    return cost


def _score_and_select(workspace: Workspace) -> Solution:
    """Charge the budget, and run the kernels that fill `workspace.picks` and `workspace.gains`."""
    request, budget, slots = workspace.request, workspace.budget, count_slots(workspace)
    cost = charge_budget(workspace, workspace.compiled, slots, budget)
    picks, gains = workspace.picks, workspace.gains = np.empty(slots, np.int64), np.empty(slots)
    if workspace.compiled.draws:
        prepare_draws(workspace, slots)
    address, comparable, explain = workspace.address, workspace.comparable, request.explain
    try:
        if cost.worst < _LONG_WORK:
            result = solve.call(address, comparable, explain, budget.work, cost.prices, picks, gains)
        else:
            with budget.long_work(cost.worst) as cancelled:
                flag = np.frombuffer(cancelled, np.uint8)
                result = solve_long.call(
                    address, comparable, explain, budget.work, cost.prices, picks, gains, flag
                )
    except OutOfWork:
        refusal, budget.work = budget.too_much_work(cost.worst), 0.0
        raise refusal from None
    solution = Solution(*result)
    budget.work = solution.work_left
    if solution.pin_refused:
        raise diagnostics.refused_pin(workspace)
    if solution.length < slots:
        workspace.note(NoteCode.SLATE_SHORT, slots - solution.length)
        workspace.picks, workspace.gains = picks[: solution.length], gains[: solution.length]
    return solution


def prepare_draws(workspace: Workspace, slots: int) -> None:
    """Have the kernels draw by the request's seed, and write each pick's probability."""
    if not (seed := workspace.request.seed):
        raise InvalidInput(
            "seed: required when temperature is above 0; any text will do, such as a request's id"
        )
    workspace.probabilities = np.ones(slots)
    attach_seed.call(workspace.address, seed_bits(seed), workspace.probabilities)


def _report(workspace: Workspace, solution: Solution) -> Slate:
    """Read the measures, the notes and any explanations, while the context is still open."""
    candidates, compiled, picks = workspace.request.candidates, workspace.compiled, workspace.picks
    if solution.relevance_retained < compiled.floor:
        workspace.note(NoteCode.RELEVANCE_FLOOR_UNMET, 1)
    if solution.noteworthy or workspace.pins_skipped:
        diagnostics.note_selection(workspace)
    rule_counts = diagnostics.report_rules(workspace) if compiled.rules else {}
    measures = Measures(
        None if math.isnan(solution.diversity) else solution.diversity,
        None if math.isnan(solution.baseline_diversity) else solution.baseline_diversity,
        solution.relevance_retained,
        solution.overlap,
    )
    if workspace.intent_values is not None:
        measures = diagnostics.with_intent_measures(workspace, workspace.intent_values, measures)
    ids = None if candidates.ids is None else candidates.ids.take(picks)
    slate = Slate(
        picks,
        ids,
        candidates.scores.take(picks),
        workspace.gains,
        measures,
        solution.relevance_weight,
        sorted(workspace.notes, key=lambda note: note.code) if workspace.notes else (),
        diagnostics.explanations(workspace, ids) if workspace.request.explain else (),
    )
    slate.rule_counts = rule_counts
    if compiled.draws:
        slate.drawn_with = workspace.probabilities[: len(picks)]
    return slate


def seed_bits(seed: str) -> int:
    """A seed as the kernels take it."""
    digest = hashlib.blake2b(seed.encode(errors="surrogatepass"), digest_size=7).digest()
    return int.from_bytes(digest, "little")


class Batch:
    """Requests that share one budget.

    With `distinct`, each excludes the items of the slates before it, and those that later requests pin.
    """

    def __init__(self, limits: Limits = DEFAULT_LIMITS, distinct: bool = False) -> None:
        self.budget = Budget(limits)
        self._distinct = distinct
        self._used = np.empty((0, 2), np.int64)
        self.withheld = self._used
        """The keys of the items that `distinct` kept out of the latest slate."""
        self._reserved: Counter[tuple[int, int]] = Counter()

    def reserve(self, pinned_ids: list[str | int]) -> None:
        """Hold items for the request that pins them. Call this for every request before running any."""
        self._reserved.update(_count_keys(pinned_ids))

    def run(self, request: Request, policy: Policy, catalog: Catalog | None = None) -> Slate:
        """The next slate. A request that is refused uses up no item."""
        if not self._distinct:
            return run(request, policy, catalog, self.budget)
        own_pins = _count_keys([pin.id for pin in request.pins])
        self._reserved -= own_pins
        ids = request.candidates.ids
        if ids is None:
            if request.count:
                raise InvalidInput("distinct: needs the candidates to have ids")
            return run(request, policy, catalog, self.budget)
        self.budget.spend(_WORK_PER_RESERVED_PIN * len(self._reserved))
        reserved = np.array(list(self._reserved.keys() - own_pins.keys()), np.int64)
        self.withheld = np.concatenate((self._used, reserved.reshape(-1, 2)))
        excluded = [self.withheld]
        if request.exclude_ids is not None:
            excluded.append(request.exclude_ids.words)
        request = dataclasses.replace(request, exclude_ids=Keys(np.concatenate(excluded), ()))
        slate = run(request, policy, catalog, self.budget)
        self._used = np.concatenate((self._used, ids.words[slate.indices]))
        return slate


def _count_keys(ids: list[str | int]) -> Counter[tuple[int, int]]:
    return Counter(map(tuple, Keys.of(ids, "pins").words.tolist()))
