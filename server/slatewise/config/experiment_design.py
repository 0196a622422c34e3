"""What an experiment tests. Slates may be pooled for as long as this stays the same."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

_LONGEST_SETTING = 300
"""A setting with more characters than this, such as a long list of bans, is recorded as its digest."""


class Design(NamedTuple):
    """How users are split, and what sets the arms apart. An edit to all arms at once changes neither."""

    salt: str
    shares: dict[str, float]
    """Each arm's share of the users, in the config's order."""
    differences: dict[str, dict[str, Any]]
    """Each arm's settings, less those that all arms share."""

    @classmethod
    def of(cls, salt: str, shares: dict[str, float], policies: Mapping[str, dict[str, Any]]) -> Self:
        """From each arm's policy, as plain data."""
        own = _without_shared([policies[arm] for arm in shares])
        differences = [{name: _short(value) for name, value in settings.items()} for settings in own]
        return cls(salt, shares, dict(zip(shares, differences, strict=True)))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The inverse of `to_json`."""
        fields = json.loads(text)
        return cls(*(fields[name] for name in cls._fields))

    def to_json(self) -> str:
        """Equal designs give equal text."""
        return json.dumps(self._asdict())


def digest(plain: Any) -> str:
    """A short name for plain data."""
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:12]


design_version = lru_cache(1024)(digest)
"""The digest of a design's JSON."""


def _without_shared(values: Sequence[Any]) -> Sequence[Any]:
    """Each value, less the fields and the entries of lists that all of them have, at any depth."""
    if all(isinstance(value, dict) for value in values):
        return _without_shared_fields(values)
    if all(isinstance(value, list) for value in values):
        return _without_shared_entries(values)
    return values


def _without_shared_fields(mappings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    own: list[dict[str, Any]] = [{} for _ in mappings]
    for name in sorted(set().union(*mappings)):
        values = [mapping.get(name) for mapping in mappings]
        if any(value != values[0] for value in values):
            for fields, value in zip(own, _without_shared(values), strict=True):
                if value not in (None, []):  # A policy leaves out a list of rules that is empty.
                    fields[name] = value
    return own


def _without_shared_entries(lists: Sequence[list[Any]]) -> list[list[Any]]:
    shared = set.intersection(*(set(map(repr, entries)) for entries in lists))
    own = [[entry for entry in entries if repr(entry) not in shared] for entries in lists]
    if len(set(map(len, own))) > 1:
        return own
    # What is left pairs up, as when each arm has its own version of one rule.
    pairs = [_without_shared(versions) for versions in zip(*own, strict=True)]
    return [[versions[arm] for versions in pairs] for arm in range(len(own))]


def _short(value: Any) -> Any:
    return value if len(json.dumps(value)) <= _LONGEST_SETTING else f"digest {digest(value)}"
