"""Caps and quotas as one word for each attribute value, so that an item is judged in a few loads.

Bit c says that cap c has no room for the value in the slot at hand. Bit 32 + q says that quota q,
and any later quota on the same value, wants it.
"""

import numpy as np

from slatewise.engine.column import Column, values_of
from slatewise.engine.job import Job
from slatewise.engine.key_table import find
from slatewise.engine.keys import Keys
from slatewise.engine.policy import MAX_RULES, Policy
from slatewise.engine.similarity.space import column_of
from slatewise.jit.arena import indices, ints, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Indices, InIntTable, Ints

# The columns of `Setup.caps` and `Setup.quotas`. SPAN is a cap's window or a quota's `within`.
ATTRIBUTE, HAS_VALUE, LOW, HIGH, COUNT, SPAN, SOFT, GROUP = range(8)
ANY_VALUE, NO_ITEM = -2, -1  # in place of a value's code


def rule_tables(policy: Policy) -> tuple[InIntTable, InIntTable]:
    """A policy's caps and quotas. A quota's GROUP is the first quota on its value."""

    def row(attribute: str, value: str | None, *rest: int) -> list[int]:
        return [policy.attributes.index(attribute), value is not None, *Keys.of([value or 0]).words[0], *rest]

    named = [(quota.attribute, quota.value) for quota in policy.quotas]
    caps = [row(cap.attribute, cap.value, cap.max_count, cap.window, cap.soft, 0) for cap in policy.caps]
    quotas = [
        row(*name, quota.min_count, quota.within, 0, named.index(name))
        for name, quota in zip(named, policy.quotas, strict=True)
    ]
    return np.array(caps, np.int64).reshape(-1, 8), np.array(quotas, np.int64).reshape(-1, 8)


class Rules(Struct):
    job: Job
    attributes: Ints  # those that rules name
    base: Ints  # by attribute: where its values start in `marks` and `tally`
    marks: Ints
    lasting: int  # the bits that no slot changes: quotas and bans
    hard: int  # a bit for each hard cap
    soft: int
    final: int  # hard caps on the whole slate: what they bar once, they bar for good
    cap_codes: Ints  # by cap: the code of its value
    quota_codes: Ints
    tally: Indices  # zeros, between calls of `caps.bar`
    barred: Indices  # the marks that it last set
    barred_count: int


@inline
def quota_bit(group: int) -> int:
    """The mark of a group of quotas."""
    return 1 << (MAX_RULES + group)


@inline
def column_for(rules: Rules, table: InIntTable, rule: int) -> Column:
    """The column that a cap or a quota reads."""
    return column_of(rules.job.space, table[rule, ATTRIBUTE])


@kernel
def _codes(rules: Rules, table: InIntTable) -> Ints:
    codes = ints(rules.job.arena, len(table))
    for rule in range(len(table)):
        code = find(column_for(rules, table, rule).table, table[rule, LOW], table[rule, HIGH])
        codes[rule] = code if table[rule, HAS_VALUE] else ANY_VALUE
        rules.base[table[rule, ATTRIBUTE]] = 1
    return codes


@kernel
def new_rules(job: Job) -> Rules:
    """The marks of an empty slate."""
    arena, caps, quotas = job.arena, job.setup.caps, job.setup.quotas
    rules = new(arena, Rules)
    rules.job, rules.base = job, zeroed(ints(arena, job.setup.attributes))
    rules.cap_codes, rules.quota_codes = _codes(rules, caps), _codes(rules, quotas)
    named, count, values = ints(arena, len(rules.base)), 0, 0
    for attribute in range(len(rules.base)):
        if rules.base[attribute]:
            named[count], rules.base[attribute] = attribute, values
            count, values = count + 1, values + column_of(job.space, attribute).table.size
    rules.attributes, rules.marks = named[:count], zeroed(ints(arena, values))
    rules.tally, rules.barred, rules.lasting = (
        zeroed(indices(arena, values)),
        indices(arena, values),
        -quota_bit(0),
    )
    for cap in range(len(caps)):
        rules.soft |= caps[cap, SOFT] << cap
        rules.hard |= (1 - caps[cap, SOFT]) << cap
        rules.final |= rules.hard & (caps[cap, SPAN] == 0) << cap
        if caps[cap, COUNT] == 0 and rules.cap_codes[cap] >= 0:
            rules.marks[rules.base[caps[cap, ATTRIBUTE]] + rules.cap_codes[cap]] |= 1 << cap
            rules.lasting |= 1 << cap
    for quota in range(len(quotas)):
        if rules.quota_codes[quota] >= 0:
            rules.marks[rules.base[quotas[quota, ATTRIBUTE]] + rules.quota_codes[quota]] |= quota_bit(
                quotas[quota, GROUP]
            )
    return rules


@kernel
def marks_of(rules: Rules, item: int) -> int:
    """The marks of all of an item's values together."""
    marks = 0
    for attribute in rules.attributes:
        column, base = column_of(rules.job.space, attribute), rules.base[attribute]
        for position in values_of(column, item):
            marks |= rules.marks[base + column.codes[position]]
    return marks
