"""`slatewise decisions replay`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slatewise.cli.decision_options import (
    CatalogOption,
    FolderArgument,
    SinceOption,
    UntilOption,
    open_rerunner,
)
from slatewise.cli.flags import ForceOption
from slatewise.cli.progress import progress_bar
from slatewise.cli.report_folder import ReportKind, write_report

if TYPE_CHECKING:
    from slatewise.decisions.replay.figures import Figures
    from slatewise.decisions.rerun import Rerunner

REPORT = ReportKind("decisions replay", "<title>Replay of a decision log", '"newly_refused":')


def replay(
    folder: FolderArgument,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The config to try. Default: the policy that served each slate."),
    ] = None,
    catalog: CatalogOption = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="ATTRIBUTE", help="Give each value's share of the slots. May be repeated."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Write a report and its figures here.")
    ] = None,
    examples: Annotated[int, typer.Option(min=0, help="How many of the largest changes to show.")] = 3,
    max_requests: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Replay only so many, from all over the log.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    force: ForceOption = False,
) -> None:
    """Tell what a config would change for the logged requests.

    Exits 1 if a request would be newly refused, or if the requests could not be checked.
    """
    from slatewise.decisions.replay.output import report_html, summary
    from slatewise.offline.shown import harmless

    if out:
        REPORT.require_replaceable(out, force)
    figures = _run(folder, since, until, open_rerunner(config, catalog), by or [], examples, max_requests)
    print(summary(figures))
    if out:
        lines = ["", *write_report(out, report_html(figures), figures.to_json())]
        print("\n".join(map(harmless, lines)))
    if not figures.passed:
        raise typer.Exit(1)


def _run(
    path: Path,
    since: datetime | None,
    until: datetime | None,
    rerunner: "Rerunner",
    by: list[str],
    examples: int,
    max_requests: int | None,
) -> "Figures":
    from slatewise.decisions.reading import DecisionFolder
    from slatewise.decisions.replay.figures import figures_of
    from slatewise.decisions.replay.run import Replay
    from slatewise.decisions.replay.sampling import count_by_policy, sample

    folder, counts = DecisionFolder(path, since, until), None
    folder.require_whole_requests()
    if max_requests:
        with progress_bar("Counting", folder.total_bytes) as advance:
            counts = count_by_policy(folder.decisions(advance))
    with progress_bar("Replaying", folder.total_bytes) as advance:
        decisions = folder.decisions(advance)
        if counts and max_requests:
            decisions = sample(decisions, counts, max_requests)
        result = Replay(decisions, rerunner, examples, by)
    if not result.requests:
        raise folder.refusal("has no requests to replay")
    return figures_of(result, (counts or result.requests).total(), folder.warnings)
