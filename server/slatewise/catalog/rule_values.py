"""Check the values that a policy's rules name against the values that a catalog or a table has.

A rule matches a value exactly, so a ban on `Horror` would silently ban nothing in a source that
says `horror`, or `{horror,cult}` in one cell.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from slatewise.catalog.interface import OpenCatalog
from slatewise.engine.policy import Policy
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.values import spelling

_IN_WORD = r"""[^\s,;|/:>{}\[\]()"']"""
"""A character that does not separate the values in a cell. So `PG` is not found in `PG-13`."""


class RuleValue(NamedTuple):
    """A value that a rule names, and the policy's field that holds it."""

    field: str
    attribute: str
    text: str


class ValueSearch:
    """What a source has been seen to hold of one value: the value itself, another form of it, or both."""

    def __init__(self, text: str) -> None:
        self.found = False
        self.near_miss: str | None = None
        self._text, self._folded = text, text.casefold()
        self._as_word = re.compile(f"(?<!{_IN_WORD}){re.escape(self._folded)}(?!{_IN_WORD})")

    def compare(self, cell: str, folded: str) -> None:
        """Take note of one of the source's values, given also in folded case."""
        if cell == self._text:
            self.found = True
        elif self.near_miss is None and self._folded in folded and self._as_word.search(folded):
            self.near_miss = cell


def rule_values(policy: Policy) -> list[RuleValue]:
    """The values that a policy's rules name."""
    return [
        RuleValue(f"{name}.value" if getattr(rule, "value", None) else name, condition.attribute, text)
        for name, rule in policy.rules.items()
        for condition in rule.conditions
        for text in condition.any_of
    ]


def check_rule_values(
    policy: Policy,
    values_of: Callable[[str], Iterable[str] | None],
    source: str = "the catalog",
    *,
    sampled: bool = False,
    searches: dict[tuple[str, str], ValueSearch] | None = None,
) -> list[str]:
    """Refuse a rule whose value the source has only in another letter case or inside a longer cell.

    Args:
        values_of: Gives the values that the source has for an attribute, or None if it does not supply
            it. It is called once for each attribute that needs checking. The values are read once and
            not kept, and may repeat.
        source: What messages call the source.
        sampled: Whether those are the values of only some items. A value inside a longer cell then gets
            a warning, since a sample with `Science Fiction` may have missed the items with `Fiction`.
        searches: Where a source that never changes keeps the results, so that no search is repeated.

    Returns:
        A warning for each value that the source lacks, or has in other forms as well.
    """
    named, searches = rule_values(policy), {} if searches is None else searches
    unsearched = [value for value in named if (value.attribute, value.text) not in searches]
    for attribute in dict.fromkeys(value.attribute for value in unsearched):
        if (cells := values_of(attribute)) is None:
            continue
        started = {(name, text): ValueSearch(text) for _, name, text in unsearched if name == attribute}
        for cell in map(spelling, cells):
            folded = cell.casefold()
            for search in started.values():
                search.compare(cell, folded)
        searches.update(started)
    warnings = [
        _judge(value, searches[value.attribute, value.text], source, sampled)
        for value in named
        if (value.attribute, value.text) in searches
    ]
    return [warning for warning in warnings if warning is not None]


def check_policies(policies: Mapping[str, Policy], catalog_name: str, catalog: OpenCatalog) -> list[str]:
    """Check each of a config's policies that reads a catalog. Messages name the policy."""
    warnings = []
    for name, policy in policies.items():
        if policy.catalog == catalog_name:
            try:
                warnings += [f"policies.{name}.{warning}" for warning in catalog.check_rules(policy)]
            except InvalidInput as error:
                raise InvalidInput(f"policies.{name}.{error}") from None
    return warnings


def _judge(value: RuleValue, search: ValueSearch, source: str, sampled: bool) -> str | None:
    """The warning that a search calls for, if any. Raises if the rule is plainly meant for a near miss."""
    text, attribute = quoted(value.text), quoted(value.attribute)
    if search.near_miss is None:
        return None if search.found else f"{value.field}: no item of {source} has {text} in {attribute}"
    mismatch = f"{value.field}: {text} does not match {quoted(search.near_miss)} in {attribute} of {source}"
    differs_in_case = search.near_miss.casefold() == value.text.casefold()
    if search.found or (sampled and not differs_in_case):
        return mismatch
    if differs_in_case:
        raise InvalidInput(f"{mismatch}, and so matches nothing; letter case counts")
    raise InvalidInput(
        f"{mismatch}, and so matches nothing; name the whole value, or split such cells with --list-separator"
    )
