"""What a sweep looks for, which policies it tries, and which requests are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from slatewise.engine.policy import Policy
from slatewise.engine.registry import STRATEGIES
from slatewise.offline.setup import Setup
from slatewise_client.model.errors import InvalidInput

WEIGHTS = (0.995, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
"""Values of λ. They are closer together near 1, where some strategies already spend a whole budget."""

CHOOSING, HELD_OUT = HALVES = (0, 1)


class BudgetOn(StrEnum):
    """What a budget limits: the loss in nDCG by the log's labels, or in `relevance_retained`."""

    LABELS = "labels"
    SCORES = "scores"


class Objective(StrEnum):
    """What to raise within the budget."""

    DIVERSITY = "diversity"
    INTENT_COVERAGE = "intent_coverage"
    CATALOG_COVERAGE = "catalog_coverage"


@dataclass(frozen=True)
class Goal:
    """What makes one policy better than another."""

    budget: float
    budget_on: BudgetOn | None = None
    """None means labels if the log has them, and otherwise scores."""
    objective: Objective = Objective.DIVERSITY


@dataclass(frozen=True)
class SweepPlan:
    """The policies to try. The first is top-k: the starting policy, with its rules, at λ = 1."""

    setup: Setup
    policies: tuple[Policy, ...]
    refine: bool = False
    """Whether a second pass may try values of λ in between."""


def make_plan(setup: Setup, strategies: Sequence[str] = (), weights: Sequence[float] = ()) -> SweepPlan:
    """Every strategy at every λ. By default, all strategies that work with the starting policy."""
    base = setup.policy
    trials = [
        base.override({"strategy": strategy, "relevance_weight": weight})
        for strategy in dict.fromkeys(strategies or [name for name in STRATEGIES if _suits(base, name)])
        for weight in sorted(set(weights or WEIGHTS) - {1}, reverse=True)
    ]
    if not trials:
        raise InvalidInput("--lambda: 1 is top-k, which is always tried; name a value below it")
    return SweepPlan(setup, (base.override({"relevance_weight": 1}), *trials), refine=not weights)


def request_hash(request_id: str | None) -> int:
    """A random number that depends only on a request's id, and so not on the order of the file."""
    return int.from_bytes(hashlib.sha256((request_id or "").encode()).digest()[:8], "big")


def half_of(request_id: str | None) -> int:
    """`CHOOSING` or `HELD_OUT`, with equal probability."""
    return request_hash(request_id) % 2


def _suits(policy: Policy, strategy: str) -> bool:
    try:
        policy.override({"strategy": strategy})
    except InvalidInput:
        return False
    return True
