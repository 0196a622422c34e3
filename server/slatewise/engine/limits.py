"""How much a request may ask for."""

from dataclasses import dataclass

from slatewise.engine.errors import LimitExceeded
from slatewise.engine.fields import Settings, setting, whole


@dataclass(frozen=True)
class Limits(Settings):
    """Every limit, above real use by default. Work is in units of about a nanosecond on one core."""

    max_candidates: int = setting(whole(1, 2**28), 100_000)
    max_dimensions: int = setting(whole(1, 2**20), 8_192)
    max_history: int = setting(whole(0, 2**28), 10_000)
    max_pins: int = setting(whole(0), 1_000)
    max_intents: int = setting(whole(0), 10_000)
    max_attribute_values: int = setting(whole(0, 2**28), 1_000_000)
    max_batch: int = setting(whole(1), 1_000)
    max_message_bytes: int = setting(whole(1, 2**31 - 1), 64 * 2**20)
    max_work: int = setting(whole(1, 2**62), 2_000_000_000)
    max_memory_bytes: int = setting(whole(1, 2**62), 256 * 2**20)

    def check(self, field: str, size: int, limit: str) -> None:
        """Refuse a `field` of `size` entries if it is past the limit of that name."""
        if size > getattr(self, limit):
            raise LimitExceeded(f"{field}: {size:,} is above the limit of {getattr(self, limit):,} ({limit})")


DEFAULT_LIMITS = Limits()


class Budget:
    """The work that one call has left. The requests of a batch share one."""

    __slots__ = ("limits", "work")

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self.limits = limits
        self.work: float = limits.max_work

    def spend(self, work: float, memory: float = 0) -> None:
        """Take `work` before it is done. Refuses it, and takes nothing, if it or its `memory` is too much."""
        advice = "send fewer candidates, dimensions or rules, or ask for a smaller k"
        if memory > self.limits.max_memory_bytes:
            raise LimitExceeded(
                f"the request may need {memory:,.0f} bytes of working memory, above the limit of "
                f"{self.limits.max_memory_bytes:,} (max_memory_bytes); {advice}"
            )
        if work > self.work:
            raise LimitExceeded(
                f"the request may need {work:,.0f} units of work, but the call has {self.work:,.0f} left "
                f"of {self.limits.max_work:,} (max_work); {advice}"
            )
        self.work -= work
