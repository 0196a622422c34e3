"""Check the values that a policy's rules name against the values that a catalog or a table has.

A rule matches a value exactly, so a ban on `Horror` would silently ban nothing in a source that
says `horror`, or `{horror,cult}` in one cell.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.policy import Policy
from slatewise_client.model.values import spelling

_IN_WORD = r"""[^\s,;|/:>{}\[\]()"']"""
"""A character that does not separate the values in a cell. So `PG` is not found in `PG-13`."""


@dataclass
class _RuleValue:
    """A value that a rule names, and what a source has been seen to hold of it."""

    field: str
    attribute: str
    text: str
    found: bool = False
    near_miss: str | None = None

    def __post_init__(self) -> None:
        self._folded = self.text.casefold()
        self._as_word = re.compile(f"(?<!{_IN_WORD}){re.escape(self._folded)}(?!{_IN_WORD})")

    def compare(self, cell: str, folded: str) -> None:
        if cell == self.text:
            self.found = True
        elif self.near_miss is None and self._folded in folded and self._as_word.search(folded):
            self.near_miss = cell

    def warning(self, source: str) -> str | None:
        """What the user should hear of, if anything. Raises if the rule is plainly meant for a near miss."""
        value, attribute = quoted(self.text), quoted(self.attribute)
        if self.near_miss is None:
            return None if self.found else f"{self.field}: no item of {source} has {value} in {attribute}"
        near_miss = quoted(self.near_miss)
        if self.found:
            return f"{self.field}: {value} does not match {near_miss}, which {source} also has in {attribute}"
        if self.near_miss.casefold() == self._folded:
            advice = "letter case counts, so spell them alike"
        else:
            advice = "a rule matches a whole value, so name all of it or split such cells (--list-separator)"
        raise InvalidInput(
            f"{self.field}: {value} matches nothing, but {source} has {near_miss} in {attribute}; {advice}"
        )


def check_rule_values(
    policy: Policy, values_of: Callable[[str], Iterable[str] | None], source: str = "the catalog"
) -> list[str]:
    """Refuse a rule whose value the source has only in another letter case or inside a longer cell.

    Args:
        values_of: Gives the values that the source has for an attribute, or None if it does not supply
            it. It is called once for each attribute that needs checking. The values are read once and
            not kept, and may repeat.
        source: What messages call the source.

    Returns:
        A warning for each value that the source lacks, or has in other forms as well.
    """
    named = list(_rule_values(policy))
    warnings: list[str | None] = []
    for attribute in dict.fromkeys(value.attribute for value in named):
        cells = values_of(attribute)
        if cells is None:
            continue
        wanted = [value for value in named if value.attribute == attribute]
        for cell in map(spelling, cells):
            folded = cell.casefold()
            for value in wanted:
                value.compare(cell, folded)
        warnings += [value.warning(source) for value in wanted]
    return [warning for warning in warnings if warning is not None]


def _rule_values(policy: Policy) -> Iterator[_RuleValue]:
    for kind, rules in (("caps", policy.caps), ("quotas", policy.quotas)):
        for index, rule in enumerate(rules):
            if rule.value:
                yield _RuleValue(f"{kind}[{index}].value", rule.attribute, spelling(rule.value))
