"""What every rule tells the engine about itself.

A rule is a subclass of `Rule` whose fields are its settings. The kernels of `kernels.rule` go in the same
module, and a field of `Policy` that is declared as `Rules[TheClass]` puts it to use.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from slatewise.engine.limits import Shape
from slatewise.engine.settings import Settings, Text, Value
from slatewise_client.model.slate import Note


class Condition(Settings):
    """An item has one of these values."""

    attribute: Text
    any_of: tuple[Value, ...]


class Rule(Settings):
    """The defaults suit a hard rule that reads no attribute and has nothing to note."""

    compares: ClassVar[bool] = False
    """Its objections compare vectors. It is then asked only about would-be winners, and never about pins."""

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """Kernels find in `rule.matches` whether each item meets all of these."""
        return ()

    @property
    def grouped_by(self) -> str | None:
        """The attribute whose values kernels find in `rule.column`."""
        return None

    @property
    def hard(self) -> bool:
        """Whether it is a promise. A candidate whose attributes the catalog lacks is then left out."""
        return True

    @property
    def history_read(self) -> int:
        """How many of the latest items of history it reads. Those that lack its attributes are noted."""
        return 0

    @property
    def attributes(self) -> tuple[str, ...]:
        """The names of all the attributes that it reads."""
        names = (self.grouped_by, *(condition.attribute for condition in self.conditions))
        return tuple(name for name in names if name is not None)

    def check(self, name: str, rules: Mapping[str, "Rule"]) -> None:
        """Raise `InvalidInput` if it contradicts one of the policy's `rules`, which include itself."""

    def derived_state(self, rules: Mapping[str, "Rule"]) -> dict[str, Any]:
        """The fields of its `State` that are not simply its settings of the same name."""
        return {}

    def cost(self, shape: Shape, pair: float) -> float:
        """The most nanoseconds that its kernels take in a run, apart from quick objections."""
        return 5 * (shape.candidates + shape.slots)

    def note(self, name: str, unmet: int) -> Note | None:
        """What to tell the caller when its kernels leave `rule.unmet` above 0."""
        return None
