"""Everything that can be worked out from a policy alone, once, for all the requests that use it."""

import secrets
import weakref
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from slatewise.engine.compiled_condition import CompiledCondition
from slatewise.engine.kernels.context import FINITE, PolicyParams, StrategyKernels
from slatewise.engine.kernels.relevance import NORMALIZATIONS
from slatewise.engine.kernels.rule import RuleParams
from slatewise.engine.kernels.utility import value_model
from slatewise.engine.loading import SCORE_ORDER, compiled_module, rule_kernels
from slatewise.engine.policy import Policy
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, Reads, Strategy
from slatewise.engine.rules.base import Condition, Rule
from slatewise.engine.rules.caps import Cap
from slatewise.jit.struct import Packed
from slatewise_client.model.errors import quoted

LAMBDA_SCHEDULE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
"""The values of λ that a relevance floor tries. Retention is not monotone in λ, so none is skipped."""

_HASH_SEED = secrets.randbits(63)  # No result depends on it.


@dataclass(slots=True)
class AttributeUse:
    """What a policy does with one attribute."""

    name: str
    label: str
    """How messages refer to it."""
    required_by: str = ""
    """What cannot do without it. That is empty if only the similarity reads it."""
    column: int | None = None
    """Its place among the attributes whose values are numbered, if its own are."""
    numbers: int | None = None
    """Its place among the numeric columns, if a rule reads it as one."""
    numbers_for: str = ""
    """The first rule that reads it as numbers."""
    hard_numbers: bool = False
    """Whether a hard rule reads it as numbers."""
    conditions: list[CompiledCondition] = field(default_factory=list)
    history_read: int = 0


class CompiledPolicy:
    """A policy's kernels, what it needs of a request, and its `PolicyParams` at `address`."""

    def __init__(self, policy: Policy) -> None:
        weight, floor = policy.relevance_weight, policy.min_relevance_retained
        self.lambda_schedule = (weight, *(each for each in LAMBDA_SCHEDULE if floor and each > weight))
        self.floor = floor - 1e-12 if floor else 0.0  # A slate in score order meets 1, however sums round.
        self.lookback, self.capacity = policy.lookback or 0, policy.capacity
        self.draws = policy.temperature > 0
        self.reads_ranks, self.reads_intents = policy.normalization == "rank", bool(policy.intent_attribute)

        strategy = STRATEGIES[policy.strategy] if weight < 1 else SCORE_ORDER
        self.strategy = compiled_module(policy.strategy, strategy)
        kinds = [SIMILARITIES[term.kind] for term in policy.similarity]
        self.similarities = [
            compiled_module(term.kind, SIMILARITIES[term.kind]) for term in policy.similarity
        ]
        reads = {kind.reads for kind in kinds}
        self.reads_bits, self.reads_matrix = Reads.BITS in reads, Reads.MATRIX in reads
        self.reads_vectors = self.reads_bits or Reads.VECTORS in reads
        self.cosine_only = all(term.kind == "cosine" for term in policy.similarity)
        self.compared_attributes = {term.attribute for term in policy.similarity if term.attribute}

        self.rules = policy.rules
        restricting = [rule for rule in self.rules.values() if _restricts(rule)]
        self.guards_draws = bool(floor) or not all(
            isinstance(rule, Cap) and rule.soft for rule in restricting
        )
        self.hard_attributes = {
            name for rule in self.rules.values() if not rule.admits_unknown for name in rule.attributes
        }
        self.compares_for_rule = any(rule.compares for rule in self.rules.values())
        self.hard_similarity = self.compares_for_rule or policy.missing_embeddings == "reject"
        self.compares = _compares(strategy)
        self.needs_similarity = self.compares_for_rule or self.compares

        self._uses = {name: AttributeUse(name, f"attributes[{quoted(name)}]") for name in policy.attributes}
        self.attributes = tuple(self._uses.values())
        self._columns = self._numeric_columns = 0
        self._item_sets: dict[tuple[tuple[Condition, bool], ...], int] = {}
        self._hard_conditions = {
            (each, rule.bans(each)) for rule in self.rules.values() if rule.hard for each in rule.conditions
        }
        self._rule_states: list[Packed] = []  # Kernels point into these two lists.
        self._rule_params = [
            self._pack_rule(name, rule, policy.lookback) for name, rule in self.rules.items()
        ]
        if policy.intent_attribute is not None:
            self._column(policy.intent_attribute)
            self._uses[policy.intent_attribute].required_by = "the policy"

        weights = np.array([term.weight for term in policy.similarity])
        weights /= weights.max()  # Their sum might overflow otherwise.
        weights /= weights.sum()
        terms = [
            (
                module.compare.address,
                self._column(term.attribute),
                module.vectors.address if kind.is_inner_product else 0,
            )
            for module, term, kind in zip(self.similarities, policy.similarity, kinds, strict=True)
        ]
        lowest = weights * [kind.lowest for kind in kinds]
        self._params = Packed(
            PolicyParams,
            strategy=_strategy_kernels(strategy),
            score_order=_strategy_kernels(SCORE_ORDER),
            lambda_schedule=np.array(self.lambda_schedule),
            floor=self.floor,
            normalization=NORMALIZATIONS.index(policy.normalization),
            stretches=self.compares and policy.normalization == "robust",
            cone_power=strategy.cone_power,
            lookback=self.lookback,
            min_score=-FINITE if policy.min_score is None else policy.min_score,
            missing_last=policy.missing_embeddings == "last",
            zero_is_missing=any(kind.zero_is_missing for kind in kinds),
            cosine_only=self.cosine_only,
            terms=np.array(terms, np.int64),
            weights=weights,
            lowest=sum(lowest),
            lowest_uncached=sum(lowest[[not kind.is_inner_product for kind in kinds]]),
            caches_first_pick=any(kind.is_inner_product for kind in kinds),
            attributes=self._columns,
            item_sets=len(self._item_sets),
            rules=np.array([params.address for params in self._rule_params], np.int64),
            numeric_columns=self._numeric_columns,
            looks_ahead=any("violations" in rule_kernels(rule).addresses for rule in self.rules.values()),
            restricts=bool(restricting),
            guards_draws=self.guards_draws,
            max_similarity=policy.max_similarity,
            temperature=policy.temperature,
            homogeneity=policy.homogeneity,
            value_model=value_model(policy.value_distribution, policy.value_shape or 1.0, policy.capacity),
            hash_seed=_HASH_SEED,
        )
        self.address = self._params.address

    def _pack_rule(self, name: str, rule: Rule, lookback: int | None) -> Packed:
        for attribute in rule.attributes:
            use = self._uses[attribute]
            use.required_by = use.required_by or name
            use.numbers_for = use.numbers_for or (name if attribute in rule.read_as_numbers else "")
            use.hard_numbers |= rule.hard and attribute in rule.read_as_numbers
            use.history_read = max(use.history_read, rule.history_read(lookback))
        state_type, addresses = rule_kernels(rule)
        state = Packed(state_type, **vars(rule) | rule.derived_state(self.rules))
        self._rule_states.append(state)
        return Packed(
            RuleParams,
            **addresses,
            state=state.memory,
            item_set=self._item_set(rule),
            attribute=self._column(rule.grouped_by),
            numbers=self._numeric_column(rule.numeric_attribute),
            compares=rule.compares,
            places=rule.places,
        )

    def _column(self, attribute: str | None) -> int:
        """Have an attribute's values numbered. Returns its place among the columns, or -1 for None."""
        if attribute is None:
            return -1
        use = self._uses[attribute]
        if use.column is None:
            use.column, self._columns = self._columns, self._columns + 1
        return use.column

    def _numeric_column(self, attribute: str | None) -> int:
        """Have an attribute read as one number per candidate. Returns its place, or -1 for None."""
        if attribute is None:
            return -1
        use = self._uses[attribute]
        if use.numbers is None:
            use.numbers, self._numeric_columns = self._numeric_columns, self._numeric_columns + 1
        return use.numbers

    def _item_set(self, rule: Rule) -> int:
        """Have a rule's conditions evaluated. Returns their place among the item sets."""
        conditions = tuple((condition, rule.bans(condition)) for condition in rule.conditions)
        if conditions not in self._item_sets:
            index = self._item_sets[conditions] = len(self._item_sets)
            for condition, is_ban in conditions:
                is_hard = (condition, is_ban) in self._hard_conditions
                compiled = CompiledCondition(condition, index, is_ban=is_ban, is_hard=is_hard)
                self._uses[condition.attribute].conditions.append(compiled)
        return self._item_sets[conditions]


_compiled: dict[int, CompiledPolicy] = {}  # By the `id` of a policy, whose own hash is slow.


def compile_policy(policy: Policy) -> CompiledPolicy:
    """The compiled form of a policy. It is made once, and kept for as long as the policy lives."""
    compiled = _compiled.get(id(policy))
    if compiled is None:
        compiled = _compiled.setdefault(id(policy), CompiledPolicy(policy))
        weakref.finalize(policy, _compiled.pop, id(policy), None)
    return compiled


def _restricts(rule: Rule) -> bool:
    return not {"objects", "violations"}.isdisjoint(rule_kernels(rule).addresses)


def _compares(strategy: Strategy) -> bool:
    return strategy is not SCORE_ORDER and not strategy.over_intents


@cache
def _strategy_kernels(strategy: Strategy) -> Packed:
    module = compiled_module("", strategy)
    return Packed(
        StrategyKernels,
        start=module.start.address,
        advance=module.advance.address,
        refine=module.refine.address if hasattr(module, "refine") else 0,
        compares=_compares(strategy),
    )
