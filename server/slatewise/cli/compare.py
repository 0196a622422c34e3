"""`slatewise compare`: judge an experiment from its decision log and its clicks."""

import tempfile
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli.decision_options import FolderArgument, SinceOption, UntilOption
from slatewise.cli.flags import ForceOption, with_flags
from slatewise.cli.log_options import cleaning_up_on_sigterm
from slatewise.cli.progress import progress_bar
from slatewise.offline.files import first_bytes, require_replaceable, whole_file
from slatewise.offline.reading import DEFAULT_NAMES, Spelling
from slatewise_client.model.errors import InvalidInput

if TYPE_CHECKING:
    from slatewise.decisions.comparison import Comparison

app = typer.Typer(add_completion=False)

OUTPUT_MARKS = {"report.html": "<title>Experiment ", "figures.json": '"split_p_value":'}
"""The files in --out, each with text near its start that shows that this command wrote it."""


def _column_option(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text, rich_help_panel="Columns")


@app.command()
@with_flags(Spelling, "spelling", panel="Reading text", without=["list_separator"])
def compare(
    folder: FolderArgument,
    labels: Annotated[
        Path,
        typer.Option(metavar="TABLE", help="Clicks: request_id, id and, unless all rows are clicks, label."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Where to write the report.")],
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which, if the log has several.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ARM", help="What to measure against. Default: the arm at λ = 1, or the first."),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    force: ForceOption = False,
    request_column: Annotated[str, _column_option("The slate's request id.")] = DEFAULT_NAMES.request_column,
    id_column: Annotated[str, _column_option("The item's id.")] = DEFAULT_NAMES.id_column,
    label_column: Annotated[
        str, _column_option('Above 0 for a click; "" if all rows are.')
    ] = DEFAULT_NAMES.label_column,
    *,
    spelling: dict[str, Any],
) -> None:
    """Tell which arm of an experiment got more clicks, what it cost, and how sure that is."""
    from slatewise.decisions.report import report_html
    from slatewise.decisions.wording import figures_json

    for name in OUTPUT_MARKS:
        require_replaceable(out / name, "compare", _is_own_output, force)
    names = {"request": request_column, "id": id_column, "label": label_column}
    result = _judge(folder, since, until, labels, names, Spelling(**spelling), experiment, baseline)
    out.mkdir(parents=True, exist_ok=True)
    for name, text in zip(OUTPUT_MARKS, (report_html(result), figures_json(result)), strict=True):
        with whole_file(out / name) as file:
            file.write(text.encode())
    _print_summary(result, out)


def _is_own_output(path: Path) -> bool:
    return OUTPUT_MARKS[path.name].encode() in first_bytes(path, 2**14)


def _judge(
    path: Path,
    since: datetime | None,
    until: datetime | None,
    labels: Path,
    names: dict[str, str],
    spelling: Spelling,
    experiment: str | None,
    baseline: str | None,
) -> "Comparison":
    from slatewise.decisions.comparison import choose_design, compare_arms
    from slatewise.decisions.joined import ExperimentTables
    from slatewise.decisions.reading import DecisionFolder
    from slatewise.offline.tables.source import Scratch

    folder = DecisionFolder(path, since, until)
    with cleaning_up_on_sigterm(), ExitStack() as stack:
        scratch = Scratch(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slatewise-"))))
        stack.enter_context(scratch.database)
        tables = ExperimentTables(scratch)
        with progress_bar("Reading the labels", None):
            generated_by = tables.add_labels(labels, names, spelling)
        with progress_bar("Reading the slates", folder.total_bytes) as advance:
            designs = tables.add_slates(folder.decisions(advance))
        if not designs and (since or until):
            raise InvalidInput(f"{path}: no experiment served a slate in that period")
        design = choose_design(designs, experiment)
        with progress_bar("Comparing", None):
            return compare_arms(tables, designs, design, baseline, generated_by, folder.warnings)


def _print_summary(result: "Comparison", out: Path) -> None:
    from rich.console import Console

    from slatewise.cli.slate_tables import text_table
    from slatewise.decisions import wording
    from slatewise.offline.shown import harmless

    columns = {"mean (95% interval)": ["Users", "Slates", *map(wording.TITLES.__getitem__, result.measures)]}
    for name, arm in result.arms.items():
        means = {
            measure: f"{wording.level(measure, mean.value)} ({wording.interval(measure, mean)})"
            for measure, mean in arm.means.items()
        }
        columns[name] = [
            f"{arm.users:,}",
            f"{arm.slates:,}",
            *(means.get(each, "") for each in result.measures),
        ]
    verdict = (f"{wording.headline(result)}.", wording.reason(result), wording.generated(result))
    print("\n".join(map(harmless, filter(None, verdict))))
    Console().print(text_table(columns))
    lines = [f"Note: {note}" for note in wording.notes(result)]
    lines += [f"Report:  {out / 'report.html'}", f"Figures: {out / 'figures.json'}"]
    print("\n".join(map(harmless, lines)))
