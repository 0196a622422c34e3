"""The objective of Peng et al.: Σ p_t E[the sum of the best c values among the slate's items of type t].

One more item of type t raises the sum by p_t times:

- with Bernoulli values, its chance times P(fewer than c of the type's items please);
- with a type of a < c items, the distribution's mean;
- otherwise E[(X - Y)⁺], where Y is the c-th best of the a values. For all four distributions that is
  `tail` x E[V^`exponent`], where V = P(X > Y) is Beta(c, a - c + 1), so that each further item
  multiplies it by a / (a + `exponent`).

Rises shrink geometrically, so they are kept as logarithms too.
"""

import math

from slatewise.engine.column import values_of
from slatewise.engine.intents.model import Intents, Values
from slatewise.engine.policy import Policy
from slatewise.jit.arena import Arena, floats, ints, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Packed, Struct
from slatewise.jit.types import Floats, Ints

LOG_ZERO = -1e300


def values_of_policy(policy: Policy) -> Packed:
    """The `Values` of a policy's distribution."""
    shape = policy.value_shape or 1.0
    if policy.value_distribution == "pareto":
        mean, tail, exponent = shape / (shape - 1), 1 / (shape - 1), 1 - 1 / shape
    elif policy.value_distribution == "beta":
        mean, tail, exponent = 1 / (1 + shape), 1 / (1 + shape), 1 + 1 / shape
    elif policy.value_distribution == "uniform":
        mean, tail, exponent = 0.5, 0.5, 2.0
    else:
        mean, tail, exponent = 1.0, 1.0, 1.0
    bernoulli = policy.value_distribution == "bernoulli"
    return Packed(
        Values, capacity=policy.capacity, bernoulli=bernoulli, mean=mean, tail=tail, exponent=exponent
    )


class Worth(Struct):
    """What one more item of each type is worth, given the items added so far."""

    intents: Intents
    rise: Floats  # by type, for a chance of 1
    log_rise: Floats
    count: Ints  # by type
    depth: int  # the capacity, or less where it cannot be reached
    pleased: Floats  # `depth` numbers a type: P(j of its items please | fewer than c do)


@kernel
def forget(worth: Worth) -> None:
    """Go back to an empty slate."""
    zeroed(worth.count)
    for kind in range(len(worth.rise)):
        worth.rise[kind] = worth.intents.likelihood[kind] * worth.intents.values.mean
        worth.log_rise[kind] = math.log(worth.rise[kind])


@kernel
def new_worth(arena: Arena, intents: Intents, most: int) -> Worth:
    """The worth of each type on an empty slate that will hold at most `most` items."""
    worth, kinds = new(arena, Worth), len(intents.likelihood)
    worth.intents = intents
    worth.rise, worth.log_rise, worth.count = floats(arena, kinds), floats(arena, kinds), ints(arena, kinds)
    worth.depth = min(intents.values.capacity, most + 1)
    worth.pleased = floats(arena, kinds * worth.depth if intents.values.bernoulli else 0)
    forget(worth)
    return worth


@inline
def _still_unsated(worth: Worth, kind: int, chance: float) -> float:
    """P(fewer than c items please with one more | fewer than c did without it)."""
    pleased = worth.pleased[kind * worth.depth : (kind + 1) * worth.depth]
    if worth.count[kind] == 1:
        zeroed(pleased)[0] = 1.0
    total = fewer = 0.0
    for count in range(len(pleased)):
        fewer, pleased[count] = pleased[count], pleased[count] * (1 - chance) + fewer * chance
        total += pleased[count]
    for count in range(len(pleased) if total > 0 else 0):
        pleased[count] /= total
    return min(total, 1.0) if worth.count[kind] >= worth.depth else 1.0


@kernel
def observe(worth: Worth, item: int) -> None:
    """Add an item to the slate."""
    column, values = worth.intents.column, worth.intents.values
    for position in values_of(column, item):
        kind = column.codes[position]
        worth.count[kind] += 1
        count, factor = worth.count[kind], 1.0
        if values.bernoulli:
            factor = _still_unsated(worth, kind, worth.intents.chance[item])
        elif count >= values.capacity:
            factor = count / (count + values.exponent)
            factor *= values.tail / values.mean if count == values.capacity else 1.0
        worth.rise[kind] *= factor
        worth.log_rise[kind] += math.log(factor)


@inline
def rise_of(worth: Worth, item: int) -> float:
    """How much an item would raise the objective."""
    column, total = worth.intents.column, 0.0
    for position in values_of(column, item):
        total += worth.rise[column.codes[position]]
    return float(worth.intents.chance[item] * total)


@kernel
def log_rise_of(worth: Worth, item: int) -> float:
    """The logarithm of `rise_of`, which does not underflow."""
    column, largest, total = worth.intents.column, LOG_ZERO, 0.0
    for position in values_of(column, item):
        largest = max(largest, worth.log_rise[column.codes[position]])
    for position in values_of(column, item):
        total += math.exp(worth.log_rise[column.codes[position]] - largest)
    return max(LOG_ZERO, largest + math.log(total * worth.intents.chance[item]))
