"""Makes λ mean the same for encoders whose vectors all point much the same way.

Under e5 unrelated texts have a cosine of 0.8 and close ones 0.9, where MiniLM gives 0.1 and 0.6. The
first would hardly diversify, so `robust` gives its similarities more weight.
"""

import math

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.space import Space, compare
from slatewise.jit.arena import Arena, floats, indices
from slatewise.jit.kernel import kernel
from slatewise.jit.types import Indices

_USUAL_DEVIATION = 0.18  # This is how much similarities vary among well-spread vectors.
_MOST_STRETCH = 10.0
_SAMPLED = 16  # So many items are each compared with TILE others.


@kernel
def measure_cone(arena: Arena, space: Space, leaders: Indices) -> tuple[float, float]:
    """How many times more a similarity should weigh, and how similar two unrelated items are.

    Both come from a fixed sample of pairs of the `leaders`. They are 1 and 0 where there is no cone.

    Similarities that are alike but low, as among orthogonal vectors or sparse tags, are no cone: there,
    two copies of an item still stand out. So the stretch is 1 until the mean similarity passes 1/3.
    """
    items, count = indices(arena, len(leaders)), 0
    for item in leaders:
        items[count] = item
        count += space.present[item]
    half = count // 2
    if half <= TILE:
        return 1.0, 0.0
    # Items at even places meet items at odd places, so none meets itself.
    left, right = indices(arena, _SAMPLED), indices(arena, TILE * _SAMPLED)
    for sample in range(_SAMPLED):
        left[sample] = items[2 * (sample * half // _SAMPLED)]
        for partner in range(TILE):
            other = (sample + 3 * partner + 1) % _SAMPLED
            right[TILE * sample + partner] = items[2 * (other * half // _SAMPLED) + 1]
    similarities, mean, variance = floats(arena, len(right)), 0.0, 0.0
    compare(space, left, right, similarities)
    for similarity in similarities:
        mean += similarity / len(right)
    if not 1 / 3 < mean < 0.9999:  # Copies of one vector, or long vectors under `dot`, are no cone.
        return 1.0, 0.0
    for similarity in similarities:
        variance += (similarity - mean) ** 2 / len(right)
    stretch = max(1.0, min(_USUAL_DEVIATION / math.sqrt(variance), 2 * mean / (1 - mean), _MOST_STRETCH))
    return stretch, min(1 - 1 / stretch, mean)
