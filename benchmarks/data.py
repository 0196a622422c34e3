"""Generated candidates: clustered vectors, as a retrieval stage gives them."""

import numpy as np

SCORES = ("peaked", "uniform", "equal")


def candidates(n, dim, scores="peaked", seed=0):
    """Scores and float32 vectors, in no order. Peaked scores favour some clusters, as a scorer's do."""
    rng = np.random.default_rng(seed)
    clusters = max(3, min(40, n // 20))
    member = rng.integers(clusters, size=n)
    vectors = rng.standard_normal((n, dim), np.float32)
    vectors *= 0.6
    vectors += rng.standard_normal((clusters, dim), np.float32)[member]
    draw = {
        "peaked": lambda: np.exp(0.5 * rng.standard_normal(clusters)[member] + 0.7 * rng.standard_normal(n)),
        "uniform": lambda: rng.random(n),
        "equal": lambda: np.ones(n),
        "normal": lambda: rng.standard_normal(n),
        "ascending": lambda: np.sort(rng.random(n) ** 3),
        "stars": lambda: rng.integers(1, 6, n).astype(float),
    }
    return draw[scores](), vectors
