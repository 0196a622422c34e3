"""Check a policy's rules against the columns and values that a catalog or a table has.

A rule matches a value exactly, so a ban on `Horror` would silently ban nothing in a source that
says `horror`, or `{horror,cult}` in one cell. A bound on a column with one text in it would fail
only the calls that have that item.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from slatewise.catalog.interface import OpenCatalog
from slatewise.engine.policy import Policy
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.values import spelling

_IN_WORD = r"""[^\s,;|/:>{}\[\]()"']"""
"""A character that does not separate the values in a cell. So `PG` is not found in `PG-13`."""
_WORD = re.compile(f"{_IN_WORD}+")
_LIST_MARK = re.compile("[|;,]")
_PADDING = r"""[\s{}\[\]"']*"""
"""What may stand between a list's value and the mark beside it."""
_DECIMAL_COMMA = re.compile(r"-?\d+,\d*[1-9]0*")
_OTHER_BOOLEANS = {
    **dict.fromkeys(
        ["t", "y", "yes", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], "true"
    ),
    **dict.fromkeys(["f", "n", "no", "0", "falsch", "faux", "falso", "onwaar"], "false"),
}
"""How databases and translated spreadsheets write booleans. Any of these could also be plain text."""
_WARNINGS_PER_RULE = 5


class RuleValue(NamedTuple):
    """A value that a rule names, and the policy's field that holds it."""

    field: str
    attribute: str
    text: str
    hard: bool


class Advice(NamedTuple):
    """How a source's owner can have a cell read as several values, or as a number."""

    lists: str
    numbers: str


FOR_FILES = Advice(
    "split such cells with --list-separator (for a catalog, in build or load)", "pass --decimal ,"
)
FOR_PYTHON = Advice("give each item a list of its values, as str.split does", "pass numbers")


@dataclass
class ValueSearch:
    """What a source has been seen to hold of one value."""

    found: bool = False
    near_miss: str | None = None
    """A cell that has the value in another letter case, or among other words."""
    other_spelling: str | None = None
    """A cell that may mean the same boolean or number, such as `yes` or `4,5`."""
    other_case: str | None = None
    """A cell that differs from the value only in letter case, and that no rule names."""
    unsplit_list: str | None = None
    """A cell such as `Comedy|Horror` that has the value as one of its parts, and that no rule names."""


Searches = dict[tuple[str, frozenset[str]], dict[str, ValueSearch]]
"""By an attribute and all the values that a policy names in it, the search for each value."""


def _search(texts: Collection[str], cells: Iterable[str]) -> dict[str, ValueSearch]:
    """Look for all the texts in one pass. A cell is compared only with those that share a word with it."""
    searches = {text: ValueSearch() for text in texts}
    by_word = defaultdict(list)
    for text in texts:
        by_word[max(_WORD.findall(text.casefold()), key=len, default="")].append(text)
    for cell in map(spelling, cells):
        folded = cell.casefold()
        meant = (
            spelling(cell.replace(",", "."))
            if _DECIMAL_COMMA.fullmatch(cell)
            else _OTHER_BOOLEANS.get(folded)
        )
        if meant in searches:
            searches[meant].other_spelling = cell
        for word in ("", *_WORD.findall(folded)):
            for text in by_word.get(word, ()):
                search = searches[text]
                if cell == text:
                    search.found = True
                    continue
                if search.near_miss is None and _has_words(folded, text.casefold()):
                    search.near_miss = cell
                if cell in texts:
                    continue
                if folded == text.casefold():
                    search.other_case = cell
                elif search.unsplit_list is None and _has_part(folded, text.casefold()):
                    search.unsplit_list = cell
    return searches


def _has_words(cell: str, words: str) -> bool:
    return words in cell and bool(re.search(f"(?<!{_IN_WORD}){re.escape(words)}(?!{_IN_WORD})", cell))


def _has_part(cell: str, part: str) -> bool:
    if cell == part or not _LIST_MARK.search(cell):
        return False
    mark = _LIST_MARK.pattern
    return bool(re.search(f"(^|{mark}){_PADDING}{re.escape(part)}{_PADDING}($|{mark})", cell))


def numeric_rules(policy: Policy) -> dict[str, str]:
    """The attributes that rules read as numbers, each with the name of the first such rule."""
    readers: dict[str, str] = {}
    for name, rule in policy.rules.items():
        for attribute in rule.read_as_numbers:
            readers.setdefault(attribute, name)
    return readers


def checked_attributes(policy: Policy) -> set[str]:
    """The attributes whose values the checks of this module read."""
    return {value.attribute for value in rule_values(policy)}.union(numeric_rules(policy))


def first_text(cells: Iterable[str] | None) -> str | None:
    """The first cell that is not a number, quoted."""
    for cell in cells or ():
        try:
            float(cell or 0)
        except ValueError:
            return quoted(cell)
    return None


def check_numeric_rules(
    policy: Policy, text_among: Callable[[str], str | None], source: str = "the catalog"
) -> None:
    """Refuse a bound or a weight on text. `text_among` gives an attribute's `first_text`."""
    for attribute, rule in numeric_rules(policy).items():
        if (text := text_among(attribute)) is not None:
            raise InvalidInput(
                f"{rule}: needs numbers, but {quoted(attribute)} of {source} has the text {text}"
            )


def rule_values(policy: Policy) -> list[RuleValue]:
    """The values that a policy's rules name."""
    return [
        RuleValue(
            f"{name}.value" if getattr(rule, "value", None) else name, condition.attribute, text, rule.hard
        )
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
    searches: Searches | None = None,
    advice: Advice = FOR_FILES,
) -> list[str]:
    """Refuse a rule whose value the source has only in another letter case or inside a longer cell.

    A hard rule is also refused if any cell has its value in another case, or as part of an unsplit list.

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
    by_attribute = {}
    for attribute in dict.fromkeys(value.attribute for value in named):
        texts = frozenset(value.text for value in named if value.attribute == attribute)
        if (attribute, texts) not in searches and (cells := values_of(attribute)) is not None:
            searches[attribute, texts] = _search(texts, cells)
        by_attribute[attribute] = searches.get((attribute, texts), {})
    warnings = []
    for field, values in groupby(named, key=lambda value: value.field):
        own = [
            warning
            for value in values
            if (search := by_attribute[value.attribute].get(value.text))
            and (warning := _judge(value, search, source, sampled, advice))
        ]
        warnings += own[:_WARNINGS_PER_RULE]
        if more := len(own[_WARNINGS_PER_RULE:]):
            warnings.append(f"{field}: the same goes for {more:,} more of its values")
    return warnings


def check_policies(policies: Mapping[str, Policy], catalog_name: str, catalog: OpenCatalog) -> list[str]:
    """Check each of a config's policies that reads a catalog. Messages name the policy."""
    warnings = []
    for name, policy in policies.items():
        if policy.catalog == catalog_name:
            try:
                own = _check_sources(policy, catalog.attributes) + catalog.check_rules(policy)
                warnings += [f"policies.{name}.{warning}" for warning in own]
            except InvalidInput as error:
                raise InvalidInput(f"policies.{name}.{error}") from None
    return warnings


def _check_sources(policy: Policy, held: Collection[str] | None) -> list[str]:
    """Refuse a condition on a misspelt column. Any other that the catalog lacks may come with requests."""
    if held is None:
        return []
    by_letters, warnings = {_letters(attribute): attribute for attribute in held}, []
    for name, rule in policy.rules.items():
        if getattr(rule, "value", None) or rule.grouped_by:
            continue
        for attribute in dict.fromkeys(each for each in rule.attributes if each not in held):
            lacks = f"{name}: the catalog has no attribute {quoted(attribute)}"
            if meant := by_letters.get(_letters(attribute)):
                raise InvalidInput(f"{lacks}; it is spelled {quoted(meant)} there")
            warnings.append(f"{lacks}, so a request that does not send it is refused")
    return warnings


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _judge(value: RuleValue, search: ValueSearch, source: str, sampled: bool, advice: Advice) -> str | None:
    """The warning that a search calls for, if any. Raises if the rule is plainly meant for a near miss."""
    text, attribute = quoted(value.text), quoted(value.attribute)
    if search.other_spelling is not None:
        cell, is_boolean = quoted(search.other_spelling), value.text in ("true", "false")
        remedy = "write true and false in the table" if is_boolean else advice.numbers
        raise InvalidInput(
            f"{value.field}: {text} does not match {cell} in {attribute} of {source}; "
            f"{remedy} or give the rule the value {cell}"
        )
    place = "the any_of of a `when`" if value.field.endswith(".value") else "the rule's any_of"
    if value.hard and search.found and search.other_case is not None:
        raise InvalidInput(
            f"{value.field}: {text} does not match {quoted(search.other_case)} in {attribute} of {source}, "
            f"so this hard rule would miss such items; spell the value one way, or name both in {place}"
        )
    if value.hard and search.unsplit_list is not None:
        raise InvalidInput(
            f"{value.field}: {text} does not match {quoted(search.unsplit_list)} in {attribute} of {source}, "
            f"so this hard rule would miss such items; {advice.lists}, "
            f"or if that cell is a single value, name both in {place}"
        )
    if search.near_miss is None:
        return None if search.found else f"{value.field}: no item of {source} has {text} in {attribute}"
    mismatch = f"{value.field}: {text} does not match {quoted(search.near_miss)} in {attribute} of {source}"
    differs_in_case = search.near_miss.casefold() == value.text.casefold()
    if search.found or (sampled and not differs_in_case):
        return mismatch
    if differs_in_case:
        raise InvalidInput(f"{mismatch}, and so matches nothing; letter case counts")
    raise InvalidInput(f"{mismatch}, and so matches nothing; name the whole value, or {advice.lists}")
