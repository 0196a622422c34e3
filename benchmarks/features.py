"""Every strategy, similarity, dtype and rule through `slatewise.rerank`, as a multiple of plain MMR."""

import argparse
from functools import partial

import numpy as np

import slatewise
from benchmarks.data import candidates
from benchmarks.timing import micros, print_table, race, verdict

# The targets' shapes, then shapes and scores that nothing was tuned on.
CASES = [
    (500, 128, 20, "peaked"),
    (1_000, 768, 50, "peaked"),
    (30, 24, 8, "stars"),
    (300, 384, 12, "normal"),
    (3_000, 100, 40, "ascending"),
    (50_000, 48, 25, "normal"),
]
QUADRATIC = 3_000  # candidates, for cover and a precomputed matrix
MOST = 3
THREE_RULES = {
    "caps": [{"attribute": "creator", "max_count": 1}, {"attribute": "genre", "max_count": 2, "window": 4}],
    "quotas": [{"attribute": "genre", "value": "genre-3", "min_count": 1, "within": 5}],
}


def variants(n, dim, k, distribution):
    """Plain MMR's arguments, and by name what each variant changes and whether `MOST` is its target."""
    scores, vectors = candidates(n, dim, distribution, seed=7)
    rng = np.random.default_rng(7)
    genre = (vectors[:, :18] * np.linspace(1.5, 0.5, 18)).argmax(axis=1)  # similar items share one
    creator = rng.integers(max(n // 4, 1), size=n)
    texts = {"genre": [f"genre-{each}" for each in genre], "creator": [f"by-{each}" for each in creator]}
    tags = [[f"tag-{tag}" for tag in rng.integers(200, size=size)] for size in rng.integers(1, 5, n)]
    numbers, names = np.arange(n) * 7919, [f"item-{each * 7919}" for each in range(n)]
    by_genre = {"attributes": texts, "intent_attribute": "genre"}
    mix = [{"kind": "cosine", "weight": 0.7}, {"kind": "jaccard", "attribute": "genre", "weight": 0.3}]
    bfloat16 = (vectors.view(np.uint32) >> 16).astype(np.uint16)
    bits = slatewise.Vectors.from_bytes(np.packbits(vectors > 0, axis=1), dim, "binary")
    holes = vectors * (rng.random((n, 1)) > 0.05)
    targeted = {
        "three rules": {"attributes": texts, **THREE_RULES},
        "capacity": {"strategy": "capacity", **by_genre},
        "calibrated": {"strategy": "calibrated", **by_genre},
        "dot": {"similarity": "dot"},
        "euclidean": {"similarity": "euclidean"},
        "hamming": {"similarity": "hamming", "embeddings": bits},
        "jaccard": {"similarity": {"kind": "jaccard", "attribute": "genre"}, "attributes": texts},
        "cosine with jaccard": {"similarity": mix, "attributes": texts},
    }
    others = {
        "jaccard, lists of tags": {
            "similarity": {"kind": "jaccard", "attribute": "tags"},
            "attributes": {"tags": tags},
        },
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
    }
    if n <= QUADRATIC:
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        targeted["precomputed"] = {"similarity": "precomputed", "similarity_matrix": unit @ unit.T}
        others["cover"] = {"strategy": "cover"}
    changes = {name: (change, name in targeted) for name, change in (targeted | others).items()}
    return {"scores": scores, "embeddings": vectors, "k": k}, changes


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(argv)
    cases = CASES[:1] if options.quick else CASES
    plain_times, ratios, targeted = [], {}, set()
    for case in cases:
        plain, changes = variants(*case)
        for name, (change, has_target) in changes.items():
            call = partial(slatewise.rerank, **plain | change)
            assert len(set(call().indices)) == len(call().indices) > 0
            times = race(
                {"plain": partial(slatewise.rerank, **plain), name: call}, 0.02 if options.quick else 0.1
            )
            ratios.setdefault(name, {})[case] = times[name] / times["plain"]
            targeted |= {name} if has_target else set()
        plain_times.append(micros(times["plain"]))
    rows = [["plain MMR, µs", *plain_times, ""]]
    for name, each in sorted(ratios.items(), key=lambda entry: entry[0] not in targeted):
        target = f"{MOST}x: {verdict(max(each.values()) <= MOST)}" if name in targeted else ""
        rows.append([name, *(f"{each[case]:.1f}x" if case in each else "" for case in cases), target])
    header = ["", *("{:,} x {}, {}, {}".format(*case) for case in cases), "target"]
    print_table("Time as a multiple of plain MMR's (n x d, k, scores)", header, rows)


if __name__ == "__main__":
    main()
