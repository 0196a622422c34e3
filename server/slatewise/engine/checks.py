"""Checks on a request's own columns. No kernel sees an array whose length has not been through here."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.job import first_outside
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Limits
from slatewise.engine.request import Items, Request
from slatewise.engine.settings import checker, whole
from slatewise_client.model.errors import wrong_length

_position = checker(Annotated[int, whole(1)])


def item_name(items: Items, index: int) -> str:
    """How messages refer to an item."""
    return f"item {index}" if items.ids is None else f"item {index} (id {quoted(items.ids.text(index))})"


def check_items(items: Items, count: int, prefix: str, limits: Limits) -> None:
    """The columns of candidates or of history, except attributes, which are checked when they are read."""
    if items.ids is not None and len(items.ids.words) != count:
        raise wrong_length(f"{prefix}ids", len(items.ids), count)
    if (vectors := items.embeddings) is not None:
        if len(vectors.data if vectors.rows is None else vectors.rows) != count:
            raise wrong_length(f"{prefix}embeddings", len(vectors), count)
        if vectors.dim > limits.max_dimensions or (count and not vectors.dim):
            limits.check(f"{prefix}embeddings.dim", vectors.dim, "max_dimensions")
            raise InvalidInput(f"{prefix}embeddings.dim: must be at least 1")
    if (matrix := items.similarity_matrix) is not None:
        if prefix:
            raise InvalidInput(f"{prefix}similarity_matrix: only candidates have one")
        if (len(matrix), matrix.dim) != (count, count) and len(matrix) + count:
            raise InvalidInput(
                f"similarity_matrix: must be {count} x {count}, not {len(matrix)} x {matrix.dim}"
            )
    if (chances := items.success_probabilities) is not None:
        field = f"{prefix}success_probabilities"
        if len(chances) != count:
            raise wrong_length(field, len(chances), count)
        if (index := first_outside.call(chances, 0.0, 1.0)) >= 0:
            raise InvalidInput(
                f"{field}: {item_name(items, index)} has {chances[index]}, which is not in [0, 1]"
            )


def history_length(history: Items, limits: Limits) -> int:
    """How many items were shown, once their columns agree on it."""
    count = 0 if history.ids is None else len(history.ids)
    if history.ids is None and (history.embeddings or history.attributes or history.scores is not None):
        raise InvalidInput("history: needs ids")
    limits.check("history", count, "max_history")
    check_items(history, count, "history.", limits)
    return count


def sorted_pins(request: Request, limits: Limits) -> tuple[Keys, NDArray[np.int64]]:
    """The pins' ids and their slots from 0, by ascending slot."""
    limits.check("pins", len(request.pins), "max_pins")
    taken: dict[int, str | int] = {}
    for index, (item, given) in enumerate(request.pins):
        position = _position(f"pins[{index}].position", given)
        if request.k is not None and position > request.k:
            raise InvalidInput(f"pins: {quoted(item)} is pinned at {position}, beyond k = {request.k}")
        if position in taken:
            raise InvalidInput(
                f"pins: {quoted(taken[position])} and {quoted(item)} are both pinned at {position}"
            )
        taken[position] = item
    positions = sorted(taken)
    return Keys.of([taken[position] for position in positions], "pins"), np.array(positions, np.int64) - 1


def likelihoods(intents: Mapping[str, float]) -> tuple[Keys, NDArray[np.float64]]:
    """The intents' names, and their weights over the largest. Sorted, so that sums round alike each time."""
    names = sorted(intents, key=str)
    weights, largest = [], 0.0
    for name in names:
        weight = intents[name]
        if not (type(weight) is float or isinstance(weight, Real)) or not 0.0 <= weight < math.inf:
            raise InvalidInput(
                f"intents: {quoted(name)} has {quoted(weight)}; it must be finite and at least 0"
            )
        weights.append(weight)
        largest = weight if weight > largest else largest
    if largest == 0:
        raise InvalidInput("intents: at least one must be above 0")
    return Keys.of(names, "intents"), np.array([weight / largest for weight in weights], np.float64)
