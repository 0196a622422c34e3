"""`slatewise decisions show`, `export` and `replay`."""

import os
import sys
from collections import deque
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from slatewise.cli.decision_options import (
    CatalogOption,
    FolderArgument,
    SinceOption,
    UntilOption,
    open_rerunner,
)
from slatewise.cli.flags import CsvGuardOption, ForceOption
from slatewise.cli.progress import progress_bar
from slatewise.cli.replay import replay
from slatewise.offline.files import CsvGuard, OutputFormat, require_replaceable, whole_file
from slatewise_client.model.errors import NotFound, quoted

app = typer.Typer(add_completion=False, no_args_is_help=True)

MOST_SHOWN = 5


@app.callback()
def decisions() -> None:
    """Explain, export or replay the slates in a decision log."""


@app.command()
def show(
    folder: FolderArgument,
    request_id: Annotated[str, typer.Argument(metavar="REQUEST_ID", help="The caller's name for the slate.")],
    catalog: CatalogOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> None:
    """Print a slate as it was served, with the reason for each pick."""
    from slatewise.cli.slate_tables import FILE_WIDTH, text_table
    from slatewise.decisions.reading import DecisionFolder
    from slatewise.decisions.story import plain_stories, tell
    from slatewise.offline.shown import harmless, readable

    log, rerunner = DecisionFolder(folder, since, until), open_rerunner(None, catalog)
    with progress_bar("Searching", log.total_bytes + log.slate_bytes) as advance:
        whole = deque((each for each in log.decisions(advance) if each.name == request_id), MOST_SHOWN + 1)
        stories = (
            (tell(each, rerunner) for each in whole) if whole else plain_stories(log, request_id, advance)
        )
        found = deque(stories, MOST_SHOWN + 1)
    _note(*log.warnings)
    if not found:
        raise NotFound(
            f"{folder}: no slate has the request id {quoted(request_id)}; it may have been refused, "
            "left out by --decision-log-rate, dropped, or deleted to make room"
        )
    if len(found) > MOST_SHOWN:
        found.popleft()
        _note(f"more slates have this id than these {MOST_SHOWN}; choose with --since and --until")
    console = Console(width=None if sys.stdout.isatty() else FILE_WIDTH)
    for story in found:
        print("\n".join(f"{name + ':':12}{harmless(text)}" for name, text in story.facts.items()))
        console.print(text_table({name: list(map(readable, cells)) for name, cells in story.picks.items()}))
        for remark in story.remarks:
            print(f"Note: {harmless(remark)}")


@app.command()
def export(
    folder: FolderArgument,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="TABLE", help="A .parquet, .csv or .jsonl file to write.")
    ],
    csv_guard: CsvGuardOption = CsvGuard.FORMULAS,
    since: SinceOption = None,
    until: UntilOption = None,
    force: ForceOption = False,
) -> None:
    """Write a row for each candidate of each slate, with its position if it was shown."""
    from slatewise.decisions.export import EXPORT_SCHEMA, exported
    from slatewise.decisions.reading import DecisionFolder
    from slatewise.offline.writers import guard_remark, write_table, written_columns

    kind, is_new = OutputFormat.of(out), not out.exists()
    require_replaceable(
        out, "decisions export", lambda path: written_columns(path) == EXPORT_SCHEMA.names, force
    )
    log = DecisionFolder(folder, since, until)
    with progress_bar("Exporting", log.total_bytes + log.slate_bytes) as advance, whole_file(out) as file:
        if is_new:  # It holds users' keys, as the log does.
            os.fchmod(file.fileno(), 0o600)
        guarded = write_table(file, kind, EXPORT_SCHEMA, exported(log, advance), csv_guard)
    _note(*log.warnings)
    if guarded:
        _note(guard_remark(guarded))


app.command()(replay)


def _note(*remarks: str) -> None:
    from slatewise.offline.shown import harmless

    for remark in remarks:
        print(f"Note: {harmless(remark)}", file=sys.stderr)
