"""Runs a plan over a whole log."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog import OpenCatalog
from slatewise.engine.limits import cores
from slatewise.engine.variants import Variants
from slatewise.offline.rerank import counted
from slatewise.offline.shown import GENERATED_BY, GENERATED_COLUMN
from slatewise.offline.tables.log import Log
from slatewise.offline.tables.table import batch_rows_for
from slatewise.offline.tuning.examples import ExampleSample
from slatewise.offline.tuning.exposure import Exposure
from slatewise.offline.tuning.findings import Findings, LogFacts
from slatewise.offline.tuning.intervals import Estimate, estimate
from slatewise.offline.tuning.measuring import (
    MEASURES,
    SLATE_MEASURES,
    HalfTotals,
    SweepTotals,
    measure_block,
)
from slatewise.offline.tuning.plan import BudgetOn, Goal, Objective, SweepPlan
from slatewise.offline.tuning.trials import HalfResult, Result, Trial
from slatewise.offline.tuning.workers import measure_blocks
from slatewise_client.model.errors import quoted

BLOCK_ROWS = 8192
_LABEL_NAMES = re.compile(
    "label|click|like|purchas|bought|conver[ts]|watch|rating|relevan|reward|target|engage|grade",
    re.IGNORECASE,
)

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a task's name and size, and gives a function to call with each amount that is done."""


def sweep(log: Log, plan: SweepPlan, goal: Goal, progress: Progress, workers: int | None = None) -> Findings:
    """Try every policy on every request, and then the policies that should just fit the budget."""
    if not log.has("request"):
        raise log.table.error("tuning needs many requests; name their column with --request-column")
    if goal.budget_on is BudgetOn.LABELS and not log.has("label"):
        raise log.table.error(f"--budget-on labels: no labels were found; {_label_advice(log)}")
    sample = ExampleSample()

    def measure(plan: SweepPlan) -> SweepTotals:
        blocks = sample.watch(log.blocks(min(BLOCK_ROWS, batch_rows_for(log.layout.dim))))
        each = partial(measure_block, setup=plan.setup, variants=Variants(plan.policies), catalog=catalog)
        with progress(f"Trying {len(plan.policies) - 1} policies", log.requests) as advance:
            return _summed(log, measure_blocks(blocks, each, workers or cores()), advance)

    with plan.setup.opened() as catalog:
        findings = _findings(log, plan, goal, measure(plan), catalog)
        if plan.refine and (closer := findings.policies_near_budget()):
            second = SweepPlan(plan.setup, (plan.policies[0], *closer))
            findings = findings.with_trials(_findings(log, second, goal, measure(second), catalog).trials)
        if findings.recommended is None:
            return findings
        examples = sample.examples(plan, findings.recommended.policy, catalog, log.names.title_column)
        return dataclasses.replace(findings, examples=examples)


def _summed(log: Log, blocks: Iterator[SweepTotals], advance: Callable[[int], None]) -> SweepTotals:
    totals = None
    for block in blocks:
        advance(sum(half.requests for half in block.halves))
        totals = block if totals is None else totals.add(block)
    if totals is None or min(half.requests for half in totals.halves) < 2:
        raise log.table.error(
            f"{counted(log.requests, 'request')}: too few to choose a policy on one half and "
            "measure it on the other; a few hundred give a useful answer"
        )
    return totals


def _findings(
    log: Log, plan: SweepPlan, goal: Goal, totals: SweepTotals, catalog: OpenCatalog | None
) -> Findings:
    choosing, held_out = totals.halves
    # nDCG is counted only for requests that have a liked candidate.
    has_likes = any(half.sums[0, MEASURES.index("ndcg"), 0] for half in totals.halves)
    if goal.budget_on is BudgetOn.LABELS and not has_likes:
        raise log.table.error("--budget-on labels: no label is above 0")
    catalog_items = catalog.info().items if catalog else None
    names = MEASURES if has_likes else SLATE_MEASURES
    halves = (_results(half, names, catalog) for half in totals.halves)
    whole = (Result(_estimates(sums, names)) for sums in choosing.sums + held_out.sums)
    top_k, *trials = map(Trial, plan.policies, *halves, whole, map(tuple, totals.notes))

    def has(measure: str, trial: Trial) -> bool:
        return measure in trial.choosing.measures and measure in trial.held_out.measures

    if not has("diversity", top_k):
        raise log.table.error(
            "too few slates have two items that can be compared, so diversity cannot be measured; give "
            "vectors with --embedding-column or --catalog, or use --similarity jaccard:ATTRIBUTE"
        )
    if goal.objective is Objective.INTENT_COVERAGE and not has("intent_coverage", top_k):
        raise log.table.error("--objective intent_coverage: too few candidates have the intent attribute")
    facts = LogFacts(
        name=log.table.path.name,
        generated=_is_generated(log),
        rows=log.rows,
        choosing_requests=choosing.requests,
        held_out_requests=held_out.requests,
        requests_with_choice=totals.requests_with_choice,
        items=catalog_items or len(held_out.candidates),
        items_from_catalog=bool(catalog_items),
    )
    notes = list(log.warnings)
    if log.has("label") and not has_likes:
        notes.append("no label is above 0, so the budget limits scores, and nDCG and hit rate are left out")
    elif not log.has("label") and log.names.label_column:
        notes.append(f"no labels were found, so the budget limits scores; {_label_advice(log)}")
    budget_on = goal.budget_on or (BudgetOn.LABELS if has_likes else BudgetOn.SCORES)
    needed = {"diversity", goal.objective} - {Objective.CATALOG_COVERAGE}
    trials = [trial for trial in trials if all(has(measure, trial) for measure in needed)]
    return Findings(plan, goal.budget, budget_on, goal.objective, facts, top_k, trials, notes)


def _results(half: HalfTotals, names: Sequence[str], catalog: OpenCatalog | None) -> list[HalfResult]:
    """Each policy's figures. Exposure is over the catalog if that knows its size, or else the candidates."""
    catalog_items = catalog.info().items if catalog else None
    times_shown = half.shown.counts(within=catalog if catalog_items else None)
    population = catalog_items or len(half.candidates)
    return [
        HalfResult(_estimates(sums, names), Exposure.of(counts, population))
        for sums, counts in zip(half.sums, times_shown.T, strict=True)
    ]


def _estimates(sums: NDArray[np.float64], names: Sequence[str]) -> dict[str, Estimate]:
    return {name: found for name in names if (found := estimate(sums[MEASURES.index(name)]))}


def _label_advice(log: Log) -> str:
    """Name the columns that may hold labels: those with a telling name, or with only yes-or-no cells."""
    likely = []
    for column in log.table.columns:
        if column.name in log.layout.extras and not column.is_list:
            first_rows = f"(SELECT {column.sql} FROM {log.table.relation} LIMIT 10000)"
            rows = log.table.fetch(f"SELECT DISTINCT lower(trim({column.sql}::VARCHAR)) FROM {first_rows}")
            cells = {cell for (cell,) in rows if cell}
            is_flag = bool(cells) and cells <= {"0", "1", "0.0", "1.0", "true", "false"}
            if is_flag or _LABEL_NAMES.search(column.name):
                likely.append(quoted(column.name))
    if not likely:
        return "if the log has them, name their column with --label-column"
    return f"if they are in {' or '.join(likely[:5])}, name that column with --label-column"


def _is_generated(log: Log) -> bool:
    column = log.table.find(GENERATED_COLUMN)
    return column is not None and GENERATED_BY in log.table.head(column)
