"""Opens what `tune` is given: a table, or a decision log. Live clicks are never read as labels."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slatewise.cli.log_options import cleaning_up_on_sigterm, opened_log
from slatewise.cli.progress import progress_bar
from slatewise.offline.setup import Setup
from slatewise.offline.tuning.plan import BudgetOn, Goal
from slatewise_client.model.errors import InvalidInput

if TYPE_CHECKING:
    from slatewise.decisions.candidates import LoggedCandidates
    from slatewise.offline.tables.log import Log

CLICKS_UNUSED = (
    "clicks exist only for the items that were shown, and would favour the policy that showed them, so they "
    "are not used and the budget limits scores; `slatewise compare` judges the result on clicks"
)
_EXPORT_COLUMNS = ("position", "policy", "experiment_key")
"""A table with these came from `decisions export`, so any labels in it are clicks."""


def logged_candidates(path: Path, policy: str) -> "LoggedCandidates | None":
    """The requests in a decision log's folder, or None if the path is anything else."""
    if not path.is_dir():
        return None
    from slatewise.decisions.candidates import LoggedCandidates
    from slatewise.service.decision_log.files import kind_of

    return LoggedCandidates(path, policy) if any(map(kind_of, path.iterdir())) else None


@contextmanager
def opened_input(
    table: Path,
    logged: "LoggedCandidates | None",
    setup: Setup,
    goal: Goal,
    names: Mapping[str, Any],
    spelling: Mapping[str, Any],
) -> Iterator["Log"]:
    """The table, with its labels unless they are clicks, or else the `logged` requests."""
    if logged is None:
        with opened_log(table, setup, names, spelling, labelled=True) as log:
            if not (log.has("label") and all(map(log.table.find, _EXPORT_COLUMNS))):
                yield log
                return
    if goal.budget_on is BudgetOn.LABELS:
        raise InvalidInput(f"--budget-on labels: {CLICKS_UNUSED}")
    with cleaning_up_on_sigterm(), ExitStack() as stack:
        if logged is not None:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="slatewise-"))
            copy = Path(scratch, table.resolve().name)
            with progress_bar("Reading the decisions", logged.folder.total_bytes) as advance:
                logged.write(copy, advance)
        source = table if logged is None else copy
        log = stack.enter_context(opened_log(source, setup, {**names, "label_column": ""}, spelling))
        log.table.path = table  # Messages name what the user gave.
        log.warnings += [CLICKS_UNUSED, *(logged.warnings if logged else ())]
        yield log
