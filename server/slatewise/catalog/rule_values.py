"""Check a policy's rules against the columns and values that a catalog or a table has.

A quota on `Horror` would silently do nothing in a source that says `horror`, and so would a ban on `Drama`
in one that says `Crime Drama`. Such a rule is refused only if it matches nothing. Odd rows among sound ones
get a warning, since one of them must never stop a server.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from slatewise.catalog.interface import OpenCatalog
from slatewise.catalog.rule_attributes import refuse_misspelt
from slatewise.engine.policy import Policy
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.matching import BOOLEAN_WORDS, ValueMatcher, ban_parts
from slatewise_client.model.values import spelling

_IN_WORD = r"""[^\s,;|/:>{}\[\]()"']"""
"""A character that does not separate the values in a cell. So `PG` is not found in `PG-13`."""
_WORD = re.compile(f"{_IN_WORD}+")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d*[1-9]0*")
_GROUPED = re.compile(r"-?[\d.]+,[\d.,]+")
_MEANINGS = {
    **{word: boolean for boolean, words in BOOLEAN_WORDS.items() for word in words},
    **dict.fromkeys(["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], "true"),
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar"], "false"),
}
"""The words that may stand for a boolean, those of translated spreadsheets included."""
_WARNINGS_PER_RULE = 5


class NamedValues(NamedTuple):
    """The `any_of` of one condition, and the policy's field that holds it."""

    field: str
    attribute: str
    texts: tuple[str, ...]
    is_ban: bool


class Advice(NamedTuple):
    """How a source's owner can have a cell read as several values, or as a number."""

    lists: str
    numbers: str


FOR_FILES = Advice(
    "split such cells with --list-separator (for a catalog, in build or load)", "pass --decimal ,"
)
FOR_PYTHON = Advice("give each item a list of its values, as str.split does", "pass numbers")


class TextAmongNumbers(NamedTuple):
    """The first text in an attribute that a rule reads as numbers."""

    text: str
    has_numbers: bool


class Wanted(NamedTuple):
    """One value that a rule names."""

    text: str
    is_ban: bool


@dataclass
class ValueSearch:
    """What a source has been seen to hold of one value. Each cell is one that the value does not match."""

    found: bool = False
    """Some cell matches it or, if it is a boolean, can be read as one."""
    near_miss: str | None = None
    """A cell that has the value in another letter case, or among other words."""
    other_spelling: str | None = None
    """A cell that may mean the same boolean or number, such as `wahr` or `4,5`."""
    unreadable: str | None = None
    """For a boolean: a cell that is none."""


Searches = dict[tuple[str, frozenset[Wanted]], dict[Wanted, ValueSearch]]
"""By an attribute and all the values that a policy names in it, the search for each value."""


def _search(wanted: Collection[Wanted], cells: Iterable[str]) -> dict[Wanted, ValueSearch]:
    """Look for all the values in one pass. A cell is compared only with those that it may have to do with."""
    searches = {value: ValueSearch() for value in wanted}
    matchers = {value: ValueMatcher([value.text], is_ban=value.is_ban) for value in wanted}
    booleans = [value for value in wanted if matchers[value].readable is not None]
    by_clue: defaultdict[str, set[Wanted]] = defaultdict(set)
    words = Counter(word for value in wanted for word in _WORD.findall(value.text.casefold()))
    for value in wanted:
        folded = value.text.casefold()
        rarest_word = min(_WORD.findall(folded), key=lambda word: (words[word], -len(word)), default="")
        for clue in (rarest_word, _meaning(folded), *(run[0] for run in matchers[value].runs)):
            by_clue[clue].add(value)
    seen_parts: set[str] = set()
    wanted_parts = {part for value in wanted if value.is_ban for part in ban_parts(value.text)}
    for cell in filter(None, map(spelling, cells)):
        folded = cell.casefold()
        meaning = _meaning(folded)
        parts = ban_parts(cell) if wanted_parts else []
        seen_parts |= wanted_parts.intersection(parts)
        clues = ("", meaning, *_WORD.findall(folded), *parts)
        for value in set(booleans).union(*(by_clue[clue] for clue in clues if clue in by_clue)):
            search, text = searches[value], value.text.casefold()
            if matchers[value].matches([cell]) or (value in booleans and matchers[value].can_read([cell])):
                search.found = True
                continue
            if value in booleans:
                search.unreadable = search.unreadable or cell
            if folded != text and meaning == _meaning(text) and (text == "yes" or not cell.isdigit()):
                search.other_spelling = search.other_spelling or cell
            elif search.near_miss is None and _has_words(folded, text):
                search.near_miss = cell
    for value, search in searches.items():  # A ban on `Paris, Texas` also finds it split into two values.
        search.found |= value.is_ban and seen_parts.issuperset(ban_parts(value.text))
    return searches


def _meaning(folded: str) -> str:
    """The boolean or the number that a text may stand for, or else the text."""
    is_number = _DECIMAL_COMMA.fullmatch(folded)
    return spelling(folded.replace(",", ".")) if is_number else _MEANINGS.get(folded, folded)


def _has_words(cell: str, words: str) -> bool:
    return words in cell and bool(re.search(f"(?<!{_IN_WORD}){re.escape(words)}(?!{_IN_WORD})", cell))


def numeric_rules(policy: Policy) -> dict[str, str]:
    """The attributes that rules read as numbers, each with the name of the first such rule."""
    readers: dict[str, str] = {}
    for name, rule in policy.rules.items():
        for attribute in rule.read_as_numbers:
            readers.setdefault(attribute, name)
    return readers


def checked_attributes(policy: Policy) -> set[str]:
    """The attributes whose values the checks of this module read."""
    return {named.attribute for named in _named_values(policy)}.union(numeric_rules(policy))


def text_among_numbers(cells: Iterable[str] | None) -> TextAmongNumbers | None:
    """The first cell that is not a number, if there is one."""
    text, has_numbers = None, False
    for cell in filter(str.strip, cells or ()):
        try:
            float(cell)
            has_numbers = True
        except ValueError:
            text = text or cell
        if text and has_numbers:
            break
    return None if text is None else TextAmongNumbers(text, has_numbers)


def check_numeric_rules(
    policy: Policy,
    text_among: Callable[[str], TextAmongNumbers | None],
    source: str = "the catalog",
    *,
    strict: bool = False,
) -> list[str]:
    """Refuse a bound or a weight on an attribute without numbers. Any text is refused if `strict`."""
    warnings = []
    for attribute, rule in numeric_rules(policy).items():
        if (found := text_among(attribute)) is not None:
            text = quoted(found.text)
            problem = f"{rule}: needs numbers, but {quoted(attribute)} of {source} has the text {text}"
            if strict or not found.has_numbers:
                advice = "; to read it as a number, pass --decimal" if _GROUPED.fullmatch(found.text) else ""
                raise InvalidInput(problem + advice)
            warnings.append(f"{problem}; a hard rule leaves such items out, and any other sees no value")
    return warnings


def _named_values(policy: Policy) -> list[NamedValues]:
    return [
        NamedValues(
            f"{name}.value" if getattr(rule, "value", None) else name,
            condition.attribute,
            condition.any_of,
            rule.bans(condition),
        )
        for name, rule in policy.rules.items()
        for condition in rule.conditions
        if condition.any_of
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
    """Refuse a condition that matches nothing, if the source has one of its values in another form.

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
    conditions, searches = _named_values(policy), {} if searches is None else searches
    by_attribute = {}
    for attribute in dict.fromkeys(named.attribute for named in conditions):
        own = (named for named in conditions if named.attribute == attribute)
        wanted = frozenset(Wanted(text, named.is_ban) for named in own for text in named.texts)
        if (attribute, wanted) not in searches and (cells := values_of(attribute)) is not None:
            searches[attribute, wanted] = _search(wanted, cells)
        by_attribute[attribute] = searches.get((attribute, wanted))
    warnings = []
    for named in conditions:
        if results := by_attribute[named.attribute]:
            by_text = {text: results[Wanted(text, named.is_ban)] for text in named.texts}
            problems = list(_judge(named, by_text, source, sampled, advice))
            warnings += problems[:_WARNINGS_PER_RULE]
            if more := len(problems[_WARNINGS_PER_RULE:]):
                warnings.append(f"{named.field}: the same goes for {more:,} more of its values")
    return warnings


def check_policies(policies: Mapping[str, Policy], catalog_name: str, catalog: OpenCatalog) -> list[str]:
    """Check each of a config's policies that reads a catalog. Messages name the policy."""
    warnings = []
    for name, policy in policies.items():
        if policy.catalog == catalog_name:
            try:
                refuse_misspelt(policy, catalog.attributes or ())
                warnings += [f"policies.{name}.{warning}" for warning in catalog.check_rules(policy)]
            except InvalidInput as error:
                raise InvalidInput(f"policies.{name}.{error}") from None
    return warnings


def _judge(
    named: NamedValues, searches: Mapping[str, ValueSearch], source: str, sampled: bool, advice: Advice
) -> Iterator[str]:
    """The warnings for one condition. Raises if it matches nothing, and is plainly meant for a near miss."""
    matches_nothing, attribute = not any(each.found for each in searches.values()), quoted(named.attribute)
    for text, search in searches.items():
        cell = search.other_spelling or search.near_miss
        if cell is not None and cell not in searches:
            mismatch = (
                f"{named.field}: {quoted(text)} does not match {quoted(cell)} in {attribute} of {source}"
            )
            if search.other_spelling:
                remedy = (
                    "write true and false in the rule and the table" if _is_boolean(text) else advice.numbers
                )
            elif cell.casefold() == text.casefold():
                remedy = "letter case counts"
            else:
                remedy = "" if sampled else f"name the whole value, or {advice.lists}"
            if matches_nothing and remedy:
                raise InvalidInput(f"{mismatch}, and so matches nothing; {remedy}")
            yield mismatch
        elif search.unreadable is not None and search.unreadable not in searches:
            yield (
                f"{named.field}: {quoted(search.unreadable)} in {attribute} of {source} is neither true nor "
                "false; a hard rule leaves such items out"
            )
        elif not search.found:
            yield f"{named.field}: no item of {source} has {quoted(text)} in {attribute}"


def _is_boolean(text: str) -> bool:
    return text.casefold() in _MEANINGS
