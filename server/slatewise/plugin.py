"""What a plug-in's strategy or similarity is written with. See docs/plugins.md."""

from slatewise.engine.column import values_of
from slatewise.engine.registry import Reads, SimilarityKind, Strategy
from slatewise.engine.shape import Shape, slides, window
from slatewise.engine.similarity.custom import vectors_of
from slatewise.engine.similarity.dots import FAN
from slatewise.engine.similarity.space import Space, column_of, compare_with
from slatewise.engine.strategies.run import Run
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


@inline
def intents_of(run: Run, item: int) -> Indices:
    """The intents that an item serves. They are numbered from 0."""
    column = run.intents.column
    return column.codes[column.offsets[item] : column.offsets[item + 1]]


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
    return run.intents.chance
