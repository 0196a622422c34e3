"""One request under many policies that differ only in strategy and λ, as `tune` tries them.

The slates are those of `pipeline.run`. But the request is checked, looked up and scored only once, and one
kernel call, which lets other threads run, solves each strategy at all of its values of λ.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.engine import diagnostics
from slatewise.engine.compiled_policy import CompiledPolicy, compile_policy
from slatewise.engine.ingest import attach_columns, attach_ids
from slatewise.engine.kernels.context import EMPTY, OutOfWork
from slatewise.engine.kernels.variants import FIRST_RULE, MEASURES, score_once, solve_variants
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.lookup import NOTHING_FETCHED, look_up
from slatewise.engine.pipeline import charge_budget, count_slots, prepare_draws
from slatewise.engine.policy import Policy
from slatewise.engine.request import Catalog, Request, check_request
from slatewise.engine.workspace import Workspace
from slatewise_client.model.errors import LimitExceeded
from slatewise_client.model.slate import Note, NoteCode


class VariantSlates(NamedTuple):
    """One row for each policy."""

    picks: NDArray[np.int64]
    """Indices of candidates, with `EMPTY` in the slots that rules left empty."""
    measures: NDArray[np.float64]
    """Diversity, relevance retained and intent coverage, with NaN in place of None."""
    notes: list[tuple[Note, ...]]


class StrategyTooCostly(LimitExceeded):
    """A request is over a limit under one of the strategies."""

    def __init__(self, strategy: str, error: LimitExceeded) -> None:
        super().__init__(str(error))
        self.strategy = strategy


class _Curve(NamedTuple):
    """Adjacent policies that run the same kernels."""

    strategy: str
    rows: slice
    addresses: NDArray[np.int64]
    costliest: CompiledPolicy
    """The one with the lowest λ, since a relevance floor may try the most values after it."""


class Variants:
    """The policies, compiled. Any number of threads may run requests under them at once."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        # The request is prepared for the policy that needs the most of it.
        self._neediest = max(policies, key=lambda policy: compile_policy(policy).compares)
        self._curves: list[_Curve] = []
        start = 0
        for (strategy, _), group in groupby(
            policies, lambda each: (each.strategy, each.relevance_weight < 1)
        ):
            compiled = [compile_policy(policy) for policy in group]
            rows, addresses = slice(start, start + len(compiled)), [each.address for each in compiled]
            costliest = min(compiled, key=lambda each: each.lambda_schedule[0])
            self._curves.append(_Curve(strategy, rows, np.array(addresses, np.int64), costliest))
            start = rows.stop
        solve_variants.compile()  # Threads that loaded kernels side by side would slow each other down.
        score_once.compile()

    def run(self, request: Request, catalog: Catalog | None, limits: Limits) -> VariantSlates:
        """The slates of a request that has candidates and scores, and no history or pins.

        Each slate has the whole of the `limits` to itself.
        """
        check_request(request, limits)
        with Workspace(request, self._neediest, Budget(limits)) as workspace:
            attach_ids(workspace)
            fetched = NOTHING_FETCHED if catalog is None else look_up(workspace, catalog)
            attach_columns(workspace, fetched, catalog)
            slots, rows = count_slots(workspace), len(self._policies)
            if workspace.compiled.draws:
                prepare_draws(workspace, slots)
            budget = workspace.budget
            budget.work -= score_once.call(workspace.address, workspace.comparable, slots, budget.work)
            diagnostics.note_selection(workspace)

            picks, measures = np.full((rows, slots), EMPTY, np.int64), np.empty((rows, MEASURES))
            counts = np.empty((rows, FIRST_RULE + 2 * len(workspace.compiled.rules)), np.int64)
            for curve in self._curves:
                tables = picks[curve.rows].ravel(), measures[curve.rows].ravel(), counts[curve.rows].ravel()
                try:
                    _solve(workspace, curve, slots, *tables)
                except LimitExceeded as error:
                    raise StrategyTooCostly(curve.strategy, error) from None
            return VariantSlates(picks, measures, _notes(workspace, counts))


def _solve(
    workspace: Workspace,
    curve: _Curve,
    slots: int,
    picks: NDArray[np.int64],
    measures: NDArray[np.float64],
    counts: NDArray[np.int64],
) -> None:
    budget = Budget(workspace.budget.limits)
    budget.work, budget.memory = workspace.budget.work, workspace.budget.memory
    cost = charge_budget(workspace, curve.costliest, slots, budget)
    try:
        solve_variants.call(
            workspace.address, curve.addresses, budget.work, cost.prices, picks, measures, counts
        )
    except OutOfWork:
        raise budget.too_much_work(cost.worst) from None


def _notes(workspace: Workspace, counts: NDArray[np.int64]) -> list[tuple[Note, ...]]:
    """Each slate's notes, from its row of counts. Most rows are alike, and are put into words only once."""
    shared = workspace.notes

    def worded(row: Sequence[int]) -> tuple[Note, ...]:
        workspace.notes = shared.copy()
        empty_slots, below_floor, relaxed_slots = row[:FIRST_RULE]
        workspace.note(NoteCode.SLATE_SHORT, empty_slots)
        workspace.note(NoteCode.RELEVANCE_FLOOR_UNMET, below_floor)
        rules = [[0, *row[column : column + 2]] for column in range(FIRST_RULE, len(row), 2)]
        diagnostics.note_rules(workspace, rules, relaxed_slots)
        return tuple(sorted(workspace.notes, key=lambda note: note.code))

    if (counts == counts[0]).all():
        return [worded(counts[0].tolist())] * len(counts)
    rows = list(map(tuple, counts.tolist()))
    by_row = {row: worded(row) for row in set(rows)}
    return [by_row[row] for row in rows]
