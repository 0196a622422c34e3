"""Every strategy, similarity, dtype and rule, as a change to the arguments of plain MMR."""

import numpy as np

import slatewise
from benchmarks.data import candidates

QUADRATIC = 3_000  # candidates, for cover and a precomputed matrix
THREE_RULES = {
    "caps": [{"attribute": "creator", "max_count": 1}, {"attribute": "genre", "max_count": 2, "window": 4}],
    "quotas": [{"attribute": "genre", "value": "genre-3", "min_count": 1, "within": 5}],
}
DRAWS = {
    "two peaks": lambda rng, n: rng.beta(0.3, 0.3, n),
    "descending": lambda rng, n: -np.sort(rng.gumbel(size=n)),
    "heavy tail": lambda rng, n: rng.pareto(1.2, n),
}
"""Scores besides those of `candidates`: a classifier's chances, a retriever's order, and popularity."""


def scored(n, dim, distribution):
    if distribution in DRAWS:
        return DRAWS[distribution](np.random.default_rng(8), n), candidates(n, dim, seed=7)[1]
    return candidates(n, dim, distribution, seed=7)


def variants(n, dim, k, distribution):
    """Plain MMR's arguments, and by name what each variant changes and whether it has a target."""
    scores, vectors = scored(n, dim, distribution)
    rng = np.random.default_rng(9)  # not the vectors' seed, or creators would follow the clusters
    genre = (vectors[:, :18] * np.linspace(1.5, 0.5, 18)).argmax(axis=1)  # similar items share one
    creator = rng.integers(max(n // 4, 1), size=n)
    texts = {"genre": [f"genre-{each}" for each in genre], "creator": [f"by-{each}" for each in creator]}
    tags = [[f"tag-{tag}" for tag in rng.integers(200, size=size)] for size in rng.integers(1, 5, n)]
    numbers, names = np.arange(n) * 7919, [f"item-{each * 7919}" for each in range(n)]
    by_genre = {"attributes": texts, "intent_attribute": "genre"}
    mix = [{"kind": "cosine", "weight": 0.7}, {"kind": "jaccard", "attribute": "genre", "weight": 0.3}]
    bfloat16 = (vectors.view(np.uint32) >> 16).astype(np.uint16)
    bits = slatewise.Vectors.from_bytes(np.packbits(vectors > 0, axis=1), dim, "binary")
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    holes = vectors * (rng.random((n, 1)) > 0.05)
    targeted = {
        "three rules": {"attributes": texts, **THREE_RULES},
        "capacity": {"strategy": "capacity", **by_genre},
        "calibrated": {"strategy": "calibrated", **by_genre},
        "dot": {"similarity": "dot"},
        "dot, unit vectors": {"similarity": "dot", "embeddings": unit},
        "euclidean": {"similarity": "euclidean"},
        "hamming": {"similarity": "hamming", "embeddings": bits},
        "jaccard": {"similarity": {"kind": "jaccard", "attribute": "genre"}, "attributes": texts},
        "cosine with jaccard": {"similarity": mix, "attributes": texts},
        "jaccard, lists of tags": {
            "similarity": {"kind": "jaccard", "attribute": "tags"},
            "attributes": {"tags": tags},
        },
    }
    others = {
        # Long vectors make dot outweigh relevance as this λ makes cosine outweigh it.
        "cosine at dot's balance": {"relevance_weight": 0.7 / (0.7 + 0.3 * float((vectors**2).sum() / n))},
        **{name: {"strategy": name} for name in ("msd", "dpp", "ssd")},
        **{f"{name}, lookback 5": {"strategy": name, "lookback": 5} for name in ("mmr", "msd", "dpp", "ssd")},
        "float16": {"embeddings": vectors.astype(np.float16)},
        "bfloat16": {"embeddings": slatewise.Vectors.from_bytes(bfloat16, dim, "bfloat16")},
        "int8": {"embeddings": (vectors * 20).astype(np.int8)},
        "float64": {"embeddings": vectors.astype(np.float64)},
        "z_score": {"normalization": "z_score"},
        "rank": {"normalization": "rank"},
        "numeric ids": {"ids": numbers},
        "string ids": {"ids": names},
        "history of 2 k": {"ids": numbers, "history": numbers[np.argsort(-scores)[: 2 * k]]},
        "pins and exclusions": {"ids": numbers, "pins": {int(numbers[5]): 2}, "exclude_ids": numbers[10:20]},
        "max_similarity": {"max_similarity": 0.8},
        "5% of vectors missing": {"embeddings": holes},
        "keep 98%": {"min_relevance_retained": 0.98},
        "explain": {"explain": True},
        "λ = 1": {"relevance_weight": 1},
        "no normalization": {"normalization": "none"},
        "three rules, integer values": {
            "attributes": {"genre": genre, "creator": creator},
            "caps": THREE_RULES["caps"],
            "quotas": [THREE_RULES["quotas"][0] | {"value": 3}],
        },
        "soft cap on tags, and a ban": {
            "attributes": {"tags": tags},
            "caps": [
                {"attribute": "tags", "max_count": 1, "soft": True},
                {"attribute": "tags", "value": "tag-0", "max_count": 0},
            ],
        },
        "a cap that often binds": {
            "attributes": {"format": [f"format-{each}" for each in rng.integers(5, size=n)]},
            "caps": [{"attribute": "format", "max_count": 1, "window": 4}],
        },
        "min_score": {"min_score": float(np.median(scores))},
        "a third excluded": {"ids": numbers, "exclude_ids": numbers[::3]},
        "history with its own vectors": {
            "ids": numbers,
            "history": {"ids": numbers[: 2 * k] + 1, "embeddings": vectors[: 2 * k]},
        },
        "missing vectors last": {"embeddings": holes, "missing_embeddings": "last"},
        "calibrated, stated intents": {
            "strategy": "calibrated",
            "intents": {f"genre-{each}": 1 / (1 + each) for each in range(8)},
            **by_genre,
        },
        "capacity 3, stated chances": {
            "strategy": "capacity",
            "capacity": 3,
            "success_probabilities": rng.random(n),
            **by_genre,
        },
        "capacity 3, exponential values": {
            "strategy": "capacity",
            "capacity": 3,
            "value_distribution": "exponential",
            **by_genre,
        },
    }
    if n <= QUADRATIC:
        targeted["precomputed"] = {"similarity": "precomputed", "similarity_matrix": unit @ unit.T}
        once = slatewise.SimilarityMatrix(unit @ unit.T)
        targeted["precomputed, checked once"] = {"similarity": "precomputed", "similarity_matrix": once}
        others["cover"] = {"strategy": "cover"}
    changes = {name: (change, name in targeted) for name, change in (targeted | others).items()}
    return {"scores": scores, "embeddings": vectors, "k": k}, changes
