"""`slatewise compare`: judge an experiment from its decision log and its outcomes."""

import math
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli.decision_options import FolderArgument, SinceOption, UntilOption
from slatewise.cli.flags import ForceOption, with_flags
from slatewise.cli.log_options import cleaning_up_on_sigterm
from slatewise.cli.progress import progress_bar
from slatewise.cli.report_folder import ReportKind, write_report
from slatewise.offline.reading import DEFAULT_NAMES, Spelling
from slatewise_client.model.errors import InvalidInput

if TYPE_CHECKING:
    from slatewise.decisions.compare.comparison import Comparison, Question
    from slatewise.decisions.compare.outcomes import OutcomeNames
    from slatewise.decisions.reading import DecisionFolder

app = typer.Typer(add_completion=False)

REPORT = ReportKind("compare", "<title>Experiment ", '"split_p_value":')


def _column_option(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text, rich_help_panel="Columns")


@app.command()
@with_flags(Spelling, "spelling", panel="Reading text", without=["list_separator"])
def compare(
    folder: FolderArgument,
    labels: Annotated[
        Path,
        typer.Option(
            metavar="TABLE",
            help="Outcomes: experiment_key, or request_id and id; and a label unless all are clicks.",
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Where to write the report.")],
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which, if the log has several.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ARM", help="What to measure against. Default: the arm at λ = 1, or the first."),
    ] = None,
    fixed_horizon: Annotated[
        bool, typer.Option("--fixed-horizon", help="Narrower intervals, which hold only if you look once.")
    ] = False,
    cap: Annotated[
        float | None,
        typer.Option(metavar="AMOUNT", help="The most that one user's deciding label counts for."),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    force: ForceOption = False,
    label_column: Annotated[
        list[str] | None,
        _column_option(
            'A number to add up for each user; "" if every row is a click. Repeat it: the first decides, '
            "and the others are guardrails. Default: label."
        ),
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, _column_option("A guardrail in which a rise is a loss.")
    ] = None,
    key_column: Annotated[str, _column_option("The user's key, as in requests.")] = "experiment_key",
    request_column: Annotated[str, _column_option("The slate's request id.")] = DEFAULT_NAMES.request_column,
    id_column: Annotated[str, _column_option("The item's id.")] = DEFAULT_NAMES.id_column,
    *,
    spelling: dict[str, Any],
) -> None:
    """Tell which arm of an experiment earned more per user, what it cost, and how sure that is."""
    from slatewise.decisions.compare.comparison import Question
    from slatewise.decisions.compare.figures import figures_json
    from slatewise.decisions.compare.outcomes import OutcomeNames
    from slatewise.decisions.compare.report import report_html
    from slatewise.decisions.reading import DecisionFolder

    if cap is not None and not 0 < cap < math.inf:
        raise InvalidInput(f"--cap: must be a number above 0, not {cap:g}")
    REPORT.require_replaceable(out, force)
    names = OutcomeNames(label_column or [DEFAULT_NAMES.label_column], request_column, id_column, key_column)
    question = Question(experiment, baseline, fixed_horizon, cap, lower_is_better or ())
    result = _judge(DecisionFolder(folder, since, until), labels, names, Spelling(**spelling), question)
    _print_summary(result, write_report(out, report_html(result), figures_json(result)))


def _judge(
    folder: "DecisionFolder", labels: Path, names: "OutcomeNames", spelling: Spelling, question: "Question"
) -> "Comparison":
    from slatewise.decisions.compare.comparison import compare_arms
    from slatewise.decisions.compare.logged import read_slates
    from slatewise.decisions.compare.outcomes import read_outcomes
    from slatewise.decisions.compare.workbench import Workbench
    from slatewise.offline.tables.source import Scratch

    with cleaning_up_on_sigterm(), ExitStack() as stack:
        scratch = Scratch(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slatewise-"))))
        stack.enter_context(scratch.database)
        bench = Workbench(scratch)
        with progress_bar("Reading the outcomes", None):
            outcomes = read_outcomes(bench, labels, names, spelling)
        with progress_bar("Reading the slates", folder.slate_bytes) as advance:
            phases = read_slates(bench, folder, advance)
        with progress_bar("Comparing", None):
            return compare_arms(bench, phases, outcomes, question, folder.warnings)


def _print_summary(result: "Comparison", written: list[str]) -> None:
    from rich.console import Console

    from slatewise.cli.slate_tables import FILE_WIDTH, text_table
    from slatewise.decisions.compare import wording
    from slatewise.decisions.compare.measures import measures_of
    from slatewise.decisions.compare.notes import notes
    from slatewise.offline.shown import harmless, readable

    measures = measures_of(result).values()
    columns = {
        "mean (95% interval)": ["Users", "Slates in the log", *(readable(each.title) for each in measures)]
    }
    for name, arm in result.arms.items():
        columns[name] = [f"{arm.users:,}", f"{arm.slates:,}"]
        for measure in measures:
            mean = arm.means.get(measure.key)
            cell = f"{measure.level(mean.value)} ({measure.interval(mean, result.of_means)})" if mean else ""
            columns[name].append(cell)
    verdict = (wording.headline(result), *wording.reasons(result), wording.generated(result))
    print("\n".join(map(harmless, filter(None, verdict))))
    Console(width=None if sys.stdout.isatty() else FILE_WIDTH).print(text_table(columns))
    lines = [f"Note: {note}" for note in notes(result)]
    print("\n".join(map(harmless, lines + written)))
