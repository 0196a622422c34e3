"""A cache of policies by their keywords. Checking and compiling one takes longer than most slates."""

import pickle
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from slatewise.engine.policy import Policy

_CACHE_SIZE = 256


def policy_for(base: Policy | Mapping[str, Any] | None, fields: dict[str, Any]) -> Policy:
    """`base` with `fields` over it, as the same object for as long as they are in use."""
    if not fields and isinstance(base, Policy):
        return base
    try:
        return _cached_by_value(base, **fields)
    except TypeError:  # Rules come as lists and mappings, which have no hash.
        pass
    policy, mapping = (base, None) if isinstance(base, Policy) else (None, base)
    try:
        # Unlike ==, a pickle tells 0 from False at any depth, and the caller cannot change it later.
        pickled = pickle.dumps((mapping, fields))
    except (pickle.PicklingError, AttributeError, TypeError):
        return _layered(base, **fields)
    return _cached_by_pickle(policy, pickled)


def _layered(base: Any, /, **fields: Any) -> Policy:
    return Policy.layered(base.to_mapping() if isinstance(base, Policy) else base or {}, fields)


_cached_by_value = lru_cache(_CACHE_SIZE, typed=True)(_layered)


@lru_cache(_CACHE_SIZE)
def _cached_by_pickle(policy: Policy | None, pickled: bytes) -> Policy:
    mapping, fields = pickle.loads(pickled)
    return _layered(mapping if policy is None else policy, **fields)
