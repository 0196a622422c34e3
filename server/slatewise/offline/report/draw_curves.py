"""Draws a `CurveChart`. Run as a program, it does so for a `painter`."""

import gc
import pickle
import sys
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes

from slatewise.offline.report import charts
from slatewise.offline.report.curves import Curve, CurveChart


def draw(chart: CurveChart, kind: str) -> bytes:
    """The chart as "svg" or "png"."""
    colours = dict(zip((curve.strategy for curve in chart.curves), cycle(charts.COLOURS)))
    with charts.chart(chart.inches_high) as axes:
        _draw_frame(axes, chart)
        if band := chart.band:
            axes.fill_between(band.x, band.low, band.high, color=colours[band.strategy], alpha=0.13, lw=0)
        lines = []
        for curve, marker in zip(chart.curves, cycle(charts.MARKERS)):
            look: dict[str, Any] = {"color": colours[curve.strategy], "marker": marker, "markersize": 4.5}
            lines += axes.plot(*zip(*curve.points, strict=True), linewidth=1.5, **look)
            hollow = zip(*curve.over_budget, strict=True)
            axes.plot(*hollow, linestyle="none", markerfacecolor="white", zorder=2.5, **look)
        axes.legend(
            lines, colours, title="Strategy", loc="upper left", bbox_to_anchor=(1, 1), alignment="left"
        )
        axes.margins(y=0.12)
        _mark_points(axes, chart)
        return charts.saved(axes, kind)


def _draw_frame(axes: Axes, chart: CurveChart) -> None:
    axes.set(xlim=(-0.02 * chart.reach, chart.reach), xlabel=chart.x_title, ylabel=chart.y_title)
    axes.xaxis.set_major_formatter(charts.percent_tick)
    if chart.y_is_share:
        axes.yaxis.set_major_formatter(charts.percent_tick)
    if chart.x_budget is not None:
        axes.axvspan(0, chart.x_budget, color=charts.GOOD_TINT, zorder=0)
    if chart.y_budget is not None:
        axes.axhline(chart.y_budget, color=charts.GOOD, linewidth=1, linestyle="--")
    axes.text(0, 1.01, chart.caption, transform=axes.get_xaxis_transform(), color=charts.GOOD, va="bottom")


def _mark_points(axes: Axes, chart: CurveChart) -> None:
    axes.plot(*chart.top_k, "o", color=charts.INK, markersize=7, zorder=3)
    charts.label(axes, "top-k", chart.top_k, (8, -14))
    if chart.recommended:
        name, point = chart.recommended
        axes.plot(*point, "o", markersize=14, markerfacecolor="none", color=charts.INK, mew=1.6)
        arrow = {"arrowstyle": "-", "color": charts.INK, "shrinkB": 7}
        charts.label(axes, name, point, (0, chart.label_offset), ha="center", weight="bold", arrowprops=arrow)


def _serve() -> None:
    """Answer each pickled call on standard input, until that closes."""
    gc.disable()
    # A first drawing loads the fonts and the backend, while there is time to spare.
    draw(
        CurveChart(1, "x", "y", True, 1, "", [Curve("a", [(0, 0)], [])], (0, 0), ("a", (0, 0)), 0, None),
        "svg",
    )
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump(draw(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
