"""The base of every settings class, and the types of their fields. Pydantic does the checking.

    class Cap(Settings):
        attribute: Text
        max_count: Annotated[int, whole(0)] = 1

A refusal names the path to the field, as in "caps[1].max_count: must be a whole number from 0 to ...".
A check of one field raises `ValueError` with what is wrong. A check across fields goes in `__post_init__`,
and raises `InvalidInput` with a message that starts with a field's name.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import ArgsKwargs, core_schema

from slatewise_client.model.errors import InvalidInput, quoted, unknown

MAX_TEXT = 1024

T = TypeVar("T")
_STRICT = ConfigDict(strict=True, hide_input_in_errors=True)


@dataclass_transform(frozen_default=True)
class Settings:
    """Makes each subclass a frozen pydantic dataclass, so that an instance is always valid.

    Not a `BaseModel`, whose `__getattr__` would slow every reading of a policy's fields.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    shorthand: ClassVar[str | None] = None
    """The field that bare text stands for: "cosine" is short for {"kind": "cosine"}."""

    def __init_subclass__(cls) -> None:
        validate = pydantic.dataclasses.dataclass(cls, frozen=True, config=_STRICT).__init__

        @functools.wraps(validate)
        def initialize(self: Any, /, *args: Any, **fields: Any) -> None:
            try:
                validate(self, *args, **cls.known(fields))
            except ValidationError as error:
                raise _refusal(error) from None

        cls.__init__ = initialize  # type: ignore[method-assign, assignment]

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _nested(cls, value: Any, validate: Callable[[Any], Self]) -> Self:
        """Inside other settings, a mapping or the shorthand stands for an instance."""
        if isinstance(value, ArgsKwargs | cls):
            return validate(value)
        if cls.shorthand and isinstance(value, str):
            value = {cls.shorthand: value}
        return cls.from_mapping(as_mapping(value))

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        """Build from YAML, a request or keywords. None means unset; unknown keys are refused."""
        return cls(**cls.known(mapping))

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
        return {name: _plain(value) for name, value in values.items() if value not in (None, ())}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(entry) for entry in value]
    return value.to_mapping() if isinstance(value, Settings) else value


def setting(default: T, doc: str) -> T:
    """A field's default, and the help of the flag that is made from it."""
    return dataclasses.field(default=default, metadata={"description": doc})


def checker(annotation: Any) -> Callable[[str, Any], Any]:
    """Checks values that are not fields. It takes a name and a value, and returns the value as stored."""
    adapter = TypeAdapter(annotation, config=_STRICT)

    def check(name: str, value: Any) -> Any:
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            raise _refusal(error, name) from None

    return check


def _refusal(error: ValidationError, name: str = "") -> InvalidInput:
    """The first of pydantic's complaints, in our words."""
    first = error.errors()[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    path = (name + "".join(steps)).removeprefix(".")
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InvalidInput):
        return InvalidInput(f"{path}.{cause}" if path else str(cause))
    if first["type"] == "missing":
        return InvalidInput(f"{path}: required")
    problem = cause or f"{first['msg']}, not {quoted(first['input'])}"
    return InvalidInput(f"{path}: {problem}")


def _must_be(wanted: str, bounds: Any = None, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """Annotates a type with pydantic's `bounds`, and with one message for every way to miss them."""

    def schema(kind: Any, generate: Callable[[Any], Any]) -> Any:
        bounded = generate(Annotated[kind, bounds, BeforeValidator(convert)])
        return core_schema.custom_error_schema(bounded, "must_be", custom_error_message=f"must be {wanted}")

    return GetPydanticSchema(schema)


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False) -> Any:
    """Annotates a float: finite, and from `low` (or, with `above`, beyond it) to `high`."""
    if math.isfinite(high):
        wanted = f"a number in {'(' if above else '['}{low:g}, {high:g}]"
    elif math.isfinite(low):
        wanted = f"a finite number {'above' if above else 'of at least'} {low:g}"
    else:
        wanted = "a finite number"
    return _must_be(wanted, Field(ge=low, gt=low if above else None, le=high, allow_inf_nan=False), _real)


def whole(low: int, high: int = 2**32 - 1) -> Any:
    """Annotates an int: from `low` to `high`."""
    return _must_be(f"a whole number from {low} to {high}", Field(ge=low, le=high), _integer)


def _real(value: Any) -> Any:
    """Pydantic would take anything that has `__float__`, such as NumPy's booleans."""
    return value if isinstance(value, Real) else None


def _integer(value: Any) -> Any:
    """Pydantic does not know NumPy's integers."""
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def one_of(choices: Collection[str]) -> Any:
    """Annotates a str: one of `choices`, which may grow later, as the registries do."""

    def check(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(unknown("", value, choices).removeprefix(": "))
        return str(value)

    return BeforeValidator(check)


def list_of(most: int) -> Any:
    """Annotates a tuple: of at most so many entries. One entry may stand for the list."""

    def check(value: Any) -> tuple[Any, ...]:
        entries = value if isinstance(value, list | tuple) else [value]
        if len(entries) > most:
            raise ValueError(f"{len(entries)} entries, but at most {most} are allowed")
        return tuple(entries)

    return BeforeValidator(check)


def as_mapping(value: Any) -> Mapping[Any, Any]:
    """Refuse anything but a mapping. The value is not quoted, since it may be a URL with a password."""
    if not isinstance(value, Mapping):
        found = "a list" if isinstance(value, list) else "a single value"
        raise ValueError(f"must be a mapping (`key: value`), not {found}")
    return value


def as_text(value: Any) -> str:
    """Refuse anything but short text. Pydantic's own bounds would refuse file names that are not UTF-8."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_TEXT:
        raise ValueError(f"must be text of 1 to {MAX_TEXT} characters, not {quoted(value)}")
    return str(value)


def _as_name(value: Any) -> str:
    value = _integer(value)
    return as_text(str(value) if type(value) is int else value)


def _as_value(value: Any) -> str:
    from slatewise_client.model.values import spelling  # loads NumPy

    try:
        return as_text(spelling(value))
    except TypeError:
        raise ValueError(f"must be text, a number, true or false, not {quoted(value)}") from None


Flag = Annotated[bool, _must_be("true or false")]
Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[str, BeforeValidator(_as_name)]
"""Text, or an integer, which stands for its decimal form."""
Value = Annotated[str, BeforeValidator(_as_value)]
"""A value of an attribute: text, or a number or a boolean, spelled as it is in a column of attributes."""

check_text = checker(Text)
