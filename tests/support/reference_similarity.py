"""Similarities, slowly and in float64. Each gives every item's similarity to one chosen item."""

import numpy as np


def cosine(vectors, chosen):
    lengths = np.linalg.norm(vectors, axis=1)
    with np.errstate(invalid="ignore"):
        return vectors @ vectors[chosen] / (lengths * lengths[chosen])


def dot(vectors, chosen):
    return vectors @ vectors[chosen]


def euclidean(vectors, chosen):
    return 1 / (1 + np.linalg.norm(vectors - vectors[chosen], axis=1))


def hamming(vectors, chosen):
    return 1 - np.mean(vectors != vectors[chosen], axis=1)


def jaccard(values, chosen):
    return np.array([len(own & values[chosen]) / max(len(own | values[chosen]), 1) for own in values])


def precomputed(matrix, chosen):
    return matrix[:, chosen]


OVER_VECTORS = {"cosine": cosine, "dot": dot, "euclidean": euclidean, "hamming": hamming}


def weighted_mean(scene, chosen):
    total = sum(term.get("weight", 1) * _term(scene, term, chosen) for term in scene.terms)
    return total / sum(term.get("weight", 1) for term in scene.terms)


def comparable(scene):
    """Which items every term can compare. To cosine and dot, a zero vector is a missing one."""
    able = np.ones(len(scene.ids), bool)
    for kind in (term["kind"] for term in scene.terms):
        if kind in OVER_VECTORS:
            able &= ~np.isnan(scene.vectors).any(axis=1)
        if kind in ("cosine", "dot"):
            able &= scene.vectors.any(axis=1)
        if kind == "precomputed":
            able &= ~np.isnan(np.diag(scene.matrix))
    return able


def _term(scene, term, chosen):
    if term["kind"] == "jaccard":
        return jaccard(scene.values[term["attribute"]], chosen)
    if term["kind"] == "precomputed":
        return precomputed(scene.matrix, chosen)
    return OVER_VECTORS[term["kind"]](scene.vectors, chosen)
