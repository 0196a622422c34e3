"""How much a request may ask for, and the sizes from which its needs are estimated."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, NamedTuple

from slatewise.engine.settings import Settings, whole
from slatewise_client.model.errors import LimitExceeded


class Limits(Settings):
    """Every limit, above real use by default. Work is in units of about a nanosecond on one core."""

    max_candidates: Annotated[int, whole(1, 2**28)] = 100_000
    max_dimensions: Annotated[int, whole(1, 2**20)] = 8_192
    max_history: Annotated[int, whole(0, 2**28)] = 10_000
    max_pins: Annotated[int, whole(0)] = 1_000
    max_intents: Annotated[int, whole(0)] = 10_000
    max_attribute_values: Annotated[int, whole(0, 2**28)] = 1_000_000
    max_batch: Annotated[int, whole(1)] = 1_000
    max_message_bytes: Annotated[int, whole(1, 2**31 - 1)] = 64 * 2**20
    max_work: Annotated[int, whole(1, 2**62)] = 2_000_000_000
    max_memory_bytes: Annotated[int, whole(1, 2**62)] = 256 * 2**20

    def check(self, field: str, size: int, limit: str) -> None:
        """Refuse a `field` of `size` entries if it is past the limit of that name."""
        if size > getattr(self, limit):
            raise LimitExceeded(f"{field}: {size:,} is above the limit of {getattr(self, limit):,} ({limit})")


DEFAULT_LIMITS = Limits()
_ADVICE = "ask for a smaller k or lookback, or send fewer candidates, dimensions or rules"


class Budget:
    """The work that one call has left, and the memory that its present slate holds. A batch shares one."""

    __slots__ = ("limits", "memory", "work")

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self.limits = limits
        self.work = float(limits.max_work)
        self.memory: float = 0

    def spend(self, work: float, memory: float = 0) -> None:
        """Take `work` and `memory` before they are used. If either is too much, refuse and take nothing."""
        memory += self.memory
        if memory > self.limits.max_memory_bytes:
            raise LimitExceeded(
                f"the request may need {memory:,.0f} bytes of working memory, above the limit of "
                f"{self.limits.max_memory_bytes:,} (max_memory_bytes); {_ADVICE}"
            )
        if work > self.work:
            raise self.too_much_work(work)
        self.work -= work
        self.memory = memory

    def too_much_work(self, work: float) -> LimitExceeded:
        """The refusal of a request that may need this much."""
        return LimitExceeded(
            f"the request needs more work than the {self.work:,.0f} units that the call had left of "
            f"{self.limits.max_work:,} (max_work), perhaps {work:,.0f}; {_ADVICE}"
        )

    def expect(self, work: float) -> None:
        """Called before a step that may take so much work. A server overrides it, to move a long call."""

    def before_waiting(self) -> float:
        """Called before a wait for the network. Returns the seconds until the call's answer is due.

        A server overrides it, since only its calls have a deadline.
        """
        return math.inf

    def long_work(self, work: float) -> AbstractContextManager[bytearray]:
        """Entered around a selection that may take milliseconds, and `work` at most. A server overrides it.

        Any thread may set the one byte that it gives, and selection then stops before its next slot.
        """
        return nullcontext(bytearray(1))


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Shape(NamedTuple):
    """The sizes of one request."""

    candidates: int
    slots: int
    history: int
    lookback: int
    """0 when it is unset."""
    dim: int
    widest: int
    """The most values that one item has of one attribute."""
    types: int
    """How many intents there are, at most."""
    capacity: int
    dot: float
    """Nanoseconds for one inner product of two rows."""
    pins: int = 0


DEFAULT_HISTORY = 10
"""How much history counts for similarity without a `lookback`. A long scroll would saturate it."""


def window(shape: Shape) -> int:
    """The most items that a candidate is compared with for one slot."""
    if shape.lookback:
        return min(shape.lookback, shape.history + shape.slots)
    return min(shape.history, DEFAULT_HISTORY) + shape.slots


def slides(shape: Shape) -> int:
    """How many times an item drops out of the lookback while the slate is filled."""
    return min(shape.slots, max(0, shape.history + shape.slots - shape.lookback)) if shape.lookback else 0
