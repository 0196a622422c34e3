"""The types that a user may want, how likely each is, and each item's probability of pleasing them."""

import math

from slatewise.engine.kernels.attribute import Column, values_of
from slatewise.jit.arena import Arena, filled, floats, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices, InFloats, Ints

# Unless the request gives them, success probabilities rise with relevance over this range.
LOWEST_PROBABILITY, PROBABILITY_SPAN = 0.05, 0.45

SMOOTHING = 0.01
"""The share of the target that is mixed into a slate's shares, so that their divergence is finite."""


class ValueModel(Struct):
    """What the policy says of an item's value to a user who wants its type. See `kernels.utility`."""

    capacity: int
    bernoulli: bool
    mean: float
    tail: float
    exponent: float


class Intents(Struct):
    """Types are the codes of `column`, and after them any intents that no item has."""

    column: Column
    values: ValueModel
    likelihood: Floats  # By type. They sum to 1, or are all 0 when no item has a type.
    target: Floats  # By type: the share that the policy's homogeneity asks for.
    probabilities: Floats  # By item.
    given_probabilities: InFloats  # The request's, for the candidates and the history. Either may be empty.
    given_history_probabilities: InFloats


@inline
def share_of(column: Column, item: int) -> float:
    """How much of an item goes to each of its types."""
    return 1 / max(len(values_of(column, item)), 1)


@kernel
def add_shares(column: Column, item: int, weight: float, shares: Floats) -> None:
    """Split `weight` evenly among an item's types."""
    each = weight * share_of(column, item)
    for position in values_of(column, item):
        shares[column.codes[position]] += each


@kernel
def _scale_to_one(weights: Floats) -> bool:
    total = 0.0
    for weight in weights:
        total += weight
    if total > 0:
        for index in range(len(weights)):
            weights[index] /= total
    return total > 0


@kernel
def divergence(target: Floats, counts: Floats, size: int) -> float:
    """KL(target ‖ smoothed shares) of a slate of `size` items with `counts` of each type (Steck 2018)."""
    total = 0.0
    for kind in range(len(target)):
        if target[kind] > 0 and counts[kind] > 0:
            smoothed = (1 - SMOOTHING) * counts[kind] / size + SMOOTHING * target[kind]
            total += target[kind] * math.log(target[kind] / smoothed)
        else:
            total -= target[kind] * math.log(SMOOTHING)
    return total


@kernel
def complete_likelihoods(arena: Arena, intents: Intents, pool: Indices, scaled: Floats, gamma: float) -> None:
    """Derive the likelihoods if the request gave none, and from them the target."""
    if len(intents.likelihood) == 0:
        intents.likelihood = zeroed(floats(arena, intents.column.table.size))
        for item in pool:
            add_shares(intents.column, item, scaled[item], intents.likelihood)
    if not _scale_to_one(intents.likelihood):
        for item in pool:
            add_shares(intents.column, item, 1.0, intents.likelihood)
        _scale_to_one(intents.likelihood)
    likelihood, likeliest = intents.likelihood, 0.0
    for each in likelihood:
        likeliest = max(likeliest, each)
    intents.target = floats(arena, len(likelihood))
    for kind in range(len(likelihood)):
        intents.target[kind] = (likelihood[kind] / likeliest) ** gamma if likelihood[kind] > 0 else 0.0
    _scale_to_one(intents.target)


@kernel
def complete_probabilities(
    arena: Arena, intents: Intents, pool: Indices, scaled: Floats, source: Ints
) -> None:
    """Derive the probabilities that the request did not give. They are 1 unless values are Bernoulli."""
    count, given = len(scaled), intents.given_probabilities
    derived = intents.probabilities = floats(arena, len(source))
    if not intents.values.bernoulli:
        filled(derived, 1.0)
        return
    for item in range(count):
        derived[item] = given[item] if len(given) else LOWEST_PROBABILITY + PROBABILITY_SPAN * scaled[item]
    if len(source) == count:
        return
    mean = 0.0  # It stands in for an item of the history that is no candidate.
    for item in pool:
        mean += derived[item] / len(pool)
    for item in range(count, len(source)):
        if len(intents.given_history_probabilities):
            derived[item] = intents.given_history_probabilities[item - count]
        else:
            derived[item] = derived[source[item]] if source[item] >= 0 else mean
