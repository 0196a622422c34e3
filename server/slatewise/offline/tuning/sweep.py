"""Runs a plan over a whole log."""

import dataclasses
from collections.abc import Callable

from slatewise.catalog import OpenCatalog
from slatewise.offline.rerank import counted
from slatewise.offline.shown import GENERATED_BY, GENERATED_COLUMN
from slatewise.offline.tables.log import Log
from slatewise.offline.tables.table import batch_rows_for
from slatewise.offline.tuning.examples import Draw
from slatewise.offline.tuning.findings import Findings, LogFacts, Trial, trials_of
from slatewise.offline.tuning.plan import HELD_OUT, Plan
from slatewise.offline.tuning.tally import Tally
from slatewise.offline.tuning.workers import cores, tallies

BLOCK_ROWS = 4096
TRIALS_A_WORKER = 4_000_000
"""Candidates times policies: about the second that a worker takes to start."""


def sweep(
    log: Log, plan: Plan, budget: float, *, workers: int | None = None, advance: Callable[[int], None]
) -> Findings:
    """Try every policy on every request. `advance` is told of each number of requests that is done."""
    if not log.has("request"):
        raise log.table.error("tuning needs many requests; name their column with --request-column")
    workers = workers or min(cores(), log.rows * len(plan.policies) // TRIALS_A_WORKER)
    draw, total = Draw(), None
    with plan.setup.opened() as catalog:
        blocks = draw.watch(log.blocks(min(BLOCK_ROWS, batch_rows_for(log.layout.dim))))
        for tally in tallies(blocks, plan, catalog, workers):
            advance(int(tally.requests.sum()))
            total = tally if total is None else total.add(tally)
        if total is None or total.requests.min() < 2:
            raise log.table.error(
                f"{counted(log.requests, 'request')}: too few to choose a policy on one half and "
                "measure it on the other; a few hundred give a useful answer"
            )
        findings = _findings(log, plan, budget, total, catalog)
        if findings.recommended is None:
            return findings
        examples = draw.examples(plan, findings.recommended.policy, catalog, log.names.title_column)
        return dataclasses.replace(findings, examples=examples)


def _findings(log: Log, plan: Plan, budget: float, total: Tally, catalog: OpenCatalog | None) -> Findings:
    catalog_items = catalog.info().items if catalog else None
    top_k, *trials = trials_of(plan, total, catalog_items)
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
    notes = [*log.warnings, *total.notes]
    if log.has("label") and "hit_rate" not in top_k.held_out.measures:
        notes.append("no label is above 0, so nDCG, hit rate and value are left out")
    return Findings(plan, budget, facts, top_k, list(filter(_has_diversity, trials)), notes)


def _has_diversity(trial: Trial) -> bool:
    return "diversity" in trial.choosing.measures and "diversity" in trial.held_out.measures


def _is_generated(log: Log) -> bool:
    column = log.table.find(GENERATED_COLUMN)
    return column is not None and GENERATED_BY in log.table.head(column)
