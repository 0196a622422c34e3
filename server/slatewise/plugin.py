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
    "ints",
    "kernel",
    "new",
    "slides",
    "values_of",
    "vectors_of",
    "window",
    "zeroed",
]
