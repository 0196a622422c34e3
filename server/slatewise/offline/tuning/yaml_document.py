"""Changes values in a YAML file and keeps the rest, by ruamel.yaml's round trip.

It edits the tree of nodes, where a scalar is still its text. So `010`, `yes` and `1e3` come out as they went
in, whichever version of YAML reads them. In that tree an alias is the very node that it names.
"""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from slatewise.offline.tuning.yaml_comments import split_comments, with_comments

_MERGE = "tag:yaml.org,2002:merge"
_PREAMBLE = re.compile(r"(?:(?:[ \t]*(?:#.*)?|%.*)\n)*(?:---(?:[ \t]+#.*|[ \t]*)\n)?")
"""The comments, directives and "---" at the top of a file, which are kept as they are."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# A config file's reader takes 1e3 for a number and PyYAML does not, so such text needs quotes.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d._]+([eE][-+]?\d+)?$"), None)


def as_yaml(data: Any) -> str:
    """Plain data as text that a config file's reader takes back."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False)


class Document:
    """A file that holds a mapping, or nothing. A path is a key at each level."""

    def __init__(self, text: str) -> None:
        text += "\n" * (bool(text) and not text.endswith("\n"))
        body = _PREAMBLE.sub("", text, count=1)
        self._preamble, self._lines = text.removesuffix(body), split_comments(body)
        root = _compose("".join(f"{line.code}\n" for line in self._lines))
        self._root = root if isinstance(root, MappingNode) else _compose("{}")
        self._indents = _indents(self._root)
        self._original = set(_walk(self._root))
        for node in self._original:
            node.comment = None  # Blank lines count as comments, and `with_comments` puts them back.
            if not isinstance(node, ScalarNode) and node.start_mark.line < node.end_mark.line:
                node.flow_style = False  # Braces would be written on one line, with no room for comments.
            if isinstance(name := node.anchor, str):  # Otherwise it would be renamed, or dropped if unused.
                node.anchor = Anchor()
                node.anchor.value, node.anchor.always_dump = name, True

    def set(self, path: Sequence[str], value: Any) -> None:
        """Change or add one value. Whatever shares that place through an anchor keeps the old value."""
        mapping = self._root
        for key in path[:-1]:
            mapping = self._unshared(mapping, key)
        self._replace(mapping, path[-1], value)

    def rewrite(self, path: Sequence[str], value: Any) -> None:
        """Change a scalar where it is written, and so for every mapping that merges it."""
        holder = node = self._root
        for key in path:
            if (found := _find(node, key)) is None:
                return
            holder, node = found
        if node.value != value:
            self._replace(holder, path[-1], value)

    def text(self) -> str:
        """The file, with its changes."""
        writer, written = YAML(), io.StringIO()
        writer.indent(**self._indents)
        writer.brace_single_entry_mapping_in_flow_sequence = True
        writer.width = 2**20  # No line is folded.
        writer.serialize(self._root, written)
        moved_to: dict[int, int] = {}
        for old, new in zip(_walk(self._root), _walk(_compose(written.getvalue())), strict=True):
            if old in self._original and isinstance(old, ScalarNode) and old.value:
                moved_to.setdefault(old.start_mark.line, new.start_mark.line)
        return self._preamble + with_comments(written.getvalue(), self._lines, moved_to)

    def _uses(self, node: Node) -> int:
        return sum(each is node for each in _walk(self._root))

    def _replace(self, mapping: MappingNode, key: str, value: Any) -> None:
        """An anchor on the old value stays in place if nothing uses it, and else moves to its next use."""
        new, found = _node(value), _find(mapping, key)
        if found and found[0] is mapping and self._uses(found[1]) == 1:
            new.anchor = found[1].anchor
        _put(mapping, key, new)

    def _unshared(self, parent: MappingNode, key: str) -> MappingNode:
        """The mapping under a key, in a form that can be changed without changing anything else.

        One that others use too is left as it is, anchor and all, and is merged into a new mapping.
        """
        holder, old = _find(parent, key) or (parent, None)
        new: MappingNode = _compose("{}")
        if isinstance(old, MappingNode):
            if holder is parent and self._uses(old) == 1:
                return old
            _put(new, "<<", old)
        _put(parent, key, new)
        return new


def _compose(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # It warns of forms that YAML 1.1 reads differently.
        return YAML().compose(text)


def _node(value: Any) -> Any:
    return _compose(as_yaml({"value": value})).value[0][1]


def _walk(node: Node) -> Iterator[Any]:
    """Every node, once for each place in which it is used."""
    yield node
    if isinstance(node, SequenceNode):
        for item in node.value:
            yield from _walk(item)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield from (*_walk(key), *_walk(value))


def _find(mapping: Node, key: str) -> tuple[MappingNode, Any] | None:
    """A key's value and the mapping that it is written in, which may be one that was merged."""
    if not isinstance(mapping, MappingNode):
        return None
    merged: list[Node] = []
    for name, value in mapping.value:
        if name.tag == _MERGE:
            merged += value.value if isinstance(value, SequenceNode) else [value]
        elif name.value == key:
            return mapping, value
    return next(filter(None, (_find(each, key) for each in merged)), None)


def _put(mapping: MappingNode, key: str, value: Any) -> None:
    for place, (name, _) in enumerate(mapping.value):
        if name.value == key:
            mapping.value[place] = name, value
            return
    name = ScalarNode(_MERGE, key) if key == "<<" else _node(key)
    if not mapping.value:
        mapping.flow_style = False
    mapping.value.append((name, value))


def _indents(root: MappingNode) -> dict[str, int]:
    """How the file first indents a mapping and a list."""
    steps: dict[type, int] = {}
    for mapping in _walk(root):
        for key, value in mapping.value if isinstance(mapping, MappingNode) else ():
            if not isinstance(value, ScalarNode) and not value.flow_style and value.value:
                first = value.value[0][0] if isinstance(value, MappingNode) else value.value[0]
                if (step := first.start_mark.column - key.start_mark.column) in range(2, 10):
                    steps.setdefault(type(value), step)
    sequence = steps.get(SequenceNode, 2)
    return {"mapping": steps.get(MappingNode, 2), "sequence": sequence, "offset": sequence - 2}
