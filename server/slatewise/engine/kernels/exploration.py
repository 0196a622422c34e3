"""Draws a slot's item from the allowed candidates, in proportion to exp(gain / temperature).

A candidate whose gain is far below the best has a probability of exactly 0. So only those near the best
need exact gains, and selection stays lazy.
"""

import math

from slatewise.engine.kernels.context import FINITE, charge, random_bits
from slatewise.engine.kernels.lazy_greedy import LazyGreedy, make_exact_down_to, passes_costly_rules
from slatewise.engine.kernels.max_tree import items_reaching, reopen
from slatewise.jit.bits import trailing_zeros, without_lowest
from slatewise.jit.kernel import kernel
from slatewise.jit.simd import WIDTH
from slatewise.jit.types import Floats, Indices

_REACH = 20  # So many temperatures below the best, a candidate would be 2e-9 times as likely.


@kernel
def draw(greedy: LazyGreedy, best: int, items: Indices, weights: Floats) -> tuple[int, float]:
    """The drawn item and its probability. `best` has the highest gain, and the two arrays are scratch."""
    context, tree, logarithmic = greedy.context, greedy.tree, greedy.run.logarithmic
    temperature = context.policy.temperature
    best_gain = math.exp(tree.gain[best]) if logarithmic else tree.gain[best]
    lowest = max(best_gain - _REACH * temperature, -FINITE)
    if logarithmic:
        lowest = min(math.log(lowest), tree.gain[best]) if lowest > 0 else -FINITE
    make_exact_down_to(greedy, lowest)

    count, total = 0, 0.0
    for block in range(len(tree.open)):
        reaching = items_reaching(tree, block, lowest) if tree.block_max[block] >= lowest else 0
        while reaching:
            item, reaching = block * WIDTH + trailing_zeros(reaching), without_lowest(reaching)
            if passes_costly_rules(greedy, item):
                gain = math.exp(tree.gain[item]) if logarithmic else tree.gain[item]
                items[count], weights[count] = item, math.exp((gain - best_gain) / temperature)
                total += weights[count]
                count += 1
    charge(context, 20 * count + len(tree.open))
    if tree.any_aside:
        reopen(tree)

    # The position in the timeline picks the random number, so pages of one seed join up.
    left = total * random_bits(context.seed, context.history + context.slot) / 2**53
    chosen = 0
    while chosen < count - 1 and left >= weights[chosen]:
        left -= weights[chosen]
        chosen += 1
    return int(items[chosen]), float(weights[chosen] / total)
