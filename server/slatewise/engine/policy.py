"""How to choose a slate: every policy field, with its default and its range, declared once."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from slatewise.engine.errors import InvalidInput
from slatewise.engine.fields import Settings, flag, label, list_of, number, one_of, setting, text, whole
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, Reads

if TYPE_CHECKING:
    from slatewise.engine.plan import Plan

NORMALIZATIONS = ("min_max", "z_score", "rank", "none")
MISSING_EMBEDDINGS = ("keep_rank", "last", "reject")
VALUE_DISTRIBUTIONS = ("bernoulli", "uniform", "beta", "exponential", "pareto")
MAX_SIMILARITIES = 8
MAX_RULES = 32


@dataclass(frozen=True)
class Similarity(Settings):
    """One term of the weighted mean that says how alike two items are."""

    kind: str = setting(one_of(SIMILARITIES), "cosine")
    attribute: str | None = setting(text, None)
    weight: float = setting(number(0, above=True), 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (SIMILARITIES[self.kind].reads is Reads.ATTRIBUTE) != (self.attribute is not None):
            problem = "required by" if self.attribute is None else "has no meaning for"
            raise InvalidInput(f"attribute: {problem} the {self.kind} similarity")


@dataclass(frozen=True)
class Cap(Settings):
    """At most `max_count` items share a value in any `window` neighbouring slots (0: the whole slate)."""

    attribute: str = setting(text)
    max_count: int = setting(whole(0))
    value: str | None = setting(label, None)
    window: int = setting(whole(0), 0)
    soft: bool = setting(flag, False)

    def __post_init__(self) -> None:
        super().__post_init__()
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


@dataclass(frozen=True)
class Quota(Settings):
    """At least `min_count` items have this value in the first `within` slots (0: the whole slate)."""

    attribute: str = setting(text)
    value: str = setting(label)
    min_count: int = setting(whole(1))
    within: int = setting(whole(0), 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.within < self.min_count:
            raise InvalidInput(f"min_count: {self.min_count} items do not fit within {self.within} slots")


@dataclass(frozen=True)
class Policy(Settings):
    """A complete, consistent way to choose. Spelled alike in YAML, in a request and in Python."""

    strategy: str = setting(one_of(STRATEGIES), "mmr", doc="How a candidate's gain is computed.")
    relevance_weight: float = setting(number(0, 1), 0.7, doc="λ: 1 is score order, 0 is diversity alone.")
    normalization: str = setting(one_of(NORMALIZATIONS), "min_max", doc="How scores become relevance.")
    similarity: tuple[Similarity, ...] = setting(list_of(Similarity, MAX_SIMILARITIES, shorthand="kind"), ())
    lookback: int | None = setting(whole(1), None, doc="Compare with only the last so many items.")
    missing_embeddings: str = setting(
        one_of(MISSING_EMBEDDINGS), "keep_rank", doc="What becomes of a candidate without a vector."
    )
    min_relevance_retained: float | None = setting(
        number(0, 1, above=True), None, doc="Raise λ until the slate keeps this share of relevance."
    )
    caps: tuple[Cap, ...] = setting(list_of(Cap, MAX_RULES), ())
    quotas: tuple[Quota, ...] = setting(list_of(Quota, MAX_RULES), ())
    max_similarity: float | None = setting(number(), None, doc="Leave out near-duplicates above this.")
    min_score: float | None = setting(number(), None, doc="Leave out candidates scored below this.")
    intent_attribute: str | None = setting(text, None, doc="The attribute whose values a user may want.")
    capacity: int = setting(whole(1), 1, doc="How many of the slate's items a user will use.")
    value_distribution: str = setting(
        one_of(VALUE_DISTRIBUTIONS), "bernoulli", doc="The distribution of an item's value to a user."
    )
    value_shape: float | None = setting(number(1e-6, 1e6), None, doc="The shape of beta or pareto values.")
    homogeneity: float = setting(number(0, 100), 1.0, doc="γ: target shares follow likelihood^γ.")
    catalog: str | None = setting(text, None, doc="The catalog that fills in what a request lacks.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.similarity:
            object.__setattr__(self, "similarity", (Similarity(),))
        self._check_strategy()
        self._check_values()
        self._check_quotas()

    def override(self, fields: Mapping[str, Any]) -> Self:
        """This policy with `fields` in place of its own, except caps and quotas, which add to its own."""
        return self.layered(
            {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}, fields
        )

    @classmethod
    def layered(cls, base: Mapping[str, Any], fields: Mapping[str, Any]) -> Self:
        """`override` for a `base` that need not be complete by itself."""
        base, changes = cls.known(base), cls.known(fields)
        for name, kind in (("caps", Cap), ("quotas", Quota)):
            if name in base and name in changes:
                rules = list_of(kind, MAX_RULES)
                changes[name] = rules(name, base[name]) + rules(name, changes[name])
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
