"""`slatewise decisions show`, `export` and `replay`."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from slatewise.catalog import CatalogConfig
from slatewise.cli.flags import CsvGuardOption, ForceOption
from slatewise.cli.progress import progress_bar
from slatewise.offline.files import CsvGuard, OutputFormat, require_replaceable, whole_file
from slatewise_client.model.errors import InvalidInput, NotFound, quoted

if TYPE_CHECKING:
    from slatewise.decisions.reading import Decision
    from slatewise.decisions.replay import Replay
    from slatewise.decisions.rerun import Rerunner

app = typer.Typer(add_completion=False, no_args_is_help=True)

MOST_SHOWN = 5


def _time_option(text: str) -> Any:
    return typer.Option(parser=datetime.fromisoformat, metavar="TIME", help=text)


FolderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of `serve --decision-log`.")]
SinceOption = Annotated[
    datetime | None, _time_option("Only slates from then on, as in 2026-05-01T14:00. UTC unless it says.")
]
UntilOption = Annotated[datetime | None, _time_option("Only slates before then.")]
CatalogOption = Annotated[
    str | None, typer.Option("--catalog", metavar="DIR", help="Use this catalog, or Redis URL, instead.")
]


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


@app.command()
def replay(
    folder: FolderArgument,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The config to try. Default: the policy that served each slate."),
    ] = None,
    catalog: CatalogOption = None,
    examples: Annotated[int, typer.Option(min=0, help="How many changed slates to print.")] = 3,
    since: SinceOption = None,
    until: UntilOption = None,
) -> None:
    """Run the logged requests under a config, and tell what would change."""
    from slatewise.decisions.replay import Replay

    with _reading(folder, "Replaying", since, until) as logged:
        result = Replay(logged, _rerunner(config, catalog), examples)
    if not result.slates:
        raise InvalidInput(f"{folder}: has no slates{' in that period' if since or until else ''}")
    _print_replay(result)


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


def _rerunner(config: Path | None, catalog: str | None) -> "Rerunner":
    from slatewise.decisions.rerun import Rerunner
    from slatewise.service.config import load_config

    loaded = load_config(config) if config else None
    if loaded and not loaded.catalogs:
        loaded = loaded.with_default({}, catalog)  # as `serve --catalog` does
    return Rerunner(loaded, CatalogConfig.at(catalog) if catalog else None)


def _note(remark: str) -> None:
    from slatewise.offline.shown import harmless

    print(f"Note: {harmless(remark)}", file=sys.stderr)


def _print_replay(result: "Replay") -> None:
    from slatewise.offline.rerank import counted
    from slatewise.offline.shown import harmless

    lines = [
        f"{result.changed:,} of {counted(result.slates, 'slate')} would change "
        f"({result.changed / result.slates:.1%}): "
        f"{result.with_other_items:,} in their items, and {result.reordered:,} only in their order."
    ]
    if result.refused:
        lines.append(f"{counted(result.refused, 'request')} would be refused:")
        lines += [f"  {count:,} with: {reason}" for reason, count in result.refusals.items()]
    if result.with_other_catalog:
        slates = counted(result.with_other_catalog, "slate")
        lines.append(f"Another version of the catalog served {slates}, which may itself change them.")
    if result.empty_served or result.empty_replayed:
        lines.append(
            f"Empty slates: {result.empty_served:,} as served, and {result.empty_replayed:,} as replayed. "
            "Their requests count in no mean but length."
        )
    if result.shifts:
        lines += ["", f"{'mean':20}{'served':>10}{'replayed':>10}{'change':>10}"]
    for measure, shift in result.shifts.items():
        before, after = shift.served / shift.slates, shift.replayed / shift.slates
        lines.append(f"{measure:20}{before:10.4f}{after:10.4f}{after - before:+z10.4f}")
    for example in result.examples:
        replayed = (item if item in example.served else f"[{item}]" for item in example.replayed)
        lines += ["", f"Request {example.name}, with new items in brackets"]
        lines += [f"  served:   {' '.join(example.served)}", f"  replayed: {' '.join(replayed)}"]
    print("\n".join(map(harmless, lines)))
