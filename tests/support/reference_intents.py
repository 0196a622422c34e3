"""The model of Peng et al. 2023 and the calibration of Steck 2018, slowly and in float64."""

from math import exp, lgamma, log

import numpy as np

CHANCE_FLOOR, CHANCE_SPAN = 0.05, 0.45


def likelihoods(scene):
    """p_t: the request's own, else the pool's mix weighted by relevance, else by count."""
    given = scene.request.get("intents")
    mixes = [given] if given else [_mix(scene, scene.ordinary, weights) for weights in (scene.worth, None)]
    for mix in mixes:
        if total := sum(mix.values()):
            return {kind: weight / total for kind, weight in mix.items() if weight > 0}
    return {}


def shares(scene, items):
    return {kind: weight / len(items) for kind, weight in _mix(scene, items).items()}


def divergence(scene, items):
    """KL(target || 0.99 slate + 0.01 target)."""
    powers = {kind: p ** scene.get("homogeneity") for kind, p in scene.likelihoods.items()}
    target = {kind: power / sum(powers.values()) for kind, power in powers.items()}
    have = shares(scene, items)
    return sum(t * log(t / (0.99 * have.get(kind, 0) + 0.01 * t)) for kind, t in target.items())


def expected_value(scene, items):
    """Σ p_t E[sum of the best `capacity` values among the items of type t]."""
    return sum(p * _best_values(scene, kind, items) for kind, p in scene.likelihoods.items())


def mean_of_ranked(rank, count, distribution, shape):
    """The mean of the `rank`-th largest of `count` independent values."""
    if distribution == "exponential":
        return sum(1 / m for m in range(rank, count + 1))
    if distribution == "pareto":
        return _uniform_moment(rank, count, -1 / shape)
    return 1 - _uniform_moment(rank, count, 1 / shape if distribution == "beta" else 1)


def _uniform_moment(rank, count, power):
    """E[U^power] for the `rank`-th smallest of `count` uniform values, which is Beta-distributed."""
    return exp(lgamma(rank + power) - lgamma(rank) + lgamma(count + 1) - lgamma(count + 1 + power))


def _best_values(scene, kind, items):
    own = [item for item in items if kind in scene.types[item]]
    capacity, distribution = scene.get("capacity"), scene.get("value_distribution")
    if distribution != "bernoulli":
        ranks = range(1, min(capacity, len(own)) + 1)
        return sum(mean_of_ranked(rank, len(own), distribution, scene.get("value_shape")) for rank in ranks)
    successes = np.ones(1)
    for item in own:
        successes = np.convolve(successes, [1 - scene.chances[item], scene.chances[item]])
    return successes @ np.minimum(np.arange(len(successes)), capacity)


def _mix(scene, items, weights=None):
    mix = {}
    for item in items:
        for kind in scene.types[item]:
            mix[kind] = mix.get(kind, 0) + (1 if weights is None else weights[item]) / len(scene.types[item])
    return mix
