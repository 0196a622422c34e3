"""A chart of `tune` as plain data. Loading it loads neither the engine nor Matplotlib."""

from collections.abc import Sequence
from typing import NamedTuple

Point = tuple[float, float]


class Curve(NamedTuple):
    """One strategy, from top-k on, with a point per λ."""

    strategy: str
    points: Sequence[Point]
    over_budget: Sequence[Point]


class Band(NamedTuple):
    """The interval around one curve."""

    strategy: str
    x: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]


class CurveChart(NamedTuple):
    """Some measure against the relevance that is given up for it."""

    inches_high: float
    x_title: str
    y_title: str
    y_is_share: bool
    reach: float
    """Where the x axis ends."""
    caption: str
    curves: Sequence[Curve]
    top_k: Point
    recommended: tuple[str, Point] | None
    label_offset: int
    """How far above the recommended point its name is written."""
    x_budget: float | None
    y_budget: float | None = None
    band: Band | None = None
