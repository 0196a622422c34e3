"""The report of `slatewise tune`. Its text is in templates/tuning.html; its charts show the held-out half."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes

from slatewise.offline.report import charts
from slatewise.offline.report.pages import render
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.examples import SAMPLE_SIZE
from slatewise.offline.tuning.findings import Findings
from slatewise.offline.tuning.outputs import TunedConfig
from slatewise.offline.tuning.plan import BudgetOn, Objective
from slatewise.offline.tuning.trials import ROUNDING, HalfResult, Trial


def report_html(findings: Findings, config: TunedConfig) -> str:
    """The whole page."""
    has_labels = "ndcg" in findings.top_k.held_out.measures
    return render(
        "tuning.html",
        findings=findings,
        config=config,
        wording=wording,
        rounding=ROUNDING,
        sample_size=min(SAMPLE_SIZE, findings.log.held_out_requests),
        best_of_each=[trial for trial in findings.ranked if trial is findings.best(trial.policy.strategy)],
        frontier=frontier(findings),
        label_effect=_label_effect(findings) if has_labels else None,
    )


def frontier(findings: Findings, kind: str = "svg") -> bytes:
    """The objective against the relevance given up for it, with a line per strategy and a point per λ."""

    def objective(result: HalfResult) -> float:
        if findings.objective is Objective.CATALOG_COVERAGE:
            return result.exposure.coverage
        return result.measures[findings.objective].mean

    with charts.chart(height=4.4) as axes:
        _draw_curves(axes, findings, objective, label_offset=40)
        axes.set_ylabel(wording.TITLES[findings.objective])
        if findings.objective in wording.SHARES:
            axes.yaxis.set_major_formatter(charts.percent_tick)
        return charts.saved(axes, kind)


def _label_effect(findings: Findings) -> bytes:
    """The change in nDCG, with the interval of the best policy's strategy as a band."""
    with charts.chart(height=3.4) as axes:
        if findings.budget_on is BudgetOn.LABELS:
            axes.axhline(-findings.budget, color=charts.GOOD, linewidth=1, linestyle="--")
        if best := findings.recommended or findings.best():
            results = [trial.held_out for trial in _visible_curve(findings, best.policy.strategy)]
            losses = [result.loss(BudgetOn.LABELS) for result in results]
            axes.fill_between(
                [result.score_loss for result in results],
                [-loss.high for loss in losses],
                [-loss.low for loss in losses],
                color=charts.COLOURS[findings.strategies.index(best.policy.strategy) % len(charts.COLOURS)],
                alpha=0.13,
                linewidth=0,
            )
        _draw_curves(axes, findings, lambda result: -result.loss(BudgetOn.LABELS).mean, label_offset=-55)
        axes.set_ylabel("Change in nDCG")
        axes.yaxis.set_major_formatter(charts.percent_tick)
        return charts.saved(axes)


def _draw_curves(
    axes: Axes, findings: Findings, height: Callable[[HalfResult], float], label_offset: int
) -> None:
    def point(trial: Trial) -> tuple[float, float]:
        return trial.held_out.score_loss, height(trial.held_out)

    _draw_relevance_axis(axes, findings)
    lines = []
    for strategy, colour, marker in zip(findings.strategies, cycle(charts.COLOURS), cycle(charts.MARKERS)):
        curve = _visible_curve(findings, strategy)
        look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 4.5}
        lines += axes.plot(*zip(*map(point, curve), strict=True), linewidth=1.5, **look)
        for trial in curve:
            if not findings.fits(trial):
                axes.plot(*point(trial), markerfacecolor="white", zorder=2.5, **look)
    axes.legend(
        lines,
        findings.strategies,
        title="Strategy",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
    )
    axes.margins(y=0.12)
    axes.plot(*point(findings.top_k), "o", color=charts.INK, markersize=7, zorder=3)
    charts.label(axes, "top-k", point(findings.top_k), (8, -14))
    if best := findings.recommended:
        axes.plot(*point(best), "o", markersize=14, markerfacecolor="none", color=charts.INK, mew=1.6)
        arrow = {"arrowstyle": "-", "color": charts.INK, "shrinkB": 7}
        name = wording.name_of(best.policy)
        charts.label(axes, name, point(best), (0, label_offset), ha="center", weight="bold", arrowprops=arrow)


def _draw_relevance_axis(axes: Axes, findings: Findings) -> None:
    reach = _reach(findings)
    axes.set_xlim(-0.02 * reach, reach)
    remark = " (generated log)" if findings.log.generated else ""
    axes.set_xlabel(f"Relevance given up against top-k{remark}")
    axes.xaxis.set_major_formatter(charts.percent_tick)
    if findings.budget_on is BudgetOn.SCORES:
        axes.axvspan(0, findings.budget, color=charts.GOOD_TINT, zorder=0)
    budget = f"{wording.percent(findings.budget)} of {wording.BUDGETED[findings.budget_on]}"
    caption = f"Budget: {budget}. Hollow points are not within it."
    axes.text(0, 1.01, caption, transform=axes.get_xaxis_transform(), color=charts.GOOD, va="bottom")


def _reach(findings: Findings) -> float:
    """Where the x axis ends. Policies far over the budget would squeeze the rest into a corner."""
    losses = [trial.held_out.score_loss for trial in findings.trials] or [0]
    affordable = max([findings.budget, *(trial.held_out.score_loss for trial in findings.ranked)])
    return max(min(4 * affordable, 1.05 * max(losses)), 1.25 * affordable, 1.25 * min(losses), 0.005)


def _visible_curve(findings: Findings, strategy: str) -> list[Trial]:
    """Top-k, and then the strategy's trials up to the first that is off the chart."""
    curve, reach = findings.curve(strategy), _reach(findings)
    last_inside = max(at for at, trial in enumerate(curve) if trial.held_out.score_loss <= reach)
    return curve[: last_inside + 2]
