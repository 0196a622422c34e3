"""Which picks of a finished slate a policy's hard rules would bar. The rules' own kernels are the judges."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.ingest import attach_columns, attach_ids
from slatewise.engine.kernels.context import EMPTY, PINNED, REMOVED, Context, slate_of
from slatewise.engine.kernels.pins import rule_against
from slatewise.engine.kernels.rule import HARD, activate_rules, advance_rules, objection, rule_at
from slatewise.engine.kernels.scoring import find_missing_vectors, list_candidates
from slatewise.engine.kernels.slot_loop import start_run
from slatewise.engine.limits import Budget
from slatewise.engine.lookup import NOTHING_FETCHED, look_up
from slatewise.engine.policy import Policy
from slatewise.engine.query import score_by_query
from slatewise.engine.request import Catalog, Request
from slatewise.engine.workspace import Workspace
from slatewise.jit.kernel import entry
from slatewise.jit.struct import at
from slatewise.jit.types import Bytes, InInts


def barred_picks(
    request: Request, picks: NDArray[np.int64], policy: Policy, catalog: Catalog | None, budget: Budget
) -> NDArray[np.bool_]:
    """For each pick, whether the policy would bar it from its slot, given the pins and the earlier picks.

    `picks` must be a slate that some policy has made of this request.
    """
    if request.query is not None:
        request, catalog, _ = score_by_query(request, request.query, policy, catalog, budget)
    if (history := request.history) is not None and (given := history.attributes):
        # The engine takes an attribute that no rule reads for a misspelling, but another policy's may.
        read = {name: given[name] for name in policy.attributes if name in given}
        request = dataclasses.replace(request, history=dataclasses.replace(history, attributes=read))
    barred = np.zeros(len(picks), np.bool_)
    with Workspace(request, policy, budget) as workspace:
        attach_ids(workspace)
        attach_columns(
            workspace, NOTHING_FETCHED if catalog is None else look_up(workspace, catalog), catalog
        )
        _mark_barred.call(workspace.address, workspace.comparable, picks, barred.view(np.uint8))
    return barred


@entry
def _mark_barred(address: int, comparable: bool, picks: InInts, barred: Bytes) -> None:
    """Fill the slate as selection does, pins first, and ask the rules before each pick is placed."""
    context = at(address, Context)
    context.comparable, context.work_left, context.slots = comparable, np.inf, len(picks)
    activate_rules(context)
    list_candidates(context)
    if comparable:
        find_missing_vectors(context)
    start_run(context)
    for slot, item in enumerate(picks):
        if context.status[item] == PINNED:
            barred[slot] = rule_against(context, item, slot) != EMPTY
            slate_of(context)[slot] = item
    for slot, item in enumerate(picks):
        advance_rules(context, slot)
        if context.status[item] != PINNED:
            barred[slot] = context.status[item] == REMOVED
            for index in range(len(context.rules)):
                barred[slot] |= objection(rule_at(context, index), item) >= HARD
            slate_of(context)[slot] = item
