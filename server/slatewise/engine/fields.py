"""Strict settings: dataclasses whose fields carry their own checks, built from plain mappings."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, Self

from slatewise.engine.errors import InvalidInput, quoted, unknown

Check = Callable[[str, Any], Any]
"""Takes a field's name and value. Returns the value in its stored form, or raises `InvalidInput`."""

MAX_TEXT = 1024


def setting(check: Check, default: Any = dataclasses.MISSING, *, doc: str = "") -> Any:
    """Declare a field of a `Settings` class. Without a default it is required."""
    return dataclasses.field(default=default, metadata={"check": check, "doc": doc})


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks every field on construction, so that an instance is always valid."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, field.metadata["check"](field.name, value))

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        """Build from YAML, a request or keywords. None means unset; unknown keys are refused."""
        given = cls.known(mapping)
        for field in dataclasses.fields(cls):
            if field.default is dataclasses.MISSING and field.name not in given:
                raise InvalidInput(f"{field.name}: required")
        return cls(**given)

    @classmethod
    def known(cls, mapping: Mapping[str, Any]) -> dict[str, Any]:
        """The entries of `mapping` that are set, once all its keys are known to be fields."""
        names = [field.name for field in dataclasses.fields(cls)]
        for key in mapping:
            if key not in names:
                raise InvalidInput(unknown("field", key, names))
        return {key: value for key, value in mapping.items() if value is not None}

    def to_mapping(self) -> dict[str, Any]:
        """The set fields as plain data, which `from_mapping` takes back."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: [entry.to_mapping() for entry in value] if isinstance(value, tuple) else value
            for name, value in values.items()
            if value not in (None, ())
        }


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False) -> Check:
    """A finite number from `low` (or, with `above`, beyond it) to `high`."""
    if math.isfinite(high):
        wanted = f"a number in {'(' if above else '['}{low:g}, {high:g}]"
    elif math.isfinite(low):
        wanted = f"a finite number {'above' if above else 'of at least'} {low:g}"
    else:
        wanted = "a finite number"

    def check(name: str, value: Any) -> float:
        plain = isinstance(value, Real) and not isinstance(value, bool)
        too_large = 2**1023 if isinstance(value, int) else math.inf
        if not (plain and abs(value) < too_large and low <= value <= high) or (above and value == low):
            raise InvalidInput(f"{name}: must be {wanted}, not {quoted(value)}")
        return float(value)

    return check


def whole(low: int, high: int = 2**32 - 1) -> Check:
    """An integer from `low` to `high`."""

    def check(name: str, value: Any) -> int:
        if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
            raise InvalidInput(f"{name}: must be a whole number from {low} to {high}, not {quoted(value)}")
        return int(value)

    return check


def text(name: str, value: Any) -> str:
    """Text that is neither empty nor huge."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_TEXT:
        raise InvalidInput(f"{name}: must be text of 1 to {MAX_TEXT} characters, not {quoted(value)}")
    return str(value)


def label(name: str, value: Any) -> str:
    """A value of an attribute: text, or an integer, which stands for its decimal form."""
    return text(name, str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value)


def flag(name: str, value: Any) -> bool:
    """True or false."""
    if not isinstance(value, bool):
        raise InvalidInput(f"{name}: must be true or false, not {quoted(value)}")
    return value


def one_of(choices: Collection[str]) -> Check:
    """One of some names."""

    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise InvalidInput(unknown(name, value, choices))
        return str(value)

    return check


def list_of(kind: type[Settings], most: int, *, shorthand: str = "") -> Check:
    """A list of nested settings. One entry may stand for the list, and text for an entry's `shorthand`."""

    def entry(name: str, value: Any) -> Settings:
        if isinstance(value, kind):
            return value
        if shorthand and isinstance(value, str):
            value = {shorthand: value}
        if not isinstance(value, Mapping):
            raise InvalidInput(f"{name}: must be a mapping of fields, not {quoted(value)}")
        try:
            return kind.from_mapping(value)
        except InvalidInput as error:
            raise InvalidInput(f"{name}.{error}") from None

    def check(name: str, value: Any) -> tuple[Settings, ...]:
        entries = value if isinstance(value, list | tuple) else [value]
        if len(entries) > most:
            raise InvalidInput(f"{name}: {len(entries)} entries, but at most {most} are allowed")
        return tuple(entry(f"{name}[{index}]", each) for index, each in enumerate(entries))

    return check
