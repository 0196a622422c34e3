"""A sticky, weighted split of users over policies."""

import hashlib
from bisect import bisect_right
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from math import ceil
from typing import Annotated

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.settings import (
    Name,
    Settings,
    list_of,
    number,
)

MAX_ARMS = 100


class Arm(Settings):
    """One policy of an experiment. A weight of 0 pauses it."""

    shorthand = "policy"

    policy: Name
    weight: Annotated[float, number(0)] = 1.0


class Experiment(Settings):
    """Arms own consecutive stretches of [0, 2^64) by weight. A key lands at a point given by its hash."""

    salt: Name
    arms: Annotated[tuple[Arm, ...], list_of(MAX_ARMS)]

    def __post_init__(self) -> None:
        if not any(arm.weight for arm in self.arms):
            raise InvalidInput("arms: at least one needs a weight above 0")
        policies = [arm.policy for arm in self.arms]
        for index, policy in enumerate(policies):
            if policy in policies[:index]:
                raise InvalidInput(f"arms[{index}].policy: {quoted(policy)} already has an arm")

    def policy_for(self, key: str) -> str:
        """The arm at the first eight bytes, big-endian, of SHA-256 over "salt:key" in UTF-8."""
        point = int.from_bytes(hashlib.sha256(f"{self.salt}:{key}".encode()).digest()[:8], "big")
        return self.arms[bisect_right(self._ends, point)].policy

    @cached_property
    def shares(self) -> dict[str, Fraction]:
        """Each arm's share of the keys, by policy."""
        total = sum(Fraction(arm.weight) for arm in self.arms)
        return {arm.policy: Fraction(arm.weight) / total for arm in self.arms}

    @cached_property
    def _ends(self) -> list[int]:
        return [ceil(share * 2**64) for share in accumulate(self.shares.values())]
