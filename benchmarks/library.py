"""`slatewise.rerank` beside pyversity, the fastest library that does the same job."""

import argparse
from functools import partial
from itertools import product
from statistics import geometric_mean

import numpy as np
import pyversity

import slatewise
from benchmarks.data import SCORES, candidates
from benchmarks.timing import micros, print_table, race, verdict

SHAPES = [
    (30, 16, 5),
    (100, 64, 10),
    (200, 97, 10),
    (500, 128, 20),
    (1_000, 768, 50),
    (2_000, 1_536, 20),
    (5_000, 33, 50),
    (10_000, 256, 100),
    (50_000, 64, 30),
]
WEIGHTS = (0.1, 0.5, 0.7, 0.9)
LARGEST_COVER = 2_000  # pyversity's takes seconds a slate beyond this


def check_mmr(scores, vectors, weight, slate):
    """Every pick must have had the highest float64 gain, up to float32 noise."""
    unit = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    relevance = (scores - scores.min()) / np.ptp(scores) if np.ptp(scores) else np.ones(len(scores))
    closest = np.full(len(scores), -np.inf)
    for slot, pick in enumerate(slate.indices):
        gains = weight * relevance - (1 - weight) * (closest if slot else 0)
        gains[slate.indices[:slot]] = -np.inf
        assert gains[pick] >= gains.max() - 1e-5, f"slot {slot} is wrong"
        closest = np.maximum(closest, unit @ unit[pick])


def cell(strategy, shape, distribution, weight, seconds):
    """Our seconds a slate, and pyversity's. Calls cycle through several requests, as a server's do."""
    n, dim, k = shape
    requests = [candidates(n, dim, distribution, seed) for seed in range(8 if n * dim <= 16_000 else 1)]
    # pyversity does not normalise scores, so it is handed them normalised, and as float32.
    scaled = [((scores - scores.min()) / (np.ptp(scores) or 1)).astype(np.float32) for scores, _ in requests]
    ours = partial(slatewise.rerank, k=k, strategy=strategy, relevance_weight=weight)
    theirs = partial(getattr(pyversity, strategy), k=k, diversity=1 - weight)
    slate = ours(*requests[0])
    assert len(set(slate.indices)) == k
    if strategy == "mmr":
        check_mmr(*requests[0], weight, slate)
    contenders = {
        "ours": lambda: [ours(scores, vectors) for scores, vectors in requests],
        "theirs": lambda: [
            theirs(vectors, each) for each, (_, vectors) in zip(scaled, requests, strict=True)
        ],
    }
    times = race(contenders, seconds)
    return times["ours"] / len(requests), times["theirs"] / len(requests)


def compare(strategy, shapes, weights, seconds):
    """Print a row a shape, and return every cell's ratio."""
    ratios, rows = [], []
    for shape in shapes:
        cells = {key: cell(strategy, shape, *key, seconds) for key in product(SCORES, weights)}
        each = {key: theirs / ours for key, (ours, theirs) in cells.items()}
        ratios += each.values()
        worst = min(each, key=each.get)
        rows.append(
            [
                "{:,} x {:,}, {}".format(*shape),
                *map(micros, cells["peaked", 0.7]),
                f"{geometric_mean(each.values()):.1f}x",
                f"{each[worst]:.1f}x ({worst[0]}, λ = {worst[1]})",
            ]
        )
    header = ["n x d, k", "µs (peaked, λ = 0.7)", "pyversity µs", "mean over scores and λ", "worst"]
    print_table(f"{strategy} beside pyversity", header, rows)
    return ratios


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--strategies", nargs="+", default=["mmr", "msd", "dpp", "ssd", "cover"])
    options = parser.parse_args(argv)
    targets = []
    for strategy in options.strategies:
        shapes = SHAPES[:4] if options.quick else SHAPES
        shapes = [shape for shape in shapes if strategy != "cover" or shape[0] <= LARGEST_COVER]
        weights = WEIGHTS if strategy == "mmr" else (0.3, 0.7)
        ratios = compare(strategy, shapes, weights, 0.02 if options.quick else 0.15)
        figures = [("geometric mean", geometric_mean(ratios), *((5, 10) if strategy == "mmr" else (2, 5)))]
        if strategy == "mmr":
            figures.append(("worst cell", min(ratios), 2, 4))
        for name, figure, must, aim in figures:
            targets.append(
                [f"{strategy}, {name}", f"{figure:.1f}x", f"{must}x", f"{aim}x", verdict(figure >= must)]
            )
    print_table("Library targets", ["against pyversity", "measured", "must reach", "aim", ""], targets)


if __name__ == "__main__":
    main()
