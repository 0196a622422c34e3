"""What a plug-in's strategy or similarity is written with. See docs/plugins.md."""

from slatewise.engine.kernels.attribute import codes_of, values_of
from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.rows import add_row
from slatewise.engine.kernels.space import Space, column_of, compare_with
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides, window
from slatewise.engine.registry import Reads, SimilarityKind, Strategy
from slatewise.jit.arena import filled, floats, ints, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices, Ints, Singles

__all__ = [
    "FAN",
    "Floats",
    "Indices",
    "Ints",
    "Reads",
    "Run",
    "Shape",
    "SimilarityKind",
    "Singles",
    "Space",
    "Strategy",
    "Struct",
    "column_of",
    "compare_with",
    "filled",
    "floats",
    "inline",
    "intent_targets",
    "intent_weights",
    "intents_of",
    "ints",
    "kernel",
    "new",
    "slides",
    "success_probabilities",
    "values_of",
    "vectors_of",
    "window",
    "zeroed",
]

FAN = TILE
"""A similarity compares each item of `left` with so many items of `right`."""


@inline
def vectors_of(space: Space, one: int, other: int) -> tuple[Singles, Singles]:
    """Two items' vectors as float32, whatever their dtype. They last until the next call."""
    rows = space.rows
    both = zeroed(rows.scratch)
    add_row(rows, one, rows.scale[one], both)
    add_row(rows, other, rows.scale[other], both[rows.width :])
    return both[: rows.dim], both[rows.width : rows.width + rows.dim]


@inline
def intents_of(run: Run, item: int) -> Indices:
    """The intents that an item serves. They are numbered from 0."""
    return codes_of(run.intents.column, item)


@inline
def intent_weights(run: Run) -> Floats:
    """How likely the user is to have each intent. They sum to 1, unless no item has an intent."""
    return run.intents.likelihood


@inline
def intent_targets(run: Run) -> Floats:
    """The share of a slate that the policy's `homogeneity` asks for, for each intent."""
    return run.intents.target


@inline
def success_probabilities(run: Run) -> Floats:
    """How likely each item is to please a user who has one of its intents."""
    return run.intents.probabilities
