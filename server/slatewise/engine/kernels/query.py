"""Compares the candidates with a query, which a context holds as its one item of history."""

import math

from slatewise.engine.kernels.context import Context
from slatewise.engine.kernels.scoring import find_missing_vectors
from slatewise.engine.kernels.space import compare_with
from slatewise.jit.arena import filled, floats, indices
from slatewise.jit.kernel import entry
from slatewise.jit.struct import at
from slatewise.jit.types import Floats


@entry
def compare_with_query(address: int, scores: Floats) -> None:
    """Write each candidate's similarity to the query, or -inf if it has no vector."""
    context, query = at(address, Context), len(scores)
    find_missing_vectors(context)
    present, count = indices(context.arena, len(scores)), 0
    for item in range(len(scores)):
        present[count] = item
        count += context.space.present[item]
    similarities = floats(context.arena, count)
    compare_with(context.space, present[:count], query, similarities)
    filled(scores, -math.inf)
    for index in range(count):
        scores[present[index]] = similarities[index]
