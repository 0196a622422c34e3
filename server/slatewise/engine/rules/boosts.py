"""Boosts: lift what is promoted, new or well rated, or bury what is not.

The scale of relevance is set first, so a boost moves its own items and leaves the others as they were.
"""

import math
from typing import Annotated

from slatewise.engine.kernels.context import FINITE, Context, slate_of
from slatewise.engine.kernels.relevance import ROBUST, relevance_of
from slatewise.engine.kernels.rule import ActiveRule, rule_at
from slatewise.engine.kernels.tiers import robust_relevance
from slatewise.engine.limits import Shape
from slatewise.engine.rules.base import Condition, Rule, When
from slatewise.engine.settings import Text, number
from slatewise.jit.arena import floats, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, location
from slatewise_client.model.errors import InvalidInput


class Boost(Rule):
    """Changes the relevance of the items that meet `when`, or of all items without it.

    `multiply` m turns a score s into s + (m - 1)|s|. `add` is added to relevance. With a numeric
    `attribute` it is weighted by the item's min-max value, or by its age in units of `half_life`.
    """

    hard = False

    when: When = ()
    multiply: Annotated[float, number(0, 1e6)] = 1.0
    add: Annotated[float, number(-1e6, 1e6)] = 0.0
    attribute: Text | None = None
    half_life: Annotated[float, number(0, above=True)] | None = None

    def __post_init__(self) -> None:
        if self.half_life is not None and self.attribute is None:
            raise InvalidInput("half_life: needs a numeric `attribute`, such as a time of publication")
        if self.attribute is not None and self.multiply != 1 and not self.add:
            raise InvalidInput("attribute: weights `add`, and has no effect on `multiply`")
        if not self.when and self.attribute is None:
            raise InvalidInput("when: required, unless a numeric `attribute` weights the boost")

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self.when

    @property
    def numeric_attribute(self) -> str | None:
        return self.attribute

    def cost(self, shape: Shape, pair: float) -> float:
        return 60 * shape.candidates


class BoostState(Struct):
    multiply: float
    add: float
    half_life: float
    lowest: float  # The range of the attribute over the pool.
    highest: float


@inline
def _weight(rule: ActiveRule, state: BoostState, item: int) -> float:
    if len(rule.numbers) == 0:
        return 1.0
    value = rule.numbers[item]
    if not math.isfinite(value):
        return 0.0
    if state.half_life:
        return float(math.exp2((value - state.highest) / state.half_life))
    span = state.highest / 2 - state.lowest / 2
    return float((value / 2 - state.lowest / 2) / span) if span > 0 else 1.0


@kernel
def _relevance(context: Context, item: int, score: float) -> float:
    """What a score would come to on the scale that an item is on, up to a constant."""
    tiers, is_tiered = context.tiers, context.policy.normalization == ROBUST
    scale = context.scale
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if location(rule.tiers) and rule.matches[item]:
            tiers, scale, is_tiered = rule.tiers, rule.tiers.robust, True
    return robust_relevance(tiers, score) if is_tiered and tiers.lower else relevance_of(scale, score)


@kernel
def rescore(rule: ActiveRule, state: BoostState) -> None:
    context = rule.context
    if len(context.boosts) == 0:
        context.boosts = zeroed(floats(context.arena, len(context.scores)))
        context.boosted_scores = floats(context.arena, len(context.scores))
        for item, score in enumerate(context.scores):
            context.boosted_scores[item] = score
    state.lowest, state.highest = math.inf, -math.inf
    if len(rule.numbers):
        for item in context.pool:
            if math.isfinite(rule.numbers[item]):
                state.lowest = min(state.lowest, rule.numbers[item])
                state.highest = max(state.highest, rule.numbers[item])
    for item in context.pool:
        if rule.matches[item]:
            context.boosts[item] += state.add * _weight(rule, state, item)
            if state.multiply != 1:
                before = context.boosted_scores[item]
                after = max(-FINITE, min(before + (state.multiply - 1) * abs(before), FINITE))
                context.boosts[item] += _relevance(context, item, after) - _relevance(context, item, before)
                context.boosted_scores[item] = after


@kernel
def finish(rule: ActiveRule, state: BoostState) -> None:
    for item in slate_of(rule.context)[: rule.context.length]:
        rule.acted += rule.matches[item] != 0 and (state.multiply != 1 or _weight(rule, state, item) > 0)
