"""One request under many policies that differ only in strategy and λ, as `tune` tries them.

The slates are those of `pipeline.run`. But the request is checked, looked up and scored only once, and one
kernel call, which lets other threads run, solves it under every policy.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.engine import diagnostics
from slatewise.engine.compiled_policy import compile_policy
from slatewise.engine.cost import Cost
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

_UNSOLVED = -1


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


class Variants:
    """The policies, compiled. Any number of threads may run requests under them at once."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        self._addresses = np.array([compile_policy(policy).address for policy in policies], np.int64)
        # The request is prepared for the policy that needs the most of it.
        self._neediest = max(policies, key=lambda policy: compile_policy(policy).compares)
        # A curve is a run of policies with the same kernels. Its lowest λ may cost the most, under a floor.
        grouped = groupby(policies, lambda policy: (policy.strategy, policy.relevance_weight < 1))
        curves = [list(curve) for _, curve in grouped]
        self._curve_starts = np.cumsum([0, *map(len, curves)])
        self._costliest = [min(curve, key=lambda policy: policy.relevance_weight) for curve in curves]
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
            slots, budget = count_slots(workspace), workspace.budget
            if workspace.compiled.draws:
                prepare_draws(workspace, slots)
            budget.work -= score_once.call(workspace.address, workspace.comparable, slots, budget.work)
            diagnostics.note_selection(workspace)
            return self._solve(workspace, slots)

    def _solve(self, workspace: Workspace, slots: int) -> VariantSlates:
        rows, columns = len(self._policies), FIRST_RULE + 2 * len(workspace.compiled.rules)
        picks, measures = np.full((rows, slots), EMPTY, np.int64), np.empty((rows, MEASURES))
        counts = np.full((rows, columns), _UNSOLVED, np.int64)
        charges = [_charge(workspace, policy, slots) for policy in self._costliest]
        allowances = np.array([number for budget, cost in charges for number in (budget.work, *cost.prices)])
        tables = picks.ravel(), measures.ravel(), counts.ravel()
        try:
            solve_variants.call(workspace.address, self._addresses, self._curve_starts, allowances, *tables)
        except OutOfWork:
            policy = self._policies[counts[:, 0].tolist().index(_UNSOLVED)]
            budget, cost = _charge(workspace, policy, slots)
            raise StrategyTooCostly(policy.strategy, budget.too_much_work(cost.worst)) from None
        return VariantSlates(picks, measures, _notes(workspace, counts))


def _charge(workspace: Workspace, policy: Policy, slots: int) -> tuple[Budget, Cost]:
    """A budget for one slate, less what the preparation took and the certain part of its own cost."""
    budget = Budget(workspace.budget.limits)
    budget.work, budget.memory = workspace.budget.work, workspace.budget.memory
    try:
        return budget, charge_budget(workspace, compile_policy(policy), slots, budget)
    except LimitExceeded as error:
        raise StrategyTooCostly(policy.strategy, error) from None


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
