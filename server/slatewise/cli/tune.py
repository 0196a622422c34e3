"""`slatewise tune`: choose a policy from logged requests."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli import log_options
from slatewise.cli.flags import with_flags
from slatewise.cli.progress import progress_bar
from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.policy import Policy
from slatewise.offline.files import whole_file
from slatewise.offline.tuning.plan import make_plan

if TYPE_CHECKING:
    from slatewise.offline.tuning.findings import Findings

app = typer.Typer(add_completion=False)

OUTPUTS = ("report.html", "config.yaml", "figures.json")


@app.command()
@log_options.with_reading_flags
@with_flags(Policy, "policy_fields", panel="Policy", without=["catalog", "strategy", "relevance_weight"])
def tune(
    table: log_options.TableArgument,
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="DIR", help="Where to write the report, config and figures."),
    ],
    k: Annotated[int, typer.Option("-k", "--k", min=2, help="The slates' length.")] = 10,
    budget: Annotated[
        str, typer.Option(metavar="SHARE", help="How much relevance a policy may give up.")
    ] = "2%",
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
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. Default: one a core.")] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the frontier as a .png or .svg file.")
    ] = None,
    config: log_options.ConfigOption = None,
    policy: log_options.PolicyOption = None,
    catalog: log_options.CatalogOption = None,
    similarity: log_options.SimilarityOption = None,
    *,
    policy_fields: dict[str, Any],
    names: dict[str, Any],
    spelling: dict[str, Any],
) -> None:
    """Sweep strategies and λ over a log, and recommend the most diverse policy within a relevance budget."""
    setup = log_options.setup_from(config, policy, catalog, similarity, policy_fields, k)
    plan = make_plan(setup, _listed(strategies), [_share("--lambda", each) for each in _listed(weights)])
    allowed = _share("--budget", budget)
    paths = _paths(out, picture, config)
    with log_options.opened_log(table, setup, names, spelling, labelled=True) as log, ExitStack() as drafts:
        from slatewise.offline.tuning.sweep import sweep

        out.mkdir(parents=True, exist_ok=True)
        files = [
            drafts.enter_context(whole_file(path)) for path in paths
        ]  # a bad path fails before the sweep
        findings = sweep(log, plan, allowed, progress_bar, workers)
        for file, content in zip(files, _contents(findings, picture), strict=True):
            file.write(content)
    _say(findings, out)


def _listed(values: Sequence[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def _share(flag: str, text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise InvalidInput(f"{flag}: must be from 0 to 1, written as 0.02 or as 2%, not {quoted(text)}")
    return share


def _paths(out: Path, picture: Path | None, config: Path | None) -> list[Path]:
    if config is not None and config.resolve() == (out / "config.yaml").resolve():
        raise InvalidInput(
            f"--out: would overwrite {config}, which the policy comes from; name another folder"
        )
    if picture is not None and picture.suffix not in (".png", ".svg"):
        raise InvalidInput("--picture: the name must end in .png or .svg")
    return [*(out / name for name in OUTPUTS), *([picture] if picture else [])]


def _contents(findings: "Findings", picture: Path | None) -> list[bytes]:
    from slatewise.offline.report.page import report_html
    from slatewise.offline.report.plots import frontier
    from slatewise.offline.tuning.outputs import config_yaml, figures_json

    texts = [render(findings).encode() for render in (report_html, config_yaml, figures_json)]
    return [*texts, *([frontier(findings, picture.suffix[1:])] if picture else [])]


def _say(findings: "Findings", out: Path) -> None:
    from slatewise.offline.shown import harmless
    from slatewise.offline.tuning import wording

    lines = [f"{wording.headline(findings)}.", wording.reason(findings)]
    lines += [wording.GENERATED] if findings.log.generated else []
    lines += [f"Caution: {caution}" for caution in wording.cautions(findings)]
    lines += [f"Note: {note}" for note in findings.notes]
    lines += ["", f"Report:  {out / 'report.html'}", f"Figures: {out / 'figures.json'}"]
    lines += [f"Serve:   slatewise serve --config {shlex.quote(str(out / 'config.yaml'))}"]
    print("\n".join(map(harmless, lines)))
