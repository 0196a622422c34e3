"""`slatewise tune`: choose a policy from logged requests."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli import log_options
from slatewise.cli.flags import ForceOption, with_flags
from slatewise.cli.progress import progress_bar
from slatewise.cli.tune_input import logged_candidates, opened_input
from slatewise.engine.policy import Policy
from slatewise.offline.files import first_bytes, require_replaceable, whole_file
from slatewise.offline.report.painter import Paint, painter
from slatewise.offline.tuning.plan import BudgetOn, Goal, Objective, make_plan
from slatewise_client.model.errors import InvalidInput, quoted

if TYPE_CHECKING:
    from slatewise.offline.tuning.findings import Findings
    from slatewise.offline.tuning.outputs import TunedConfig

app = typer.Typer(add_completion=False)

OUTPUT_MARKS = {
    "report.html": " · Slatewise</title>",
    "config.yaml": "# Written by `slatewise tune`",
    "figures.json": '"held_out_requests":',
}
"""The files in --out, each with text near its start that shows that this command wrote it."""
PICTURE_MARK = "Drawn by Slatewise"
DEFAULT_K = 10


@app.command()
@log_options.with_reading_flags
@with_flags(Policy, "policy_fields", panel="Policy", without=["catalog", "strategy", "relevance_weight"])
def tune(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A table with one row per candidate, or a decision log.")
    ],
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="DIR", help="Where to write the report, config and figures."),
    ],
    k: Annotated[
        int | None,
        typer.Option("-k", "--k", min=2, help="The slates' length. Default: 10, or a decision log's own."),
    ] = None,
    budget: Annotated[
        str, typer.Option(metavar="SHARE", help="How much a policy may give up against top-k.")
    ] = "2%",
    budget_on: Annotated[
        BudgetOn | None,
        typer.Option(help="What the budget limits. Default: labels (nDCG) if the log has them, else scores."),
    ] = None,
    objective: Annotated[
        Objective, typer.Option(help="What to raise within the budget.")
    ] = Objective.DIVERSITY,
    strategies: Annotated[
        list[str] | None,
        typer.Option(
            "--strategy", metavar="NAMES", help="Try only these, as in mmr,dpp. Default: all that suit."
        ),
    ] = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(
            "--lambda", "--relevance-weight", metavar="VALUES", help="Try only these, as in 0.5,0.7,0.9."
        ),
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Threads. Default: one per core.")] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the frontier as a .png or .svg file.")
    ] = None,
    force: ForceOption = False,
    config: log_options.ConfigOption = None,
    policy: log_options.PolicyOption = None,
    catalog: log_options.CatalogOption = None,
    similarity: log_options.SimilarityOption = None,
    *,
    policy_fields: dict[str, Any],
    names: dict[str, Any],
    spelling: dict[str, Any],
) -> None:
    """Sweep strategies and λ over a log, and recommend the most diverse policy within a budget."""
    logged = logged_candidates(table, policy or "default")
    if logged and config is None:
        catalog = catalog or logged.catalog
    if logged and logged.lower_is_better:
        policy_fields.setdefault("lower_is_better", True)
    k = k or max(2, (logged and logged.k) or DEFAULT_K)
    setup = log_options.setup_from(config, policy, catalog, similarity, policy_fields, k)
    plan = make_plan(setup, _listed(strategies), [_share("--lambda", each) for each in _listed(weights)])
    goal = Goal(_share("--budget", budget), budget_on, objective)
    if objective is Objective.INTENT_COVERAGE and setup.policy.intent_attribute is None:
        raise InvalidInput("--objective intent_coverage: needs --intent-attribute")
    paths = _output_paths(out, picture, config, force)
    with ExitStack() as stack:
        paint = stack.enter_context(painter())
        log = stack.enter_context(opened_input(table, logged, setup, goal, names, spelling))
        from slatewise.cli.tune_config import checked_config, starting_config
        from slatewise.offline.tuning.sweep import sweep

        start = starting_config(config, policy or "default")
        # The files are opened first, so that a bad path fails before the long sweep.
        out.mkdir(parents=True, exist_ok=True)
        files = [stack.enter_context(whole_file(path)) for path in paths]
        findings = sweep(log, plan, goal, progress_bar, workers)
        findings, tuned = checked_config(findings, start)
        for file, content in zip(files, _contents(findings, tuned, picture, paint), strict=True):
            file.write(content)
    _print_summary(findings, out)


def _listed(values: Sequence[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def _share(flag: str, text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = None
    if share is None or not 0 <= share <= 1:
        raise InvalidInput(f"{flag}: must be from 0 to 1, written as 0.02 or as 2%, not {quoted(text)}")
    return share


def _output_paths(out: Path, picture: Path | None, config: Path | None, force: bool) -> list[Path]:
    if config is not None and config.resolve() == (out / "config.yaml").resolve():
        raise InvalidInput(
            f"--out: would overwrite {config}, which the policy comes from; name another folder"
        )
    if picture is not None and picture.suffix not in (".png", ".svg"):
        raise InvalidInput("--picture: the name must end in .png or .svg")
    paths = [out / name for name in OUTPUT_MARKS] + ([picture] if picture else [])
    for path in paths:
        require_replaceable(path, "tune", _is_own_output, force)
    return paths


def _is_own_output(path: Path) -> bool:
    return OUTPUT_MARKS.get(path.name, PICTURE_MARK).encode() in first_bytes(path)


def _contents(findings: "Findings", config: "TunedConfig", picture: Path | None, paint: Paint) -> list[bytes]:
    from slatewise.offline.report.tuning import frontier, report_html
    from slatewise.offline.tuning.outputs import figures_json

    contents = [
        text.encode() for text in (report_html(findings, config, paint), config.text, figures_json(findings))
    ]
    return contents + ([frontier(findings, picture.suffix[1:], paint)] if picture else [])


def _print_summary(findings: "Findings", out: Path) -> None:
    from slatewise.offline.shown import harmless
    from slatewise.offline.tuning import wording

    lines = [f"{wording.headline(findings)}.", wording.reason(findings)]
    lines += [wording.GENERATED] if findings.log.generated else []
    lines += [f"Caution: {caution}" for caution in wording.cautions(findings)]
    lines += [f"Note: {note}" for note in findings.notes]
    lines += ["", f"Report:  {out / 'report.html'}", f"Figures: {out / 'figures.json'}"]
    lines += [f"Serve:   slatewise serve --config {shlex.quote(str(out / 'config.yaml'))}"]
    print("\n".join(map(harmless, lines)))
