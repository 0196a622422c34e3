"""Turns a condition on an attribute into a column of booleans, before selection starts."""

from slatewise.engine.kernels.attribute import span_of
from slatewise.engine.kernels.context import Context, item_set
from slatewise.engine.kernels.ingest import NO_SOURCE, OWN
from slatewise.engine.kernels.keys import EMPTY_TEXT, value_key
from slatewise.jit.kernel import entry, inline
from slatewise.jit.struct import Struct, at
from slatewise.jit.types import InInts, InIntTable


class ConditionParams(Struct):
    item_set: int  # The list of conditions that this one is part of.
    any_of: InIntTable  # Keys, in ascending order.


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


@inline
def _holds(condition: ConditionParams, words: InIntTable, offsets: InInts, item: int) -> bool:
    start, end = span_of(offsets, item)
    found = False
    for position in range(start, min(end, len(words))):
        if words[position, 1] != EMPTY_TEXT:
            low, high = value_key(words[position, 0], words[position, 1])
            found |= _is_among(condition.any_of, low, high)
    return found


@entry
def apply_condition(
    address: int,
    condition_address: int,
    words: InIntTable,
    offsets: InInts,
    history_words: InIntTable,
    history_offsets: InInts,
    history_source: int,
) -> None:
    """Take the items that fail a condition out of its item set."""
    context, condition = at(address, Context), at(condition_address, ConditionParams)
    members, count = item_set(context, condition.item_set), len(context.scores)
    for item in range(count):
        members[item] &= _holds(condition, words, offsets, item)
    for index, matched in enumerate(context.space.source[count:]):
        if matched >= 0 and history_source != OWN:
            holds = _holds(condition, words, offsets, matched)
        else:
            holds = history_source != NO_SOURCE and _holds(condition, history_words, history_offsets, index)
        members[count + index] &= holds
