"""Columns of items, from what callers hold to the contract's `Items`."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise_client import wire
from slatewise_client.errors import InvalidInput, wrong
from slatewise_client.v1.rerank_pb2 import Attribute, Items
from slatewise_client.vectors import encode_matrix

_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


class Ids(NamedTuple):
    """A column of ids, ready to send."""

    size: int
    parts: wire.Parts
    originals: Sequence[Any] | None = None
    """The caller's own values, when integers had to travel as text."""


def encode_ids(column: Any, field: str) -> Ids:
    """As numbers if all are integers that fit int64, else as text."""
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iu":
        numbers = column.astype(np.int64, copy=False)
        if column.dtype.kind == "i" or numbers.min(initial=0) >= 0:
            return Ids(len(numbers), wire.integers(numbers))
    values = as_list(column, field)
    try:
        if values and isinstance(values[0], str):
            return Ids(len(values), wire.texts(values))
        if all(map(_is_integer, set(map(type, values)))):
            return Ids(len(values), wire.integers(values))
    except (TypeError, ValueError):  # text and numbers mixed, numbers past int64, or neither
        pass
    return Ids(len(values), wire.texts(as_texts(values, field)), tuple(values))


def encode_items(columns: Mapping[str, Any], ids: Ids | None, owner: str) -> wire.Parts:
    """The message for those of `columns` that `Items` has. All must be of one length."""
    sizes, parts = ({}, []) if ids is None else ({"ids": ids.size}, [*ids.parts])
    for name, (number, encode) in _COLUMNS.items():
        column = columns.get(name)
        if column is not None:
            sizes[name], encoded = encode(column, f"{owner}.{name}")
            parts += wire.nested(number, encoded)
    attributes = columns.get("attributes")
    if attributes is not None:
        if not hasattr(attributes, "items"):
            raise wrong(f"{owner}.attributes", "a mapping of names to columns", attributes)
        for name, column in attributes.items():
            field = f"attributes[{name!r}]"
            sizes[field], encoded = _encode_attribute(name, column, f"{owner}.{field}")
            parts += wire.nested(Items.ATTRIBUTES_FIELD_NUMBER, encoded)
    _check_sizes(sizes, owner)
    return parts


def as_list(column: Any, field: str) -> Sequence[Any]:
    """From a list, an array, a data frame's column or any other collection."""
    if isinstance(column, (list, tuple)):
        return column
    if hasattr(column, "__array__"):
        return as_list(np.asarray(column).tolist(), field)
    if isinstance(column, str | bytes) or not hasattr(column, "__iter__"):
        raise wrong(field, "a list", column)
    return list(column)


def as_texts(values: Sequence[Any], field: str) -> Sequence[str]:
    """Strings as they are, and integers in decimal form."""
    if _are_texts(values):
        return values
    kinds = set(map(type, values))
    others = {kind for kind in kinds if not issubclass(kind, str)}
    if not all(map(_is_integer, others)):
        index = next(
            at for at, value in enumerate(values) if type(value) in others and not _is_integer(type(value))
        )
        raise wrong(f"{field}[{index}]", "a string or an integer", values[index])
    if others == kinds:
        return ("%d " * len(values) % tuple(values)).split()  # twice as fast as a call of str for each
    return [value if isinstance(value, str) else str(int(value)) for value in values]


def as_long_naturals(column: Any) -> NDArray[np.int64] | None:
    """The column as `wire.decimals` takes it, if it can be, and is long enough to gain by that."""
    if isinstance(column, (list, tuple)):
        if len(column) < wire.LONG or type(column[0]) is not int or set(map(type, column)) != {int}:
            return None
    elif getattr(getattr(column, "dtype", None), "kind", "") not in ("i", "u"):
        return None
    array = np.asarray(column)
    if array.ndim != 1 or array.dtype.kind not in "iu" or len(array) < wire.LONG // 2:
        return None
    numbers = array.astype(np.int64, copy=False)
    return numbers if numbers.min() >= 0 else None


def _are_texts(values: Sequence[Any]) -> bool:
    if values and not isinstance(values[0], str):
        return False
    try:
        "".join(values)  # checks types three times as fast as a pass of `type`
    except TypeError:
        return False
    return True


def _is_integer(kind: type) -> bool:
    return kind is int or (kind is not bool and issubclass(kind, Integral))


def _encode_doubles(column: Any, field: str) -> tuple[int, wire.Parts]:
    try:
        array = np.asarray(column)
        doubles = array.astype(
            "<f8", casting="unsafe" if array.dtype.kind in "OV" else "same_kind", copy=False
        )
    except (TypeError, ValueError, OverflowError):
        raise wrong(field, "a list of real numbers", column) from None
    if doubles.ndim != 1:
        raise InvalidInput(f"{field}: must have one dimension, not shape {doubles.shape}")
    return len(doubles), [wire.memory(doubles)]


def _encode_attribute(name: Any, column: Any, field: str) -> tuple[int, wire.Parts]:
    """One entry of the map. An item has a string, an integer, a list of them, or None."""
    if not isinstance(name, str):
        raise wrong(field, "named by a string", name)
    if (numbers := as_long_naturals(column)) is not None:
        size, values = len(numbers), wire.decimals(Attribute.VALUES_FIELD_NUMBER, numbers)
    else:
        entries = as_list(column, field)
        size, values = len(entries), _encode_entries(entries, field)
    return size, wire.nested(1, [name.encode()]) + wire.nested(2, values)


def _encode_entries(entries: Sequence[Any], field: str) -> wire.Parts:
    if _are_texts(entries):
        return wire.texts(entries)
    kinds = set(map(type, entries))
    if any(kind is NoneType or issubclass(kind, float) for kind in kinds):
        # None, and the NaN that data frames put in its place, become the empty string: no value.
        entries = [
            "" if entry is None or (isinstance(entry, float) and entry != entry) else entry
            for entry in entries
        ]
    several = [issubclass(kind, _SEVERAL) for kind in kinds]
    if not any(several):
        return wire.texts(as_texts(entries, field))
    if not all(several):
        entries = [entry if isinstance(entry, _SEVERAL) else (entry,) for entry in entries]
    values = as_texts(list(chain.from_iterable(entries)), f"{field}.values")
    return wire.texts(values) + wire.integers(list(map(len, entries)))


def _check_sizes(sizes: dict[str, int], owner: str) -> None:
    """The server checks this too, but on the wire an empty column looks like an absent one."""
    if len(set(sizes.values())) > 1:
        first = "scores" if "scores" in sizes else next(iter(sizes))
        odd = next(name for name in sizes if sizes[name] != sizes[first])
        raise InvalidInput(f"{owner}.{odd}: {sizes[odd]} entries, but {first} has {sizes[first]}")


_COLUMNS = {
    "scores": (Items.SCORES_FIELD_NUMBER, _encode_doubles),
    "embeddings": (Items.EMBEDDINGS_FIELD_NUMBER, encode_matrix),
    "similarity_matrix": (Items.SIMILARITY_MATRIX_FIELD_NUMBER, encode_matrix),
    "success_probabilities": (Items.SUCCESS_PROBABILITIES_FIELD_NUMBER, _encode_doubles),
}
