"""YAML without its traps: no repeated keys, no surprising scalars, no alias that expands without end."""

import re
from typing import Any, ClassVar

import yaml

from slatewise_client.model.errors import InvalidInput, quoted

MAX_BYTES = 2**20
MAX_NODES = 200_000

# YAML 1.1 reads NO as false, 007 as 7, 1:30 as 90 and 1e-3 as text. These are read as they look.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,39})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"({form})\Z")) for tag, form in _SCALARS.items()]
    }


def parse_yaml(content: bytes) -> Any:
    """One document as plain data. Errors give the line but not its text, which may hold a password."""
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"larger than {MAX_BYTES:,} bytes")
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_tree(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidInput(line + ", ".join(filter(None, [error.context, error.problem]))) from None
    except yaml.reader.ReaderError as error:
        raise InvalidInput(f"not UTF-8 text: {error.reason} at position {error.position}") from None
    except RecursionError:
        raise InvalidInput("nested too deeply") from None
    except InvalidInput:
        raise
    except (ValueError, OverflowError):  # from PyYAML's scanner
        raise InvalidInput("an escape or a directive holds a number that is out of range") from None


def _check_tree(root: yaml.Node) -> None:
    """Walk the document as its aliases expand it, before anything is built."""
    nodes = [root]
    for node in nodes:
        if not _is_plain(node):
            raise _at(node, f"the tag {quoted(node.tag)} is not allowed")
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            nodes += [part for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif re.search("[\ud800-\udfff]", node.value):
            raise _at(node, "an escape names half of a character; type the character itself")
        if len(nodes) > MAX_NODES:
            raise InvalidInput(f"more than {MAX_NODES:,} entries once aliases are expanded")


def _is_plain(node: yaml.Node) -> bool:
    """Whether a node has the tag that it would get implicitly, and no explicit one such as !!python."""
    tag = node.tag.removeprefix("tag:yaml.org,2002:")
    if tag in _SCALARS and isinstance(node, yaml.ScalarNode):
        return re.fullmatch(_SCALARS[tag], node.value) is not None
    return tag in ("str", "seq", "map")


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _at(key, "a key must be plain text")
        if key.value in seen:
            raise _at(key, f"the key {quoted(key.value)} is given twice")
        seen.add(key.value)


def _at(node: yaml.Node, problem: str) -> InvalidInput:
    return InvalidInput(f"line {node.start_mark.line + 1}: {problem}")
