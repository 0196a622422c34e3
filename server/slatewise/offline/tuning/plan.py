"""Which policies a sweep tries, and which requests are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from slatewise.engine.errors import InvalidInput
from slatewise.engine.policy import Policy
from slatewise.engine.registry import STRATEGIES
from slatewise.offline.setup import Setup

WEIGHTS = (0.995, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
"""Values of λ. They are closer near 1, where some strategies spend a whole budget."""

CHOOSING, HELD_OUT = 0, 1


@dataclass(frozen=True)
class Plan:
    """The first policy is top-k: the setup's own, rules and all, at λ = 1."""

    setup: Setup
    policies: tuple[Policy, ...]
    refine: bool = False
    """Whether a second pass may try values of λ in between."""


def make_plan(setup: Setup, strategies: Sequence[str] = (), weights: Sequence[float] = ()) -> Plan:
    """Every strategy at every λ. By default, the strategies that can honour the setup's policy."""
    base = setup.policy
    trials = [
        base.override({"strategy": strategy, "relevance_weight": weight})
        for strategy in dict.fromkeys(strategies or [name for name in STRATEGIES if _suits(base, name)])
        for weight in sorted(set(weights or WEIGHTS) - {1}, reverse=True)
    ]
    if not trials:
        raise InvalidInput("--lambda: 1 is top-k, which is always tried; name a value below it")
    return Plan(setup, (base.override({"relevance_weight": 1}), *trials), refine=not weights)


def lot_of(request_id: str) -> int:
    """A random number that depends on a request's id alone, so not on the order of the file."""
    return int.from_bytes(hashlib.sha256(request_id.encode()).digest()[:8], "big")


def part_of(lot: int) -> int:
    """`CHOOSING` or `HELD_OUT`, with equal chances."""
    return lot % 2


def _suits(policy: Policy, strategy: str) -> bool:
    try:
        policy.override({"strategy": strategy})
    except InvalidInput:
        return False
    return True
