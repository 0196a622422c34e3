"""Fills the contract's small messages from keywords, with errors that name the field.

Names and types come from the messages' descriptors. Ranges are the server's to check.
"""

from collections.abc import Callable, Mapping
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from slatewise_client.errors import unknown, wrong

Setter = Callable[[Message, Any, str], None]

_TYPES: dict[int, tuple[str, type | tuple[type, ...], Callable[[Any], Any]]] = {
    FieldDescriptor.TYPE_DOUBLE: ("a number", (float, Real), float),
    FieldDescriptor.TYPE_UINT32: (f"a whole number from 0 to {2**32 - 1}", (int, Integral), int),
    FieldDescriptor.TYPE_BOOL: ("true or false", (bool, np.bool_), bool),
    FieldDescriptor.TYPE_STRING: ("text", str, str.__str__),
}
_LABELS = ("id", "value", "experiment_key")
"""Text fields in which an integer stands for its decimal form."""


def fill(message: Message, fields: Any, path: str = "") -> None:
    """Set scalar fields and append to repeated ones. None means unset."""
    if not isinstance(fields, (dict, Mapping)):
        if not hasattr(fields, "to_mapping"):
            raise wrong(path.rstrip("."), "a mapping of fields", fields)
        fields = fields.to_mapping()
    setters = _setters(message.DESCRIPTOR)
    for name, value in fields.items():
        if name not in setters:
            raise unknown(f"{path}field", name, setters)
        if value is not None:
            setters[name](message, value, path)


@cache
def _setters(descriptor: Descriptor) -> dict[str, Setter]:
    return {
        field.name: _scalar_setter(field.name, field.type) if field.type in _TYPES else _appender(field.name)
        for field in descriptor.fields
    }


def _scalar_setter(name: str, field_type: int) -> Setter:
    wanted, accepted, convert = _TYPES[field_type]

    def set_scalar(message: Message, value: Any, path: str) -> None:
        if isinstance(value, bool) and convert is not bool:
            raise wrong(path + name, wanted, value)
        if not isinstance(value, accepted):
            if not (name in _LABELS and isinstance(value, Integral)):
                raise wrong(path + name, wanted, value)
            value = str(int(value))
        try:
            setattr(message, name, convert(value))
        except (ValueError, OverflowError):
            raise wrong(path + name, wanted, value) from None

    return set_scalar


def _appender(name: str) -> Setter:
    def append(message: Message, value: Any, path: str) -> None:
        for index, entry in enumerate(value if isinstance(value, (list, tuple)) else [value]):
            fields = {"kind": entry} if name == "similarity" and isinstance(entry, str) else entry
            fill(getattr(message, name).add(), fields, f"{path}{name}[{index}].")

    return append
