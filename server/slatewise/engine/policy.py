"""How to choose a slate: every policy field, with its default and its range, declared once."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar, get_args, get_type_hints

from slatewise.engine.errors import InvalidInput
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, Reads
from slatewise.engine.settings import (
    Flag,
    Settings,
    Text,
    Value,
    checker,
    list_of,
    number,
    one_of,
    setting,
    whole,
)

if TYPE_CHECKING:
    from slatewise.engine.plan import Plan

NORMALIZATIONS = ("robust", "min_max", "z_score", "rank", "none")
MISSING_EMBEDDINGS = ("keep_rank", "last", "reject")
VALUE_DISTRIBUTIONS = ("bernoulli", "uniform", "beta", "exponential", "pareto")
MAX_SIMILARITIES = 8
MAX_RULES = 32

_Rule = TypeVar("_Rule")
Rules = Annotated[tuple[_Rule, ...], list_of(MAX_RULES), "adds"]
"""A list of rules. A request's rules add to the named policy's, where its other fields replace them."""


class Similarity(Settings):
    """One term of the weighted mean that says how alike two items are."""

    shorthand = "kind"

    kind: Annotated[str, one_of(SIMILARITIES)] = "cosine"
    attribute: Text | None = None
    weight: Annotated[float, number(0, above=True)] = 1.0

    def __post_init__(self) -> None:
        if (SIMILARITIES[self.kind].reads is Reads.ATTRIBUTE) != (self.attribute is not None):
            problem = "required by" if self.attribute is None else "has no meaning for"
            raise InvalidInput(f"attribute: {problem} the {self.kind} similarity")


class Cap(Settings):
    """At most `max_count` items share a value in any `window` neighbouring slots (0: the whole slate)."""

    attribute: Text
    max_count: Annotated[int, whole(0)]
    value: Value | None = None
    window: Annotated[int, whole(0)] = 0
    soft: Flag = False

    def __post_init__(self) -> None:
        if self.max_count == 0 and self.value is None:
            raise InvalidInput("max_count: 0 would ban every value; set `value` to ban one")

    def slots_for(self, count: int) -> float:
        """The fewest neighbouring slots that can hold `count` items of one capped value."""
        if count <= self.max_count:
            return count
        if self.window == 0 or self.max_count == 0:
            return float("inf")
        windows, rest = divmod(count - 1, self.max_count)
        return windows * max(self.window, self.max_count) + rest + 1


class Quota(Settings):
    """At least `min_count` items have this value in the first `within` slots (0: the whole slate)."""

    attribute: Text
    value: Value
    min_count: Annotated[int, whole(1)]
    within: Annotated[int, whole(0)] = 0

    def __post_init__(self) -> None:
        if 0 < self.within < self.min_count:
            raise InvalidInput(f"min_count: {self.min_count} items do not fit within {self.within} slots")


class Policy(Settings):
    """A complete, consistent way to choose. Spelled alike in YAML, in a request and in Python."""

    strategy: Annotated[str, one_of(STRATEGIES)] = setting("mmr", "How a candidate's gain is computed.")
    relevance_weight: Annotated[float, number(0, 1)] = setting(
        0.7, "λ: 1 is score order, 0 is diversity alone."
    )
    normalization: Annotated[str, one_of(NORMALIZATIONS)] = setting("robust", "How scores become relevance.")
    similarity: Annotated[tuple[Similarity, ...], list_of(MAX_SIMILARITIES)] = ()
    lookback: Annotated[int, whole(1)] | None = setting(None, "Compare with only the last so many items.")
    missing_embeddings: Annotated[str, one_of(MISSING_EMBEDDINGS)] = setting(
        "keep_rank", "What becomes of a candidate without a vector."
    )
    min_relevance_retained: Annotated[float, number(0, 1, above=True)] | None = setting(
        None, "Raise λ until the slate keeps this share of relevance."
    )
    caps: Rules[Cap] = ()
    quotas: Rules[Quota] = ()
    max_similarity: Annotated[float, number()] | None = setting(None, "Leave out near-duplicates above this.")
    min_score: Annotated[float, number()] | None = setting(None, "Leave out candidates scored below this.")
    intent_attribute: Text | None = setting(None, "The attribute whose values a user may want.")
    capacity: Annotated[int, whole(1)] = setting(1, "How many of the slate's items a user will use.")
    value_distribution: Annotated[str, one_of(VALUE_DISTRIBUTIONS)] = setting(
        "bernoulli", "The distribution of an item's value to a user."
    )
    value_shape: Annotated[float, number(1e-6, 1e6)] | None = setting(
        None, "The shape of beta or pareto values."
    )
    homogeneity: Annotated[float, number(0, 100)] = setting(1.0, "γ: target shares follow likelihood^γ.")
    catalog: Text | None = setting(None, "The catalog that fills in what a request lacks.")

    def __post_init__(self) -> None:
        if not self.similarity:
            object.__setattr__(self, "similarity", (Similarity(),))
        self._check_strategy()
        self._check_values()
        self._check_quotas()

    def override(self, fields: Mapping[str, Any]) -> Self:
        """This policy with `fields` in place of its own, except `Rules`, which add to its own."""
        return self.layered(
            {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}, fields
        )

    @classmethod
    def layered(cls, base: Mapping[str, Any], fields: Mapping[str, Any]) -> Self:
        """`override` for a `base` that need not be complete by itself."""
        base, changes = cls.known(base), cls.known(fields)
        for name, check in _lists_of_rules().items():
            if name in base and name in changes:  # checked apart, so that an error gives the caller's index
                changes[name] = check(name, base[name]) + check(name, changes[name])
        return cls(**base | changes)

    @property
    def attributes(self) -> tuple[str, ...]:
        """The names of the attributes that this policy reads."""
        named = (*self.ruled_attributes, *(term.attribute for term in self.similarity), self.intent_attribute)
        return tuple(dict.fromkeys(name for name in named if name is not None))

    @property
    def ruled_attributes(self) -> tuple[str, ...]:
        """The names of those that its caps and quotas read."""
        named = [cap.attribute for cap in self.caps] + [quota.attribute for quota in self.quotas]
        return tuple(dict.fromkeys(named))

    @cached_property
    def plan(self) -> "Plan":
        """What the engine works out from a policy once. Reusing a policy reuses it."""
        from slatewise.engine.plan import Plan  # it loads Numba, which checking a policy does not need

        return Plan(self)

    def __getstate__(self) -> dict[str, Any]:
        """A plan holds addresses, which mean nothing in a copy or in another process."""
        return {name: value for name, value in vars(self).items() if name != "plan"}

    def _check_strategy(self) -> None:
        strategy = STRATEGIES[self.strategy]
        if strategy.over_intents and self.intent_attribute is None:
            raise InvalidInput(f"intent_attribute: required by the {self.strategy} strategy")
        for term in self.similarity:
            if strategy.similarities and term.kind not in strategy.similarities:
                supported = " or ".join(strategy.similarities)
                raise InvalidInput(f"similarity: {self.strategy} works with {supported}, not {term.kind}")
        if {Reads.BITS, Reads.VECTORS} <= {SIMILARITIES[term.kind].reads for term in self.similarity}:
            raise InvalidInput(
                "similarity: hamming reads embeddings as bits, so no other kind can share them"
            )

    def _check_values(self) -> None:
        if self.value_distribution in ("beta", "pareto") and self.value_shape is None:
            raise InvalidInput(f"value_shape: required by the {self.value_distribution} distribution")
        if self.value_distribution == "pareto" and (self.value_shape or 0) <= 1:
            raise InvalidInput("value_shape: a pareto index must be above 1, or values have no mean")

    def _check_quotas(self) -> None:
        for index, quota in enumerate(self.quotas):
            for cap_index, cap in enumerate(self.caps):
                binds = not cap.soft and (cap.attribute, cap.value) == (quota.attribute, quota.value)
                if binds and cap.slots_for(quota.min_count) > (quota.within or 2**63):
                    raise InvalidInput(f"quotas[{index}]: asks for more items than caps[{cap_index}] allows")


@cache
def _lists_of_rules() -> dict[str, Callable[[str, Any], Any]]:
    """A check for each field of `Policy` that is declared as `Rules`."""
    hints = get_type_hints(Policy, include_extras=True)
    return {name: checker(hint) for name, hint in hints.items() if "adds" in get_args(hint)}
