"""The sizes from which a request's worst-case work and memory are estimated, before any is spent."""

from typing import NamedTuple


class Shape(NamedTuple):
    candidates: int
    slots: int
    history: int
    lookback: int
    """0 when it is unset."""
    dim: int
    widest: int
    """The most values that one item has of one attribute."""
    types: int
    """How many intents there are, at most."""
    capacity: int
    dot: float
    """Nanoseconds for one inner product of two rows."""


DEFAULT_HISTORY = 10
"""How much history counts for similarity without a `lookback`. A long scroll would saturate it."""


def window(shape: Shape) -> int:
    """The most items that a candidate is compared with for one slot."""
    if shape.lookback:
        return min(shape.lookback, shape.history + shape.slots)
    return min(shape.history, DEFAULT_HISTORY) + shape.slots


def slides(shape: Shape) -> int:
    """How many times an item drops out of the lookback while the slate is filled."""
    return min(shape.slots, max(0, shape.history + shape.slots - shape.lookback)) if shape.lookback else 0
