"""Takes the comments and blank lines out of YAML text, and puts them back once its lines have moved.

ruamel.yaml ties a comment to the value before it. So a new key would land under the next section's heading,
and a comment would vanish with a value that is replaced. It also drops those inside braces. Here a comment
stays on its line, or above the line that it introduced.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.tokens import ScalarToken

_COMMENT = re.compile(r"[ \t]*(#.*)?$")
_ALIASED_ITEM = re.compile(r" *- +\*\S+")


class Line(NamedTuple):
    """One line, cut where its comment starts."""

    code: str
    comment: str
    """With the spaces before it."""


def split_comments(text: str) -> list[Line]:
    """Every line of a text that ends in a line break."""
    masked = list(text)
    for token in YAML(typ="safe", pure=True).scan(text):
        if isinstance(token, ScalarToken):  # A "#" inside it starts no comment.
            start, end = token.start_mark.index, token.end_mark.index
            if token.style in ("|", ">"):  # Its first line holds only that sign, and perhaps a comment.
                start = text.index("\n", start)
            masked[start:end] = re.sub(".", "x", text[start:end])
    lines = []
    for line, mask in zip(text.split("\n")[:-1], "".join(masked).split("\n"), strict=False):
        cut = next(_COMMENT.finditer(mask)).start()
        lines.append(Line(line[:cut], line[cut:]))
    return lines


def with_comments(text: str, old: list[Line], moved_to: Mapping[int, int]) -> str:
    """Add the comments of the `old` lines to `text`. Those of a line that is gone go above the next one."""
    new = text.split("\n")[:-1]
    moved_to = {**_moved_aliases([line.code for line in old], new), **moved_to}
    above: defaultdict[int, list[str]] = defaultdict(list)
    waiting: list[str] = []
    for number, (code, comment) in enumerate(old):
        if number in moved_to:
            place = moved_to[number]
            shift = _indent(new[place]) - _indent(code)
            above[place] += [each and " " * (_indent(each) + shift) + each.lstrip() for each in waiting]
            new[place], waiting = new[place] + (comment and " " * (comment[0] == "#") + comment), []
        elif not code:
            waiting.append(comment)
        elif comment:
            waiting.append(" " * _indent(code) + comment.lstrip())
    lines = [each for place, line in enumerate(new) for each in (*above[place], line)]
    return "".join(f"{line}\n" for line in (*lines, *waiting))


def _moved_aliases(old: list[str], new: list[str]) -> dict[int, int]:
    """Where each line such as `- *rule` went. It has no node of its own to follow, but keeps its order."""
    places: defaultdict[str, list[int]] = defaultdict(list)
    for number, code in enumerate(new):
        if _ALIASED_ITEM.fullmatch(code):
            places[code.split()[1]].append(number)
    aliases = ((number, code.split()[1]) for number, code in enumerate(old) if _ALIASED_ITEM.fullmatch(code))
    return {number: places[alias].pop(0) for number, alias in aliases if places[alias]}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
