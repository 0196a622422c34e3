"""Each strategy's definition, slowly and in float64, from scratch at every slot.

A strategy gives the term that 1 - λ multiplies, for every item, and how far float32 rounding may move it.
"""

import numpy as np

from tests.support.reference_intents import divergence, expected_value

ROUNDING = 4e-6
RANK_CUT = 1e-5
CONE_POWERS = {"dpp": 0, "cover": 0, "ssd": 0.5}


def mmr(scene, slate):
    similarities = _to_window(scene, slate)
    closest = similarities.max(axis=0) if len(similarities) else np.zeros(len(scene.ids))
    return -closest, rounding(scene)


def msd(scene, slate):
    similarities = _to_window(scene, slate)
    return (1 - similarities).sum(axis=0), rounding(scene) * (1 + len(similarities))


def dpp(scene, slate):
    points = _lifted(scene) / np.sqrt(2)  # their inner products are (1 + cos) / 2
    window = scene.compared(slate)
    # Gram-Schmidt. The extra columns record how much of each item of the window has been taken away.
    rest = np.column_stack([points, np.zeros((len(points), len(window)))])
    dim = points.shape[1]
    for place, item in enumerate(window):
        pivot = rest[item] + (np.arange(rest.shape[1]) == dim + place)
        if (square := pivot[:dim] @ pivot[:dim]) > RANK_CUT:
            rest -= np.outer((rest[:, :dim] * pivot[:dim]).sum(axis=1) / square, pivot)
    variance = np.sum(rest[:, :dim] ** 2, axis=1)
    error = ROUNDING / 4 * (1 + np.sum(rest[:, dim:] ** 2, axis=1))  # large coefficients magnify rounding
    low, middle, high = (np.log(np.maximum(variance + shift, RANK_CUT)) for shift in (-error, 0, error))
    return middle, high - low


def ssd(scene, slate):
    lookback = scene.get("lookback")
    points, directions, shortest = _lifted(scene), [], 1.0

    def residual(vectors):
        recent = np.reshape(directions[-lookback:] if lookback else directions, (-1, points.shape[1]))
        return vectors - vectors @ recent.T @ recent

    for item in scene.history + slate if lookback else scene.window(slate):
        rest = residual(points[item])
        adds = scene.comparable[item] and rest @ rest > 2 * RANK_CUT
        directions.append(rest / np.linalg.norm(rest) if adds else np.zeros(len(rest)))
        shortest = min(shortest, np.linalg.norm(rest)) if adds else shortest
    squares, error = np.sum(residual(points) ** 2, axis=1), ROUNDING / shortest
    spent = squares <= 2 * RANK_CUT + error
    low = np.where(spent, 0, np.sqrt(np.maximum(squares - error, 0)))
    return np.sqrt(squares), np.sqrt(squares + error) - low


def cover(scene, slate):
    pool = [item for item in scene.ordinary if scene.comparable[item]]
    unrelated = scene.unrelated
    covered = _to_window(scene, slate)[:, pool].max(axis=0, initial=unrelated)
    rises, alone = np.zeros((2, len(scene.ids)))
    for item in filter(scene.comparable.__getitem__, scene.pool):
        similarities = scene.similarity_to(item)[pool]
        rises[item] = np.maximum(similarities, covered).sum() - covered.sum()
        alone[item] = np.maximum(similarities - unrelated, 0).sum()
    return rises / (alone[pool].max(initial=0) or np.inf), 10 * ROUNDING * scene.stretch


def capacity(scene, slate):
    shown = scene.window(slate, history=len(scene.history))
    before = expected_value(scene, shown)
    rises = np.array([expected_value(scene, [*shown, item]) - before for item in range(scene.n)])
    return rises / (max((expected_value(scene, [item]) for item in scene.ordinary), default=0) or 1), 1e-9


def calibrated(scene, slate):
    shown = scene.window(slate, history=len(scene.history))
    return np.array([-(len(shown) + 1) * divergence(scene, [*shown, item]) for item in range(scene.n)]), 1e-8


STRATEGIES = {each.__name__: each for each in (mmr, msd, dpp, ssd, cover, capacity, calibrated)}


def gains(scene, slate, weight):
    """Every candidate's gain for the next slot, and its tolerance."""
    relevance = scene.relevance_after(slate)
    if weight == 1:
        return relevance, 1e-9 * (1 + np.abs(relevance))
    weight = weight / (weight + scene.stretch ** CONE_POWERS.get(scene.get("strategy"), 1) * (1 - weight))
    relevance = weight * relevance
    slack = (1e-9 if scene.stretch == 1 else 1e-4) * (1 + np.abs(relevance))  # the stretch is from float32
    term, error = STRATEGIES[scene.get("strategy")](scene, slate)
    able = scene.over_intents or scene.comparable[: scene.n]
    term, error = (np.where(able, np.broadcast_to(x, len(term))[: scene.n], 0) for x in (term, error))
    return relevance + (1 - weight) * term, slack + (1 - weight) * error


def rounding(scene):
    """How far a float32 similarity may be from the exact one. Only dot grows with the vectors."""
    if any(term["kind"] == "dot" for term in scene.terms):
        return ROUNDING * max(1, np.nansum(scene.vectors**2, axis=1).max())
    return ROUNDING


def _to_window(scene, slate):
    return np.reshape([scene.similarity_to(item) for item in scene.compared(slate)], (-1, len(scene.ids)))


def _lifted(scene):
    """[unit vector, 1]"""
    vectors = np.where(scene.comparable[:, None], scene.vectors, 1)
    return np.column_stack([vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.ones(len(vectors))])
