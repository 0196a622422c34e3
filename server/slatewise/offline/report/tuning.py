"""The report of `slatewise tune`. Its text is in templates/tuning.html; its charts show the held-out half."""

from collections.abc import Callable

from slatewise.offline.report.curves import Band, Curve, CurveChart, Point
from slatewise.offline.report.pages import render
from slatewise.offline.report.painter import Paint, paint_here
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.examples import SAMPLE_SIZE
from slatewise.offline.tuning.findings import Findings
from slatewise.offline.tuning.outputs import TunedConfig
from slatewise.offline.tuning.plan import BudgetOn, Objective
from slatewise.offline.tuning.trials import ROUNDING, HalfResult, Trial


def report_html(findings: Findings, config: TunedConfig, paint: Paint = paint_here) -> str:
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
        frontier=frontier(findings, "svg", paint),
        label_effect=paint(_label_effect(findings), "svg") if has_labels else None,
    )


def frontier(findings: Findings, kind: str = "svg", paint: Paint = paint_here) -> bytes:
    """The objective against the relevance given up for it, with a line per strategy and a point per λ."""

    def objective(result: HalfResult) -> float:
        if findings.objective is Objective.CATALOG_COVERAGE:
            return result.exposure.coverage
        return result.measures[findings.objective].mean

    return paint(_curve_chart(findings, objective), kind)


def _label_effect(findings: Findings) -> CurveChart:
    """The change in nDCG, with the interval of the best policy's strategy as a band."""
    band = None
    if best := findings.best():
        results = [trial.held_out for trial in _visible_curve(findings, best.policy.strategy)]
        losses = [result.loss(BudgetOn.LABELS) for result in results]
        low, high = [-loss.high for loss in losses], [-loss.low for loss in losses]
        band = Band(best.policy.strategy, [result.score_loss for result in results], low, high)
    return _curve_chart(findings, lambda result: -result.loss(BudgetOn.LABELS).mean)._replace(
        inches_high=3.4,
        y_title="Change in nDCG",
        y_is_share=True,
        label_offset=-55,
        y_budget=-findings.budget if findings.budget_on is BudgetOn.LABELS else None,
        band=band,
    )


def _curve_chart(findings: Findings, height: Callable[[HalfResult], float]) -> CurveChart:
    """The frontier, with each point at this `height`."""

    def point(trial: Trial) -> Point:
        return trial.held_out.score_loss, height(trial.held_out)

    def curve(strategy: str) -> Curve:
        trials = _visible_curve(findings, strategy)
        over_budget = [point(trial) for trial in trials if not findings.fits(trial)]
        return Curve(strategy, list(map(point, trials)), over_budget)

    best, remark = findings.recommended, " (generated log)" if findings.log.generated else ""
    budget = f"{wording.percent(findings.budget)} of {wording.BUDGETED[findings.budget_on]}"
    return CurveChart(
        inches_high=4.4,
        x_title=f"Relevance given up against top-k{remark}",
        y_title=wording.TITLES[findings.objective],
        y_is_share=findings.objective in wording.SHARES,
        reach=_reach(findings),
        caption=f"Budget: {budget}. Hollow points are not within it.",
        curves=list(map(curve, findings.strategies)),
        top_k=point(findings.top_k),
        recommended=(wording.name_of(best.policy), point(best)) if best else None,
        label_offset=40,
        x_budget=findings.budget if findings.budget_on is BudgetOn.SCORES else None,
    )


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
