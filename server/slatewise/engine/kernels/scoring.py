"""Everything that is derived from a request once, whatever λ is: who is eligible, and how relevant."""

import math

from slatewise.engine.kernels.cone import measure_cone
from slatewise.engine.kernels.context import EMPTY, FINITE, OPEN, PINNED, REMOVED, Context, take_off_scale
from slatewise.engine.kernels.intents import complete_likelihoods, complete_probabilities
from slatewise.engine.kernels.outliers import SHORT_LIST, OrdinaryScores, find_ordinary
from slatewise.engine.kernels.pins import keep_eligible_pins
from slatewise.engine.kernels.ranking import best_by_score, leaders
from slatewise.engine.kernels.relevance import (
    NONE,
    ROBUST,
    as_weight,
    min_max_scale,
    normalize,
)
from slatewise.engine.kernels.rule import activate_rules, rescore_by_rules, rule_at
from slatewise.engine.kernels.tiers import Tier, robust_relevance, split_into_tiers, worth_in_place_of
from slatewise.engine.limits import DEFAULT_HISTORY
from slatewise.jit.arena import floats, indices
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import location
from slatewise.jit.types import Indices

_LEAST_NOTICEABLE = 1e-7  # This is the precision of a gain.


@kernel
def list_candidates(context: Context) -> None:
    """Apply `min_score`, which also removes masks, and list the pool and the eligible candidates."""
    scores, status, min_score = context.scores, context.status, context.policy.min_score
    pool, ineligible = indices(context.arena, len(scores)), 0
    for item in range(len(scores)):
        status[item] = REMOVED if (scores[item] < min_score) & (status[item] != PINNED) else status[item]
        pool[item] = item
        ineligible += status[item] > PINNED
    context.pool = context.eligible = pool
    if ineligible:
        eligible, pool_size, eligible_size = indices(context.arena, len(scores)), 0, 0
        for item in range(len(scores)):
            pool[pool_size] = eligible[eligible_size] = item
            pool_size += status[item] != REMOVED
            eligible_size += status[item] <= PINNED
        context.pool, context.eligible = pool[:pool_size], eligible[:eligible_size]


@kernel
def find_missing_vectors(context: Context) -> None:
    """Mark the items that cannot be compared, and count those that matter."""
    space, present, policy = context.space, context.space.present, context.policy
    if location(space.rows):
        address, inverse, no_row = space.rows.address, space.rows.inverse, space.rows.zero_row
        zero_is_a_point = not policy.zero_is_missing
        for item in range(len(present)):
            present[item] &= (address[item] != no_row) & (zero_is_a_point | (inverse[item] > 0))
    if policy.strategy.compares:
        compared = min(context.history, policy.lookback or DEFAULT_HISTORY)
        for item in range(len(present) - compared, len(present)):
            context.history_missing += not present[item]
    missing = 0
    for item in range(space.candidates):
        missing += present[item] == 0
    context.any_missing = missing > 0
    if missing:
        for item in context.eligible:
            context.first_missing = context.first_missing if context.missing else item
            context.missing += not present[item]


@kernel
def _on_scale(context: Context, items: Indices) -> Indices:
    if len(context.off_scale) == 0:
        return items
    kept, count = indices(context.arena, len(items)), 0
    for item in items:
        kept[count] = item
        count += not context.off_scale[item]
    return kept[:count]


@kernel
def scaled_apart_by(context: Context, item: int) -> int:
    """The rule that gives an item a scale of its own, as an exclusive slot does its adverts, or EMPTY."""
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.scaled_apart and rule.matches[item]:
            return index
    return EMPTY


@inline
def tiers_of(context: Context, item: int) -> Tier:
    """The tiers that an item's score belongs to."""
    rule = scaled_apart_by(context, item)
    return context.tiers if rule == EMPTY else rule_at(context, rule).tiers


@kernel
def _find_top(context: Context, best: Indices) -> None:
    """Find the top k by score. They are usually among the leaders, `best`, which are in order already."""
    arena, eligible = context.arena, _on_scale(context, context.eligible)
    top, count = indices(arena, len(best)), 0
    for item in best:
        top[count] = item
        count += context.status[item] == OPEN
    wanted = min(context.slots, len(eligible))
    if count < wanted:
        top = best_by_score(arena, context.scores, eligible, wanted)
    context.top = context.top_on_scale = top[:wanted]
    if len(context.pinned):  # They count for the top k, though not for the scale.
        ranked, count = indices(arena, len(context.eligible)), 0
        for item in context.eligible:
            ranked[count] = item
            count += not context.off_scale[item] or scaled_apart_by(context, item) == EMPTY
        context.top = best_by_score(arena, context.scores, ranked[:count], min(context.slots, count))


@kernel
def _drop_outliers(context: Context, items: Indices, ordinary: OrdinaryScores) -> None:
    context.ordinary = items
    if ordinary.any_outliers:
        kept, count = indices(context.arena, len(items)), 0
        for item in items:
            kept[count] = item
            count += ordinary.low <= context.scores[item] <= ordinary.high
        context.ordinary, context.outliers = kept[:count], len(items) - count


@kernel
def _scale_apart(context: Context) -> None:
    """Give a scale of their own to the items of each rule that has set `scaled_apart`."""
    arena, scores = context.arena, context.scores
    for index in range(len(context.rules)):
        rule = rule_at(context, index)
        if rule.scaled_apart:
            items, count = indices(arena, len(context.pool)), 0
            for item in context.pool:
                items[count] = item
                count += rule.matches[item] & (context.status[item] != PINNED)
            items = items[:count]
            ordinary = find_ordinary(arena, scores, items, leaders(arena, scores, items, -math.inf, math.inf))
            rule.tiers = split_into_tiers(arena, scores, items, ordinary)
            for item in context.pool:  # Pins need it too, since an optional one may lose its place.
                if rule.matches[item] and context.policy.normalization != NONE:
                    context.relevance[item] = robust_relevance(rule.tiers, scores[item])


@kernel
def _put_on_robust_scale(context: Context, ordinary: OrdinaryScores) -> None:
    """Correct the linear relevance of the leaders, and of any candidate that is outside their tier."""
    tiers, relevance = context.tiers, context.relevance
    if ordinary.any_outliers or tiers.low > ordinary.low or tiers.scale.high < ordinary.high:
        for item in context.pool:
            relevance[item] = robust_relevance(tiers, context.scores[item])
        return
    for place, height in enumerate(tiers.scale.linear.heights):
        relevance[tiers.leaders[place]] = height
    for item in range(len(context.off_scale)):
        if context.off_scale[item]:
            relevance[item] = robust_relevance(tiers, context.scores[item])


@inline
def is_noticeable(context: Context, boost: float) -> bool:
    """Whether a change in relevance could do more than break a tie. A lesser one is not reported."""
    unit = context.scale.unit if context.policy.normalization == NONE else 1.0
    return bool(abs(boost) > _LEAST_NOTICEABLE * unit)


@kernel
def _apply_boosts(context: Context) -> None:
    rescore_by_rules(context)
    relevance, context.priority = context.relevance, context.scores
    if len(context.boosts):
        for item, boost in enumerate(context.boosts):
            relevance[item] = max(-FINITE, min(relevance[item] + boost, FINITE))
            context.boosts[item] = boost if is_noticeable(context, boost) else 0.0
        context.priority = relevance


@kernel
def _complete_intents(context: Context, ordinary: OrdinaryScores) -> None:
    """Items weigh from 0 to 1 here, so that no outlier outweighs the best ordinary score."""
    arena, intents, scores = context.arena, context.intents, context.scores
    weights, is_robust = floats(arena, len(scores)), context.policy.normalization == ROBUST
    for item, score in enumerate(scores):
        weights[item] = (
            worth_in_place_of(context.tiers, score, ordinary.high)
            if is_robust
            else as_weight(context.scale, score)
        )
    for item in range(len(context.off_scale)):
        if scaled_apart_by(context, item) != EMPTY:
            own = tiers_of(context, item)
            weights[item] = worth_in_place_of(own, scores[item], own.scale.high)
    complete_likelihoods(arena, intents, context.ordinary, weights, context.policy.homogeneity)
    complete_probabilities(arena, intents, context.ordinary, weights, context.space.source)


@kernel
def score_candidates(context: Context, k: int) -> None:
    """Settle who can be picked, and turn scores into relevance."""
    arena, scores, policy = context.arena, context.scores, context.policy
    activate_rules(context)
    keep_eligible_pins(context)
    for item in context.pinned:
        take_off_scale(context, item)
    list_candidates(context)
    context.slots = min(k, len(context.eligible))
    if context.comparable:
        find_missing_vectors(context)

    on_scale = _on_scale(context, context.pool)
    best = leaders(arena, scores, on_scale, -math.inf, math.inf)
    _find_top(context, best)
    ordinary = find_ordinary(arena, scores, on_scale, best)
    _drop_outliers(context, on_scale, ordinary)

    tiers = context.tiers = split_into_tiers(arena, scores, on_scale, ordinary)
    is_robust = policy.normalization == ROBUST
    scale = context.scale = (
        tiers.scale.linear if is_robust else min_max_scale(arena, ordinary.low, ordinary.high)
    )
    context.relevance = normalize(
        arena, scores, context.ordinary, scale, policy.normalization, context.ascending
    )
    if is_robust:
        _put_on_robust_scale(context, ordinary)
    _scale_apart(context)
    _apply_boosts(context)
    context.stretch = 1.0
    if policy.stretches and len(ordinary.leaders) > SHORT_LIST:
        context.stretch, context.unrelated = measure_cone(arena, context.space, ordinary.leaders)
    if location(context.intents):
        _complete_intents(context, ordinary)
