"""The objective of Peng et al.: Σ p_t E[the sum of the best c values among the slate's items of type t].

One more item of type t raises the sum by p_t times:

- with Bernoulli values, its success probability times P(fewer than c of the type's items please);
- while the slate has a < c items of the type, the distribution's mean;
- otherwise E[(X - Y)⁺], where Y is the c-th best of the a values. For all four distributions that is
  `tail` x E[V^`exponent`], where V = P(X > Y) is Beta(c, a - c + 1), so that each further item
  multiplies it by a / (a + `exponent`).

Marginal gains shrink geometrically, so they are kept as logarithms too.
"""

import math

from slatewise.engine.kernels.attribute import values_of
from slatewise.engine.kernels.intents import Intents, ValueModel
from slatewise.jit.arena import Arena, floats, ints, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Packed, Struct
from slatewise.jit.types import Floats, Ints

VALUE_DISTRIBUTIONS = ("bernoulli", "uniform", "beta", "exponential", "pareto")
LOG_ZERO = -1e300


def value_model(distribution: str, shape: float, capacity: int) -> Packed:
    """The `ValueModel` of one of the VALUE_DISTRIBUTIONS."""
    if distribution == "pareto":
        mean, tail, exponent = shape / (shape - 1), 1 / (shape - 1), 1 - 1 / shape
    elif distribution == "beta":
        mean, tail, exponent = 1 / (1 + shape), 1 / (1 + shape), 1 + 1 / shape
    elif distribution == "uniform":
        mean, tail, exponent = 0.5, 0.5, 2.0
    else:
        mean, tail, exponent = 1.0, 1.0, 1.0
    bernoulli = distribution == "bernoulli"
    return Packed(ValueModel, capacity=capacity, bernoulli=bernoulli, mean=mean, tail=tail, exponent=exponent)


class Utility(Struct):
    """The marginal gain of one more item of each type, given the items added so far."""

    intents: Intents
    gain: Floats  # By type, for a success probability of 1.
    log_gain: Floats
    count: Ints  # By type.
    depth: int  # The capacity, or less where the slate is too short to reach it.
    pleased: Floats  # For each type and j < `depth`: P(j of its items please | fewer than c do).


@kernel
def clear(utility: Utility) -> None:
    """Go back to an empty slate."""
    zeroed(utility.count)
    for kind in range(len(utility.gain)):
        utility.gain[kind] = utility.intents.likelihood[kind] * utility.intents.values.mean
        utility.log_gain[kind] = math.log(utility.gain[kind])


@kernel
def new_utility(arena: Arena, intents: Intents, most: int) -> Utility:
    """The utility of an empty slate that will hold at most `most` items."""
    utility, kinds = new(arena, Utility), len(intents.likelihood)
    utility.intents = intents
    utility.gain, utility.log_gain = floats(arena, kinds), floats(arena, kinds)
    utility.count = ints(arena, kinds)
    utility.depth = min(intents.values.capacity, most + 1)
    utility.pleased = floats(arena, kinds * utility.depth if intents.values.bernoulli else 0)
    clear(utility)
    return utility


@inline
def _still_below_capacity(utility: Utility, kind: int, probability: float) -> float:
    """P(fewer than c items please with one more | fewer than c did without it)."""
    pleased = utility.pleased[kind * utility.depth : (kind + 1) * utility.depth]
    if utility.count[kind] == 1:
        zeroed(pleased)[0] = 1.0
    total = fewer = 0.0
    for count in range(len(pleased)):
        fewer, pleased[count] = pleased[count], pleased[count] * (1 - probability) + fewer * probability
        total += pleased[count]
    if total > 0:
        for count in range(len(pleased)):
            pleased[count] /= total
    return min(total, 1.0) if utility.count[kind] >= utility.depth else 1.0


@kernel
def add_item(utility: Utility, item: int) -> None:
    """Add an item to the slate."""
    column, values = utility.intents.column, utility.intents.values
    for position in values_of(column, item):
        kind = column.codes[position]
        utility.count[kind] += 1
        count, factor = utility.count[kind], 1.0
        if values.bernoulli:
            factor = _still_below_capacity(utility, kind, utility.intents.probabilities[item])
        elif count >= values.capacity:
            factor = count / (count + values.exponent)
            factor *= values.tail / values.mean if count == values.capacity else 1.0
        utility.gain[kind] *= factor
        utility.log_gain[kind] += math.log(factor)


@inline
def marginal_gain(utility: Utility, item: int) -> float:
    """How much an item would raise the objective."""
    column, total = utility.intents.column, 0.0
    for position in values_of(column, item):
        total += utility.gain[column.codes[position]]
    return float(utility.intents.probabilities[item] * total)


@kernel
def log_marginal_gain(utility: Utility, item: int) -> float:
    """The logarithm of `marginal_gain`, which does not underflow."""
    column, largest, total = utility.intents.column, LOG_ZERO, 0.0
    for position in values_of(column, item):
        largest = max(largest, utility.log_gain[column.codes[position]])
    for position in values_of(column, item):
        total += math.exp(utility.log_gain[column.codes[position]] - largest)
    return max(LOG_ZERO, largest + math.log(total * utility.intents.probabilities[item]))
