"""Count what a large request holds before it is parsed.

Two bytes on the wire can be an empty string or message that takes a hundred in memory, so the limit
on a message's size bounds neither the memory nor the time that parsing it takes.
"""

from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from slatewise.engine.limits import Budget
from slatewise.jit.kernel import inline, long_entry
from slatewise.jit.types import InBytes, InIntTable, Ints
from slatewise.service.wire.fields import (
    DELIMITED,
    FIXED32,
    FIXED64,
    MALFORMED,
    VARINT,
    Wire,
    malformed,
    next_field,
)
from slatewise_client.model.errors import LimitExceeded
from slatewise_client.v1.rerank_pb2 import RerankRequest

SMALL_MESSAGE = 2**19
"""A message up to this size needs no check: at worst it parses into a few tens of megabytes."""

# What one entry of a field costs to parse, by its kind: a wire type, or a nested message.
_MESSAGE = 8
_WORK_AND_MEMORY = {
    _MESSAGE: (2000, 256),
    DELIMITED: (50, 48),
    VARINT: (20, 32),
    FIXED64: (8, 16),
    FIXED32: (4, 8),
}
# A policy's entries are then checked one by one in Python, which costs far more than parsing them.
_POLICY_WORK = {_MESSAGE: 50_000, DELIMITED: 5_000, VARINT: 2_000, FIXED64: 2_000}
_KINDS = {
    FieldDescriptor.TYPE_MESSAGE: _MESSAGE,
    FieldDescriptor.TYPE_STRING: DELIMITED,
    FieldDescriptor.TYPE_BYTES: DELIMITED,
    FieldDescriptor.TYPE_DOUBLE: FIXED64,
    FieldDescriptor.TYPE_FLOAT: FIXED32,
}
_LIST_LIMITS = {
    "exclude_ids": "max_candidates",
    "pins": "max_pins",
    "intents": "max_intents",
    **{
        f"{items}.{column}": limit
        for items, limit in (("candidates", "max_candidates"), ("history", "max_history"))
        for column in ("ids", "numeric_ids", "scores", "success_probabilities")
    },
}


class _Node(NamedTuple):
    """One place where a field can be, such as candidates.embeddings.values."""

    path: str
    kind: int
    parent: int
    number: int


_UNKNOWN, _ROOT = 0, 1
_KIND, _PARENT, _CHILDREN = 0, 1, 2  # The schema's columns. The node of field n is in column _CHILDREN + n.


def _nodes(message: Any, parent: int, nodes: list[_Node]) -> list[_Node]:
    for field in message.fields:
        path = f"{nodes[parent].path}.{field.name}".lstrip(".")
        nodes.append(_Node(path, _KINDS.get(field.type, VARINT), parent, field.number))
        if field.message_type is not None:
            _nodes(field.message_type, len(nodes) - 1, nodes)
    return nodes


def _schema(nodes: list[_Node]) -> InIntTable:
    schema = np.full((len(nodes), _CHILDREN + 1 + max(node.number for node in nodes)), _UNKNOWN, np.int64)
    for index, node in enumerate(nodes):
        schema[index, _KIND], schema[index, _PARENT] = node.kind, node.parent
        if node.number:
            schema[node.parent, _CHILDREN + node.number] = index
    return schema


_NODES = _nodes(
    RerankRequest.DESCRIPTOR, _ROOT, [_Node("unknown fields", DELIMITED, 0, 0), _Node("", _MESSAGE, 0, 0)]
)
_SCHEMA = _schema(_NODES)
_COSTS = np.array([_WORK_AND_MEMORY[node.kind] for node in _NODES], np.int64)
_IN_POLICY = [index for index, node in enumerate(_NODES) if node.path.startswith("policy.")]
_COSTS[_IN_POLICY, 0] = [_POLICY_WORK[_NODES[index].kind] for index in _IN_POLICY]
_LIMITED = [(index, node.path) for index, node in enumerate(_NODES) if node.path in _LIST_LIMITS]


def charge_parsing(wire: Wire, budget: Budget) -> None:
    """Take from `budget` what decoding a serialized RerankRequest will cost, or refuse it."""
    counts, ends = np.zeros((2, len(_NODES)), np.int64)
    if not _count_entries.call(wire, _SCHEMA, counts, ends):
        raise malformed("RerankRequest")
    sizes = counts.tolist()
    for index, path in _LIMITED:
        budget.limits.check(path, sizes[index], _LIST_LIMITS[path])
    try:
        budget.spend(*(counts @ _COSTS).tolist())
    except LimitExceeded as error:
        shares = counts[:, None] * _COSTS / [budget.limits.max_work, budget.limits.max_memory_bytes]
        worst = int(shares.max(axis=1).argmax())
        raise LimitExceeded(f"{_NODES[worst].path}: to read {sizes[worst]:,} entries, {error}") from None


@inline
def _entries(wire: InBytes, start: int, stop: int, kind: int) -> int:
    """How many entries of this kind one delimited payload holds."""
    if kind == DELIMITED:
        return 1
    if kind != VARINT:
        return (stop - start) // (8 if kind == FIXED64 else 4)
    count = 0
    for at in range(start, stop):
        count += wire[at] < 128  # Each varint has one byte without the continuation bit.
    return count


@long_entry
def _count_entries(wire: InBytes, schema: InIntTable, counts: Ints, ends: Ints) -> bool:
    """Add up the entries at each node. `ends[node]` is where the message being read there stops."""
    node, at = _ROOT, 0
    ends[_ROOT] = len(wire)
    while at < len(wire):
        while at == ends[node]:  # Leave each message that ends here. The root has not ended.
            node = schema[node, _PARENT]
        number, wire_type, start, at = next_field(wire, at, ends[node])
        if wire_type == MALFORMED:
            return False
        child = schema[node, _CHILDREN + number] if number < schema.shape[1] - _CHILDREN else _UNKNOWN
        kind = schema[child, _KIND]
        if wire_type != DELIMITED:
            counts[child if wire_type == kind else _UNKNOWN] += 1
        elif kind == _MESSAGE:
            counts[child] += 1
            ends[child], node, at = at, child, start
        else:
            counts[child] += _entries(wire, start, at, kind)
    return True
