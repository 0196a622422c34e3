"""Conditions, boosts and repeat penalties, slowly and in float64."""

import operator

import numpy as np

from tests.support.reference_scores import normalise

BOUNDS = {"at_least": operator.ge, "at_most": operator.le, "above": operator.gt, "below": operator.lt}


def spelled(value):
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def holds(condition, values):
    """For one item, whose `values` are a set of texts."""
    if not values:
        return condition.get("or_missing", False)
    if "any_of" in condition:
        wanted = condition["any_of"] if isinstance(condition["any_of"], list) else [condition["any_of"]]
        found = bool(values & set(map(spelled, wanted)))
    else:
        bounds = [(compare, condition[name]) for name, compare in BOUNDS.items() if name in condition]
        found = any(all(compare(float(value), bound) for compare, bound in bounds) for value in values)
    return found != condition.get("negate", False)


def matches(scene, rule, item):
    """Whether an item is one of a rule's, by its `value` or by its `when`."""
    if "value" in rule:
        return spelled(rule["value"]) in scene.values[rule["attribute"]][item]
    return all(holds(each, scene.values[each["attribute"]][item]) for each in rule.get("when", []))


def boosts(scene):
    """How much relevance each candidate gains."""
    added, scores = np.zeros(scene.n), scene.scores.copy()
    for boost in scene.get("boosts"):
        weights = _weights(scene, boost)
        for item in scene.pool:
            if matches(scene, boost, item):
                added[item] += boost.get("add", 0) * weights[item]
                scores[item] += (boost.get("multiply", 1) - 1) * abs(scores[item])
    changed = scores != scene.scores
    lifts = _on_the_scale(scene, scores) - _on_the_scale(scene, scene.scores)
    for item, tiers in scene.own_tiers.items():
        lifts[item] = tiers.relevance(scores[item]) - tiers.relevance(scene.scores[item])
        if not tiers.unit and tiers.zero:
            lifts[item] = (scores[item] - scene.scores[item]) / abs(tiers.zero)
    added[changed] += lifts[changed]
    return added


def _on_the_scale(scene, scores):
    """Any scores, on the scale that the unboosted ones have set. Between two ranks it is linear."""
    kind, levels = scene.get("normalization"), np.unique(scene.scores[scene.ordinary])
    if kind != "none" and len(levels) < 2:
        return scores / abs(levels[0]) if len(levels) and levels[0] else np.zeros(scene.n)
    both = normalise(np.concatenate([scene.scores, scores]), kind, scene.ordinary, scene.tiers)
    if kind != "rank":
        return both[scene.n :]
    ranks = [next(both[item] for item in scene.ordinary if scene.scores[item] == level) for level in levels]
    inside = (levels[0] <= scores) & (scores <= levels[-1])
    return np.where(inside, np.interp(scores, levels, ranks), both[scene.n :])


def _weights(scene, boost):
    if "attribute" not in boost:
        return np.ones(scene.n)
    column = scene.values[boost["attribute"]]
    numbers = {item: max(map(float, column[item])) for item in scene.pool if column[item]}
    low, high = min(numbers.values(), default=0), max(numbers.values(), default=0)
    weights = np.zeros(scene.n)
    for item, number in numbers.items():
        if "half_life" in boost:
            weights[item] = 0.5 ** ((high - number) / boost["half_life"])
        else:
            weights[item] = (number - low) / (high - low) if high > low else 1
    return weights


def penalties(scene, slate):
    """How much relevance each candidate has lost to the history and this slate."""
    lost = np.zeros(scene.n)
    for rule in scene.get("repeat_penalties"):
        values = scene.values[rule["attribute"]]
        for earlier in scene.window(slate, history=len(scene.history)):
            lost += [rule["penalty"] * bool(values[item] & values[earlier]) for item in range(scene.n)]
    return lost
