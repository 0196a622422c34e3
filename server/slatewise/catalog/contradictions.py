"""Find slots and quotas whose items are all barred by the policy's filters and caps of 0.

A `Policy` refuses the plainest cases, such as a ban on the very value that a slot names. The others are
found here, because a server must go on loading a config that has one: its slates only get a note.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slatewise.catalog.interface import OpenCatalog
from slatewise.engine import pipeline
from slatewise.engine.columns import Labels
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.engine.request import Found, Items, Request
from slatewise.engine.rules.base import Condition, Rule
from slatewise.engine.rules.caps import Cap
from slatewise.engine.rules.filters import Filter
from slatewise.engine.rules.quotas import Quota
from slatewise.engine.rules.slots import Slot
from slatewise_client.model.errors import quoted
from slatewise_client.model.matching import BOOLEAN_WORDS, ValueMatcher
from slatewise_client.model.slate import NoteCode


class Contradiction(NamedTuple):
    """A slot or a quota, and why it cannot be met."""

    rule: str
    cause: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.cause}"


def contradictions(policy: Policy) -> Iterator[Contradiction]:
    """Those that hold whatever the items are."""
    for name, rule in _needing(policy).items():
        if barring := _ruled_out_by(rule.conditions, _barring(policy)):
            yield Contradiction(name, f"no item can match it, since {_bar(barring)} them")


def likely_contradictions(policy: Policy) -> Iterator[Contradiction]:
    """Those that hold unless items have several values: a filter for posts, and a slot for adverts."""
    filters = {name: rule for name, rule in _barring(policy).items() if isinstance(rule, Filter)}
    for name, rule in _needing(policy).items():
        for filter_name, kept in filters.items():
            if any(_name_other_values(each, kept) for each in rule.conditions):
                several = f"several values of {quoted(kept.attribute)}"
                yield Contradiction(name, f"{filter_name} bars all its items but those with {several}")


def contradictions_in(policy: Policy, catalog: OpenCatalog, sent: Collection[str]) -> Iterator[Contradiction]:
    """Those that hold for the catalog's items: it has some that match, and every one of them is barred.

    Rules on an attribute that is `sent` with requests are left out, since the catalog's values do not count.
    """
    held = set(catalog.attributes or ()).difference(sent)
    barring = {name: rule for name, rule in _barring(policy).items() if held.issuperset(rule.attributes)}
    for name, rule in _needing(policy).items():
        if not (barring and held.issuperset(rule.attributes)):
            continue
        if _can_fill(rule, barring.values(), catalog) or not _can_fill(rule, [], catalog):
            continue
        alone = [each for each in barring if not _can_fill(rule, [barring[each]], catalog)]
        yield Contradiction(name, f"{_bar(alone[:1] or barring)} every item of the catalog that matches it")


def _needing(policy: Policy) -> dict[str, Rule]:
    return {name: rule for name, rule in policy.rules.items() if isinstance(rule, Slot | Quota)}


def _barring(policy: Policy) -> dict[str, Rule]:
    return {
        name: rule
        for name, rule in policy.rules.items()
        if isinstance(rule, Filter) or (isinstance(rule, Cap) and rule.hard and rule.max_count == 0)
    }


def _bar(names: Collection[str]) -> str:
    return " and ".join(names) + (" bars" if len(names) == 1 else " bar")


def _opposite(condition: Condition) -> Condition:
    return replace(condition, negate=not condition.negate, or_missing=not condition.or_missing)


def _names_values(condition: Condition) -> bool:
    """Whether an item must have one of its values to meet it."""
    return bool(condition.any_of) and not (condition.negate or condition.or_missing)


def _matched_values(condition: Condition) -> set[str]:
    """Every value that it matches, such as `yes` and `1` for `true`."""
    return {value for (value,) in ValueMatcher(condition.any_of, is_ban=False).runs}


def _name_other_values(needed: Condition, kept: Condition) -> bool:
    """Whether an item would need two values of one attribute to meet both."""
    return (
        needed.attribute == kept.attribute
        and _names_values(needed)
        and _names_values(replace(kept, or_missing=False))
        and _matched_values(needed).isdisjoint(_matched_values(kept))
    )


def _ruled_out_by(needed: Sequence[Condition], barring: Mapping[str, Rule]) -> list[str]:
    """The rules that, alone or together, bar every item that meets these conditions."""
    banned: dict[Condition, dict[str, str]] = {each: {} for each in needed if _names_values(each)}
    for name, rule in barring.items():
        if isinstance(rule, Filter) and any(_are_opposite_booleans(each, rule) for each in needed):
            return [name]
        # The rule bars the items that meet all of these. Some follow from what is needed.
        barred = [_opposite(rule.conditions[0])] if isinstance(rule, Filter) else rule.conditions
        left = [bar for bar in barred if not any(_implies(each, bar) for each in needed)]
        if not left:
            return [name]
        if len(left) == 1 and left[0].any_of and not left[0].negate:  # It may ban some of the needed values.
            ban = ValueMatcher(left[0].any_of, is_ban=True)
            for each, by_value in banned.items():
                if each.attribute == left[0].attribute:
                    by_value |= {value: name for value in _matched_values(each) if ban.matches([value])}
    for each, by_value in banned.items():
        if by_value.keys() == _matched_values(each):
            return sorted(set(by_value.values()))
    return []


def _implies(condition: Condition, other: Condition) -> bool:
    return condition == other or _opposite(other).excludes(condition)


def _are_opposite_booleans(needed: Condition, kept: Condition) -> bool:
    """No item is both true and false."""
    return _name_other_values(needed, kept) and {*needed.any_of, *kept.any_of} == BOOLEAN_WORDS.keys()


class _Batch(NamedTuple):
    """Some of a catalog's items, as a catalog whose lookup gives all of them."""

    columns: Mapping[str, Labels]
    dim: int = 0

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def lookup(self, ids: Keys, embeddings: bool, attributes: Sequence[str], budget: Budget) -> Found:
        return Found(None, self.columns, np.ones(len(ids), np.bool_))


def _can_fill(needing: Rule, barring: Collection[Rule], catalog: OpenCatalog) -> bool:
    """Whether the engine, under the `barring` rules, finds an item of the catalog for a slot or a quota."""
    policy = Policy(
        relevance_weight=1,
        slots=(Slot(needing.conditions, (1,), exclusive=False),),
        filters=tuple(rule for rule in barring if isinstance(rule, Filter)),
        caps=tuple(rule for rule in barring if isinstance(rule, Cap)),
    )
    for columns in catalog.scan(policy.attributes):
        count = len(columns[policy.attributes[0]])
        request = Request(Items(np.zeros(count), ids=Keys.of_numbers(np.arange(count))), k=1)
        slate = pipeline.run(request, policy, _Batch(columns))
        if len(slate) and all(note.code != NoteCode.SLOT_UNFILLED for note in slate.notes):
            return True
    return False
