"""Turns conditions and numeric attributes into one column each, before selection starts."""

import math

from slatewise.engine.kernels.attribute import span_of
from slatewise.engine.kernels.context import Context, item_set, numbers_of
from slatewise.engine.kernels.ingest import NO_SOURCE, OWN
from slatewise.engine.kernels.keys import EMPTY_TEXT, value_key
from slatewise.jit.kernel import entry, inline, kernel
from slatewise.jit.struct import Struct, at
from slatewise.jit.types import Bytes, InFloats, InInts, InIntTable


class ConditionParams(Struct):
    item_set: int  # The list of conditions that this one is part of.
    any_of: InIntTable  # Keys, in ascending order. Without any, the bounds apply.
    lowest: float
    highest: float
    negate: bool
    or_missing: bool


@inline
def _is_among(keys: InIntTable, low: int, high: int) -> bool:
    first, last = 0, len(keys) - 1
    while first < last:
        middle = (first + last) // 2
        if (keys[middle, 0], keys[middle, 1]) < (low, high):
            first = middle + 1
        else:
            last = middle
    return bool((keys[first, 0] == low) & (keys[first, 1] == high))


@kernel
def _test(
    condition: ConditionParams,
    words: InIntTable,
    numbers: InFloats,
    offsets: InInts,
    first: int,
    members: Bytes,
) -> None:
    """Clear `members[i]` if item `first` + i of an attribute fails. Only `words` or `numbers` is read."""
    any_of, lowest, highest = condition.any_of, condition.lowest, condition.highest
    negate, or_missing, size = condition.negate, condition.or_missing, max(len(words), len(numbers))
    if len(offsets) == 0 and len(any_of) == 0:  # With one number per item, this loop vectorises.
        for index, number in enumerate(numbers[first : first + len(members)]):
            found = (lowest <= number) & (number <= highest)
            members[index] &= or_missing if math.isnan(number) else found != negate
        return
    for index in range(len(members)):
        start, end = span_of(offsets, first + index)
        has_value = found = False
        for position in range(max(start, 0), min(end, size)):
            if len(any_of):
                low, high = value_key(words[position, 0], words[position, 1])
                has_value |= high != EMPTY_TEXT
                found |= _is_among(any_of, low, high)
            else:
                has_value |= not math.isnan(numbers[position])
                found |= (lowest <= numbers[position]) & (numbers[position] <= highest)
        members[index] &= found != negate if has_value else or_missing


@entry
def apply_to_candidates(
    address: int, params: int, words: InIntTable, numbers: InFloats, offsets: InInts
) -> None:
    """Take the candidates that fail a condition out of its item set."""
    context, condition = at(address, Context), at(params, ConditionParams)
    _test(condition, words, numbers, offsets, 0, item_set(context, condition.item_set)[: len(context.scores)])


@entry
def apply_to_history(
    address: int,
    params: int,
    words: InIntTable,
    numbers: InFloats,
    offsets: InInts,
    history_words: InIntTable,
    history_numbers: InFloats,
    history_offsets: InInts,
    history_source: int,
) -> None:
    """Take the items of history that fail a condition out of its item set."""
    context, condition = at(address, Context), at(params, ConditionParams)
    members = item_set(context, condition.item_set)[len(context.scores) :]
    for index, matched in enumerate(context.space.source[len(context.scores) :]):
        if matched >= 0 and history_source != OWN:
            _test(condition, words, numbers, offsets, matched, members[index : index + 1])
        elif history_source != NO_SOURCE:
            _test(
                condition, history_words, history_numbers, history_offsets, index, members[index : index + 1]
            )
        else:
            members[index] &= condition.or_missing


@inline
def _largest_number(numbers: InFloats, offsets: InInts, item: int) -> float:
    start, end = span_of(offsets, item)
    largest = math.nan
    for number in numbers[start:end]:
        largest = number if number > largest or math.isnan(largest) else largest
    return largest


@entry
def attach_numbers(address: int, column: int, numbers: InFloats, offsets: InInts) -> None:
    """Give each candidate its largest number, or NaN. An item of history gets that of its candidate."""
    context = at(address, Context)
    by_item = numbers_of(context, column)
    for item, candidate in enumerate(context.space.source):
        by_item[item] = math.nan if candidate < 0 else _largest_number(numbers, offsets, candidate)


@entry
def attach_history_numbers(
    address: int, column: int, numbers: InFloats, offsets: InInts, source: int
) -> None:
    """Give the history the numbers that it brought, or that the catalog supplied."""
    context = at(address, Context)
    by_item, count = numbers_of(context, column), len(context.scores)
    for index, matched in enumerate(context.space.source[count:]):
        if source == OWN or matched < 0:
            by_item[count + index] = _largest_number(numbers, offsets, index)
