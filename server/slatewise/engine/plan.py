"""Everything that can be worked out from a policy alone, once, for all the requests that use it."""

import math
import secrets
from functools import cache

import numpy as np

from slatewise.engine.cost import Cost
from slatewise.engine.errors import quoted
from slatewise.engine.intents.worth import values_of_policy
from slatewise.engine.job import FINITE, Kernels, Setup
from slatewise.engine.loading import SCORE_ORDER, compiled_module
from slatewise.engine.policy import NORMALIZATIONS, Policy
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, Reads, Strategy
from slatewise.engine.rules.marks import rule_tables
from slatewise.jit.struct import Packed

LADDER = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
"""The values of λ that a relevance floor climbs. Retention is not monotone in λ, so none is skipped."""

_SEED = secrets.randbits(63)  # of hash tables; no result depends on it


class Plan:
    """A policy's kernels, what it needs of a request, and its `Setup`."""

    def __init__(self, policy: Policy) -> None:
        self.attributes = policy.attributes
        self.attribute_fields = {name: f"attributes[{quoted(name)}]" for name in self.attributes}
        weight, floor = policy.relevance_weight, policy.min_relevance_retained
        self.ladder = (weight, *(rung for rung in LADDER if floor and rung > weight))
        self.floor = floor - 1e-12 if floor else 0.0  # a slate in score order meets 1, however sums round
        strategy = STRATEGIES[policy.strategy] if weight < 1 else SCORE_ORDER
        kinds = [SIMILARITIES[term.kind] for term in policy.similarity]
        self.strategy = compiled_module(policy.strategy, strategy)
        self.similarities = [
            compiled_module(term.kind, SIMILARITIES[term.kind]) for term in policy.similarity
        ]

        reads = {kind.reads for kind in kinds}
        self.reads_bits = Reads.BITS in reads
        self.reads_vectors = self.reads_bits or Reads.VECTORS in reads
        self.reads_matrix = Reads.MATRIX in reads
        self.ranks = policy.normalization == "rank"
        self.reads_lengths = any(term.kind != "cosine" for term in policy.similarity)
        self.compared_attributes = {term.attribute for term in policy.similarity} - {None}
        self.needs_similarity = _compares(strategy) or policy.max_similarity is not None
        self.required_attributes = {*policy.ruled_attributes, policy.intent_attribute} - {None}
        self.hard_attributes = {cap.attribute for cap in policy.caps if not cap.soft}
        self.hard_similarity = policy.max_similarity is not None or policy.missing_embeddings == "reject"
        if self.hard_similarity:
            self.hard_attributes |= {term.attribute for term in policy.similarity if term.attribute}
        self.costs: dict[tuple[int, ...], Cost] = {}

        weights = np.array([term.weight for term in policy.similarity])
        weights /= weights.max()
        weights /= weights.sum()
        recalls = [
            module.recall.address if kind.recalls else 0
            for module, kind in zip(self.similarities, kinds, strict=True)
        ]
        terms = [
            (module.compare.address, self.attributes.index(term.attribute) if term.attribute else -1, recall)
            for module, term, recall in zip(self.similarities, policy.similarity, recalls, strict=True)
        ]
        lowest = weights * [kind.lowest for kind in kinds]
        caps, quotas = rule_tables(policy)
        self._setup = Packed(
            Setup,
            strategy=_kernels(strategy),
            score_order=_kernels(SCORE_ORDER),
            ladder=np.array(self.ladder),
            floor=self.floor,
            normalization=NORMALIZATIONS.index(policy.normalization),
            lookback=policy.lookback or 0,
            min_score=-FINITE if policy.min_score is None else policy.min_score,
            max_similarity=math.inf if policy.max_similarity is None else policy.max_similarity,
            missing_last=policy.missing_embeddings == "last",
            zero_is_missing=any(kind.zero_is_missing for kind in kinds),
            cosine_only=not self.reads_lengths,
            stretches=_compares(strategy) and policy.normalization == "robust",
            cone_power=strategy.cone_power,
            terms=np.array(terms, np.int64),
            weights=weights,
            lowest=sum(lowest),
            lowest_unrecalled=sum(part for part, recall in zip(lowest, recalls, strict=True) if not recall),
            recalls=any(recalls),
            attributes=len(self.attributes),
            caps=caps,
            quotas=quotas,
            homogeneity=policy.homogeneity,
            values=values_of_policy(policy),
            seed=_SEED,
        )
        self.setup = self._setup.address


def _compares(strategy: Strategy) -> bool:
    return strategy is not SCORE_ORDER and not strategy.over_intents


@cache
def _kernels(strategy: Strategy) -> Packed:
    module = compiled_module("", strategy)
    refine = module.refine.address if hasattr(module, "refine") else 0
    start, advance = module.start.address, module.advance.address
    return Packed(Kernels, start=start, advance=advance, refine=refine, compares=_compares(strategy))
