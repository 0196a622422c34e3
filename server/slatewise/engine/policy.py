"""How to choose a slate: every policy field, with its default and its range, declared once."""

import dataclasses
import pickle
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Annotated, Any, Self, TypeVar, get_args, get_type_hints

from slatewise.engine.kernels.relevance import NORMALIZATIONS
from slatewise.engine.kernels.utility import VALUE_DISTRIBUTIONS
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, Reads
from slatewise.engine.rules.base import Rule
from slatewise.engine.rules.boosts import Boost
from slatewise.engine.rules.caps import Cap
from slatewise.engine.rules.filters import Filter
from slatewise.engine.rules.near_duplicates import DuplicateFilter
from slatewise.engine.rules.quotas import Quota
from slatewise.engine.rules.repeat_penalties import RepeatPenalty
from slatewise.engine.rules.slots import Slot
from slatewise.engine.settings import (
    Flag,
    Settings,
    Text,
    checker,
    list_of,
    number,
    one_of,
    setting,
    whole,
)
from slatewise.jit.lazy import cached_property
from slatewise_client.model.errors import InvalidInput

MISSING_EMBEDDINGS = ("keep_rank", "last", "reject")
MAX_SIMILARITIES = 8
MAX_RULES = 32
_CACHED_POLICIES = 256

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
    filters: Rules[Filter] = ()
    boosts: Rules[Boost] = ()
    repeat_penalties: Rules[RepeatPenalty] = ()
    slots: Rules[Slot] = ()
    temperature: Annotated[float, number(0, 1e6)] = setting(
        0.0, "Above 0, draw each slot at random by its gain."
    )
    lower_is_better: Flag = setting(False, "Scores are distances: the lowest is the best.")

    def __post_init__(self) -> None:
        if not self.similarity:
            object.__setattr__(self, "similarity", (Similarity(),))
        if self.lower_is_better and self.min_score is not None:
            raise InvalidInput("min_score: would keep the worst items, since lower_is_better is set")
        self._check_strategy()
        self._check_values()
        for name, rule in self.rules.items():
            rule.check(name, self.rules)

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

    @cached_property
    def rules(self) -> Mapping[str, Rule]:
        """Every rule by the name that messages and metrics give it, such as "caps[0]"."""
        rules = {
            f"{field}[{index}]": rule
            for field in _lists_of_rules()
            for index, rule in enumerate(getattr(self, field))
        }
        if self.max_similarity is not None:
            rules["max_similarity"] = DuplicateFilter(self.max_similarity)
        return rules

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """The names of the attributes that this policy reads."""
        ruled = (name for rule in self.rules.values() for name in rule.attributes)
        named = (*ruled, *(term.attribute for term in self.similarity), self.intent_attribute)
        return tuple(dict.fromkeys(name for name in named if name is not None))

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


def field_of(rule_name: str) -> str:
    """The field of `Policy` that holds one of its `rules`: "caps" for "caps[0]"."""
    return rule_name.partition("[")[0]


@cache
def _lists_of_rules() -> dict[str, Callable[[str, Any], Any]]:
    """A check for each field of `Policy` that is declared as `Rules`."""
    hints = get_type_hints(Policy, include_extras=True)
    return {name: checker(hint) for name, hint in hints.items() if "adds" in get_args(hint)}


def policy_for(base: Policy | Mapping[str, Any] | None, fields: dict[str, Any]) -> Policy:
    """`base` with `fields` over it, from a cache: checking and compiling a policy outlasts most slates."""
    if not fields and isinstance(base, Policy):
        return base
    try:
        return _cached_by_value(base, **fields)
    except TypeError:  # Rules come as lists and mappings, which have no hash.
        pass
    policy, mapping = (base, None) if isinstance(base, Policy) else (None, base)
    try:
        # Unlike ==, a pickle tells 0 from False at any depth, and the caller cannot change it later.
        pickled = pickle.dumps((mapping, fields))
    except (pickle.PicklingError, AttributeError, TypeError):
        return _layered(base, **fields)
    return _cached_by_pickle(policy, pickled)


def _layered(base: Any, /, **fields: Any) -> Policy:
    return Policy.layered(base.to_mapping() if isinstance(base, Policy) else base or {}, fields)


_cached_by_value = lru_cache(_CACHED_POLICIES, typed=True)(_layered)


@lru_cache(_CACHED_POLICIES)
def _cached_by_pickle(policy: Policy | None, pickled: bytes) -> Policy:
    mapping, fields = pickle.loads(pickled)
    return _layered(mapping if policy is None else policy, **fields)
