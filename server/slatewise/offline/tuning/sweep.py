"""Runs a plan over a whole log."""

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from slatewise.catalog import OpenCatalog
from slatewise.offline.rerank import counted
from slatewise.offline.shown import GENERATED_BY, GENERATED_COLUMN
from slatewise.offline.tables.log import Log
from slatewise.offline.tables.table import batch_rows_for
from slatewise.offline.tuning.examples import Draw
from slatewise.offline.tuning.findings import Findings, LogFacts, Trial, near_budget, trials_of
from slatewise.offline.tuning.plan import HELD_OUT, Plan
from slatewise.offline.tuning.tally import Tally
from slatewise.offline.tuning.workers import cores, tallies

BLOCK_ROWS = 4096
TRIALS_A_WORKER = 4_000_000
"""Candidates times policies: about the second that a worker takes to start."""


Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a task's name and size, and gives a function to call with each amount that is done."""


def sweep(log: Log, plan: Plan, budget: float, progress: Progress, workers: int | None = None) -> Findings:
    """Try every policy on every request, and then those that should just fit the `budget`."""
    if not log.has("request"):
        raise log.table.error("tuning needs many requests; name their column with --request-column")
    draw = Draw()

    def totals(plan: Plan) -> Tally:
        blocks = draw.watch(log.blocks(min(BLOCK_ROWS, batch_rows_for(log.layout.dim))))
        processes = workers or min(cores(), log.rows * len(plan.policies) // TRIALS_A_WORKER)
        with progress(f"Trying {len(plan.policies) - 1} policies", log.requests) as advance:
            return _summed(log, tallies(blocks, plan, catalog, processes), advance)

    with plan.setup.opened() as catalog:
        findings = _findings(log, plan, budget, totals(plan), catalog)
        if plan.refine and (closer := near_budget(findings)):
            second = Plan(plan.setup, (plan.policies[0], *closer))
            findings = findings.with_trials(_findings(log, second, budget, totals(second), catalog).trials)
        if findings.recommended is None:
            return findings
        examples = draw.examples(plan, findings.recommended.policy, catalog, log.names.title_column)
        return dataclasses.replace(findings, examples=examples)


def _summed(log: Log, parts: Iterable[Tally], advance: Callable[[int], None]) -> Tally:
    total = None
    for tally in parts:
        advance(int(tally.requests.sum()))
        total = tally if total is None else total.add(tally)
    if total is None or total.requests.min() < 2:
        raise log.table.error(
            f"{counted(log.requests, 'request')}: too few to choose a policy on one half and "
            "measure it on the other; a few hundred give a useful answer"
        )
    return total


def _findings(log: Log, plan: Plan, budget: float, total: Tally, catalog: OpenCatalog | None) -> Findings:
    catalog_items = catalog.info().items if catalog else None
    top_k, *trials = trials_of(plan, total, catalog)
    if not _has_diversity(top_k):
        raise log.table.error(
            "too few slates have two items that can be compared, so diversity cannot be measured; give "
            "vectors with --embedding-column or --catalog, or use --similarity jaccard:ATTRIBUTE"
        )
    items = catalog_items or total.coverage[HELD_OUT].counts(0)[0]
    choosing, held_out = total.requests.tolist()
    facts = LogFacts(
        log.table.path.name, _is_generated(log), log.rows, choosing, held_out, items, bool(catalog_items)
    )
    notes = list(log.warnings)
    if log.has("label") and "hit_rate" not in top_k.held_out.measures:
        notes.append("no label is above 0, so nDCG, hit rate and value are left out")
    return Findings(plan, budget, facts, top_k, list(filter(_has_diversity, trials)), notes)


def _has_diversity(trial: Trial) -> bool:
    return "diversity" in trial.choosing.measures and "diversity" in trial.held_out.measures


def _is_generated(log: Log) -> bool:
    column = log.table.find(GENERATED_COLUMN)
    return column is not None and GENERATED_BY in log.table.head(column)
