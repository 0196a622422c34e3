"""`slatewise decisions show`, `export` and `replay`."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from slatewise.cli.decision_options import CatalogOption, FolderArgument, SinceOption, UntilOption
from slatewise.cli.decision_options import open_rerunner as _rerunner
from slatewise.cli.flags import CsvGuardOption, ForceOption
from slatewise.cli.progress import progress_bar
from slatewise.cli.replay import replay
from slatewise.offline.files import CsvGuard, OutputFormat, require_replaceable, whole_file
from slatewise_client.model.errors import NotFound, quoted

if TYPE_CHECKING:
    from slatewise.decisions.reading import Decision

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
    from slatewise.cli.slate_tables import text_table
    from slatewise.decisions.story import tell
    from slatewise.offline.shown import harmless, readable

    with _reading(folder, "Searching", since, until) as logged:
        found = deque((each for each in logged if each.name == request_id), MOST_SHOWN + 1)
    if not found:
        raise NotFound(
            f"{folder}: no slate has the request id {quoted(request_id)}; it may have been refused, "
            "left out by --decision-log-rate, dropped, or deleted to make room"
        )
    if len(found) > MOST_SHOWN:
        found.popleft()
        _note(f"more slates have this id than these {MOST_SHOWN}; choose with --since and --until")
    console, rerunner = Console(width=None if sys.stdout.isatty() else 160), _rerunner(None, catalog)
    for decision in found:
        story = tell(decision, rerunner)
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
    from slatewise.offline.writers import guard_remark, write_table, written_columns

    kind, is_new = OutputFormat.of(out), not out.exists()
    require_replaceable(
        out, "decisions export", lambda path: written_columns(path) == EXPORT_SCHEMA.names, force
    )
    with _reading(folder, "Exporting", since, until) as logged, whole_file(out) as file:
        if is_new:  # It holds users' keys, as the log does.
            os.fchmod(file.fileno(), 0o600)
        guarded = write_table(file, kind, EXPORT_SCHEMA, exported(logged), csv_guard)
    if guarded:
        _note(guard_remark(guarded))


app.command()(replay)


@contextmanager
def _reading(
    path: Path, doing: str, since: datetime | None, until: datetime | None
) -> Iterator[Iterator["Decision"]]:
    from slatewise.decisions.reading import DecisionFolder

    folder = DecisionFolder(path, since, until)
    with progress_bar(doing, folder.total_bytes) as advance:
        yield folder.decisions(advance)
    for warning in folder.warnings:
        _note(warning)


def _note(remark: str) -> None:
    from slatewise.offline.shown import harmless

    print(f"Note: {harmless(remark)}", file=sys.stderr)
