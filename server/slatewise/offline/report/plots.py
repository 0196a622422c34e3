"""The report's charts, drawn with Matplotlib. All show the held-out half of the log."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slatewise.offline.tuning import wording
from slatewise.offline.tuning.findings import Findings, Trial

INK, MUTED, WITHIN_BUDGET = "#1c2430", "#5b6675", "#e9f4ee"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b5b95")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
MARKERS = "osD^vPX*"

_STYLE = {
    "text.parse_math": False,  # a "$" in a name is a dollar sign
    "svg.hashsalt": "slatewise",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5ccd6",
    "axes.labelcolor": INK,
    "axes.grid": True,
    "grid.color": "#e6e9ee",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "text.color": INK,
    "legend.frameon": False,
}


def frontier(findings: Findings, kind: str = "svg") -> bytes:
    """Diversity against the relevance given up for it: a line a strategy, and a point a λ."""
    with _chart(findings, 4.4) as axes:
        _draw_strategies(axes, findings, "diversity")
        axes.set_ylabel("Diversity of a slate")
        return _saved(axes, kind)


def label_effect(findings: Findings, measure: str) -> bytes:
    """The same for a measure from labels, with the interval of the best policy's strategy as a band."""
    with _chart(findings, 3.4) as axes:
        base = findings.top_k.held_out.measures[measure].mean
        axes.axhline(base, color=MUTED, linewidth=0.8, linestyle="--")
        if best := findings.best():
            line = _line(findings, best.policy.strategy)
            found = [trial.held_out.measures[measure] for trial in line]
            lows, highs = [base + each.low for each in found], [base + each.high for each in found]
            colour = COLOURS[findings.strategies.index(best.policy.strategy) % len(COLOURS)]
            axes.fill_between(
                [trial.held_out.cost for trial in line], lows, highs, color=colour, alpha=0.13, lw=0
            )
        _draw_strategies(axes, findings, measure)
        axes.set_ylabel(wording.TITLES[measure])
        if measure in wording.SHARES:
            axes.yaxis.set_major_formatter(_percent)
        return _saved(axes, "svg")


def _percent(share: float, position: float) -> str:
    return wording.percent(round(share, 8) + 0)


@contextmanager
def _chart(findings: Findings, height: float) -> Iterator[Axes]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        axes = Figure(figsize=(9, height), layout="constrained").subplots()
        reach = _reach(findings)
        axes.set_xlim(-0.02 * reach, reach)
        axes.set_xlabel("Relevance given up against top-k" + " (generated log)" * findings.log.generated)
        axes.xaxis.set_major_formatter(_percent)
        axes.axvspan(0, findings.budget, color=WITHIN_BUDGET, zorder=0)
        budget = f"budget: {wording.percent(findings.budget)}"
        axes.text(0, 1.01, budget, transform=axes.get_xaxis_transform(), color="#1d6b45", va="bottom")
        yield axes


def _reach(findings: Findings) -> float:
    """How far the chart goes: policies that cost several budgets would squeeze the rest into a corner."""
    costs = [trial.held_out.cost for trial in findings.trials] or [0]
    return max(min(4 * findings.budget, 1.05 * max(costs)), 1.25 * findings.budget, 1.25 * min(costs), 0.005)


def _line(findings: Findings, strategy: str) -> list[Trial]:
    """Top-k, then the strategy's trials up to the first that is off the chart."""
    line = findings.line(strategy)
    inside = [at for at, trial in enumerate(line) if trial.held_out.cost <= _reach(findings)]
    return line[: inside[-1] + 2]


def _draw_strategies(axes: Axes, findings: Findings, measure: str) -> None:
    def point(trial: Trial) -> tuple[float, float]:
        return trial.held_out.cost, trial.held_out.measures[measure].mean

    lines = []
    for strategy, colour, marker in zip(findings.strategies, cycle(COLOURS), cycle(MARKERS)):
        costs, values = zip(*map(point, _line(findings, strategy)), strict=True)
        lines += axes.plot(costs, values, color=colour, marker=marker, markersize=4, linewidth=1.5)
    axes.legend(
        lines,
        findings.strategies,
        title="Strategy",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
    )
    axes.margins(y=0.12)
    axes.plot(*point(findings.top_k), "o", color=INK, markersize=7)
    _label(axes, "top-k", point(findings.top_k), (8, -14))
    if best := findings.recommended:
        leader = {"arrowstyle": "-", "color": INK, "shrinkB": 7}
        axes.plot(*point(best), "o", markersize=14, markerfacecolor="none", markeredgecolor=INK, mew=1.6)
        _label(
            axes,
            wording.name_of(best.policy),
            point(best),
            (0, 40),
            ha="center",
            weight="bold",
            arrowprops=leader,
        )


def _label(axes: Axes, text: str, point: tuple[float, float], offset: tuple[int, int], **font: Any) -> None:
    if point[0] < 0.09 * axes.get_xlim()[1]:  # no room on its left
        font["ha"] = "left"
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "boxstyle": "round,pad=0.15"}
    axes.annotate(text, point, offset, textcoords="offset points", bbox=backing, **font)


def _saved(axes: Axes, kind: str) -> bytes:
    picture = io.BytesIO()
    unstamped = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(picture, format=kind, dpi=100, metadata=unstamped)
    return picture.getvalue()
