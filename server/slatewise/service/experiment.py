"""A sticky, weighted split of users over policies."""

import hashlib
from bisect import bisect_right
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from math import ceil

from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.fields import Settings, label, list_of, number, setting

MAX_ARMS = 100


@dataclass(frozen=True)
class Arm(Settings):
    """One policy of an experiment. A weight of 0 pauses it."""

    policy: str = setting(label)
    weight: float = setting(number(0), 1.0)


@dataclass(frozen=True)
class Experiment(Settings):
    """Arms own consecutive stretches of [0, 2^64) by weight. A key lands at a point given by its hash."""

    salt: str = setting(label)
    arms: tuple[Arm, ...] = setting(list_of(Arm, MAX_ARMS, shorthand="policy"))

    def __post_init__(self) -> None:
        super().__post_init__()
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
