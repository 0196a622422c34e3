"""Policies by their keywords. Checking one and planning for it take longer than most slates."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from slatewise.engine.policy import Policy

_MOST = 256
_Base = Policy | Mapping[str, Any] | None
_known: dict[Any, tuple[Any, Policy]] = {}
_latest: tuple[Any, Policy] | None = None


def policy_for(base: _Base, fields: dict[str, Any]) -> Policy:
    """`base` with `fields` over it, as the same object for as long as they are in use."""
    global _latest
    if not fields and isinstance(base, Policy):
        return base
    key: Any = (base, *fields.items(), *map(type, fields.values()))  # 1, 1.0 and True are equal
    try:
        entry = _known.get(key)
    except TypeError:  # rules come as lists and mappings, which have no hash and are slow to print
        if (latest := _latest) is not None and _equal(key, latest[0]):
            return latest[1]
        entry = _latest = _known.get(text := repr(key)) or _remember(text, key, base, fields)
    return (entry or _remember(key, key, base, fields))[1]


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # an array, which no field takes
        return False


def _remember(name: Any, key: Any, base: _Base, fields: dict[str, Any]) -> tuple[Any, Policy]:
    policy = Policy.layered(base.to_mapping() if isinstance(base, Policy) else base or {}, fields)
    if len(_known) >= _MOST:
        _known.clear()
    return _known.setdefault(name, (deepcopy(key), policy))  # the caller may change its lists later
