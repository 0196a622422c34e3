"""What every report's charts share: one look, and the same bytes on every run. Drawn with Matplotlib."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, GOOD, GOOD_TINT = "#1c2430", "#5b6675", "#1d6b45", "#e9f4ee"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b5b95")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
MARKERS = "osD^vPX*"
CHART_MARK = "Drawn by Slatewise"
"""Every saved chart has this in its metadata, so that a command can tell it from a user's picture."""

_STYLE = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign, not the start of a formula.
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


@contextmanager
def chart(height: float) -> Iterator[Axes]:
    """Axes as wide as the page. Draw and save inside the block, where the style applies."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure(figsize=(9, height), layout="constrained").subplots()


def percent_tick(share: float, position: float) -> str:
    """Formats an axis of shares."""
    return f"{round(100 * share, 6):zg}%"


def label(axes: Axes, text: str, point: tuple[float, float], offset: tuple[int, int], **font: Any) -> None:
    """Write near a point, on a pale backing that keeps the text legible over lines."""
    if point[0] < 0.09 * axes.get_xlim()[1]:  # There is no room on its left.
        font["ha"] = "left"
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "boxstyle": "round,pad=0.15"}
    axes.annotate(text, point, offset, textcoords="offset points", bbox=backing, **font)


def saved(axes: Axes, kind: str = "svg") -> bytes:
    """The chart as "svg" or "png"."""
    picture = io.BytesIO()
    metadata = {"Date": None, "Creator": CHART_MARK} if kind == "svg" else {"Software": CHART_MARK}
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(picture, format=kind, dpi=100, metadata=metadata)
    return picture.getvalue()
