"""Conditions on the attributes of a request, for the fallback. They mean what they do to the server."""

import math
from collections.abc import Iterable
from itertools import islice

from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.values import spelling
from slatewise_client.v1 import rerank_pb2 as pb

Columns = dict[str, list[list[str]]]
"""By attribute, each item's values in their one spelling."""

_BOUNDS = {"at_least": float.__ge__, "at_most": float.__le__, "above": float.__gt__, "below": float.__lt__}


def read_columns(items: pb.Items, names: Iterable[str]) -> Columns:
    """Those of the named attributes that the items have."""
    return {name: _values_by_item(items.attributes[name]) for name in names if name in items.attributes}


def _values_by_item(column: pb.Attribute) -> list[list[str]]:
    given = [*column.values, *("" if math.isnan(number) else number for number in column.numbers)]
    spellings = {value: spelling(value) for value in set(given)}
    values = map(spellings.__getitem__, given)
    return [list(filter(None, islice(values, size))) for size in column.counts or [1] * len(given)]


def meeting(conditions: Iterable[pb.Condition], columns: Columns, count: int) -> list[bool]:
    """For each of `count` items, whether it meets all the conditions."""
    met = [True] * count
    for condition in conditions:
        column = columns[condition.attribute]
        wanted = set(map(spelling, condition.any_of)) or _within_bounds(condition, column)
        negate, or_missing = condition.negate, condition.or_missing
        for item, values in enumerate(column):
            met[item] &= wanted.isdisjoint(values) == negate if values else or_missing
    return met


def _within_bounds(condition: pb.Condition, column: list[list[str]]) -> set[str]:
    numbers = {}
    for values in column:
        for value in values:
            try:
                numbers[value] = float(value)
            except ValueError:
                raise InvalidInput(
                    f"a bound needs numbers, but attributes[{quoted(condition.attribute)}] has the text "
                    + quoted(value)
                ) from None
    for field, bound in condition.ListFields():
        if holds := _BOUNDS.get(field.name):
            numbers = {value: number for value, number in numbers.items() if holds(number, bound)}
    return set(numbers)


def check_conditions(name: str, conditions: Iterable[pb.Condition]) -> None:
    """Refuse a rule whose conditions say nothing, or two things at once."""
    for condition in conditions:
        has_bound = any(field.name in _BOUNDS for field, _ in condition.ListFields())
        if not condition.attribute or has_bound == bool(condition.any_of):
            raise InvalidInput(f"{name}: a condition needs an attribute, and either any_of or bounds")
