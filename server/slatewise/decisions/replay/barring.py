"""The picks of a new slate that the old policy's hard rules would bar."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from slatewise.decisions.rerun import Rerun
from slatewise.engine.audit import barred_picks
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy, field_of
from slatewise.offline.setup import require_reachable
from slatewise_client.v1 import rerank_pb2 as pb


class RuleKey(NamedTuple):
    """A rule by what it says, since its index may differ between two configs."""

    field: str
    setting: Any
    """A `Rule` for a field that lists them, and otherwise a number."""


def rules_of(policy: Policy) -> dict[str, RuleKey]:
    """A policy's rules by name, `min_score` among them."""
    rules = {name: RuleKey(field_of(name), rule) for name, rule in policy.rules.items()}
    limits = {name: getattr(policy, name) for name in ("max_similarity", "min_score")}
    return rules | {name: RuleKey(name, limit) for name, limit in limits.items() if limit is not None}


def barred_by_rule(old: Rerun, new: Rerun, slate: pb.RerankResponse) -> Iterator[tuple[str, list[int]]]:
    """The name of each old rule that would bar some of the new slate's picks, and their slots from 0."""
    if not slate.indices:
        return
    picks, catalog = np.array(slate.indices, np.int64), old.route.catalog
    for name, alone in _in_doubt(old.route.policy, new.route.policy, catalog is new.route.catalog).items():
        barred = barred_picks(old.request, picks, alone, catalog, Budget(old.limits))
        require_reachable(catalog)
        if barred.any():
            yield name, np.flatnonzero(barred).tolist()


@lru_cache(256)
def _in_doubt(old: Policy, new: Policy, same_catalog: bool) -> dict[str, Policy]:
    """A policy of one rule for each old hard rule that the new policy is not sure to keep."""
    kept = set(rules_of(new).values()) if same_catalog else set()
    if new.similarity != old.similarity:
        kept.discard(RuleKey("max_similarity", old.max_similarity))
    plain = Policy(relevance_weight=1, similarity=old.similarity, lower_is_better=old.lower_is_better)
    return {
        name: plain.override({key.field: key.setting})
        for name, key in rules_of(old).items()
        if key not in kept and (name not in old.rules or old.rules[name].hard)
    }
