"""Seeded requests, as keywords for `slatewise.rerank`."""

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

OVER_SIMILARITIES = ["mmr", "msd", "dpp", "ssd", "cover"]
OVER_INTENTS = ["capacity", "calibrated"]
STRATEGIES = OVER_SIMILARITIES + OVER_INTENTS
NORMALIZATIONS = ["robust", "min_max", "z_score", "rank", "none"]
GENRES = ["action", "comedy", "drama", "horror", "a name of more than fifteen bytes"]
AUTHORS = ["ann", "bo", "cy", "di", "ed", "flo"]
SCORES = {
    "uniform": lambda rng, n: rng.random(n),
    "peaked": lambda rng, n: 40 * rng.pareto(2, n),
    "negative": lambda rng, n: rng.normal(-3, 1, n),
    "tied": lambda rng, n: rng.integers(0, 4, n).astype(float),
    "equal": lambda rng, n: np.full(n, 0.25),
}

seeds = st.integers(0, 2**32 - 1)
weights = st.sampled_from([0.5, 0.0, 0.1, 0.3, 0.7, 0.9, 0.99])
lookbacks = st.sampled_from([None, 1, 2, 3, 7, 30])


def examples(count):
    """The same examples on every run."""
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def clustered(rng, n, dim):
    """Vectors of unequal length around a few centres, so that diversity changes the slate."""
    centres = rng.normal(size=(5, dim))
    vectors = centres[rng.integers(0, 5, n)] + 0.4 * rng.normal(size=(n, dim))
    return (vectors * rng.uniform(0.5, 2, (n, 1)) / np.sqrt(dim)).astype(np.float32)


def attributes(rng, n):
    """`author` has at most one value an item, `genre` up to three."""
    return {
        "author": [[*AUTHORS, None][index] for index in rng.integers(0, len(AUTHORS) + 1, n)],
        "genre": [rng.choice(GENRES, size).tolist() for size in rng.choice(4, n, p=[0.1, 0.5, 0.3, 0.1])],
    }


def request(seed, n=40, dim=16, scores="uniform", **fields):
    """Candidates with every column that a strategy needs. Fields that are None are left unset."""
    rng = np.random.default_rng(seed)
    made = {
        "scores": SCORES[scores](rng, n),
        "embeddings": clustered(rng, n, dim),
        "ids": [f"item-{index}" for index in range(n)],
        "attributes": attributes(rng, n),
    }
    if fields.get("strategy") in OVER_INTENTS:
        made["intent_attribute"] = "genre"
    return {name: value for name, value in (made | fields).items() if value is not None}


@st.composite
def requests(draw, max_n=60, max_k=14, **fields):
    drawn = {
        "n": draw(st.integers(1, max_n)),
        "dim": draw(st.integers(1, 70)),
        "k": draw(st.integers(1, max_k)),
        "scores": draw(st.sampled_from(list(SCORES))),
        "relevance_weight": draw(weights),
        "normalization": draw(st.sampled_from(NORMALIZATIONS)),
        "lookback": draw(lookbacks),
    }
    return request(draw(seeds), **drawn | fields)


def with_history(made, seed, size):
    """History of some candidates by id alone or, for odd seeds, also of strangers, with its own columns."""
    rng = np.random.default_rng(seed)
    seen = rng.permutation(made["ids"])[: min(size, len(made["ids"]) // 2)].tolist()
    ids = rng.permutation(seen + [f"stranger-{index}" for index in range(size - len(seen) + 1)]).tolist()
    if seed % 2 == 0:
        return made | {"history": ids}
    vectors = clustered(rng, len(ids), made["embeddings"].shape[1])
    return made | {"history": {"ids": ids, "embeddings": vectors, "attributes": attributes(rng, len(ids))}}


def with_zero_vectors(made, seed, share=0.25):
    missing = np.random.default_rng(seed).random(len(made["scores"])) < share
    return made | {"embeddings": np.where(missing[:, None], np.float32(0), made["embeddings"])}


def with_rules(made, seed):
    """Caps, quotas, pins and exclusions at random. Some draws contradict themselves."""
    rng, ids = np.random.default_rng(seed), made["ids"]
    pins, excluded = np.split(rng.permutation(ids)[: rng.integers(0, 7)], [rng.integers(0, 3)])
    positions = rng.permutation(min(made["k"], len(ids))) + 1
    rules = {
        "caps": [_cap(rng) for _ in range(rng.integers(0, 4))],
        "quotas": [_quota(rng) for _ in range(rng.integers(0, 3))],
        "pins": dict(zip(pins.tolist(), positions.tolist(), strict=False)),
        "exclude_ids": excluded.tolist(),
    }
    if rng.random() < 0.3:
        rules["min_score"] = float(np.quantile(made["scores"], 0.3))
    if rng.random() < 0.3:
        rules["max_similarity"] = rng.uniform(0.5, 0.95)
    return made | rules


def _value(rng):
    attribute, values = [("author", AUTHORS), ("genre", GENRES)][rng.integers(2)]
    return {"attribute": attribute, "value": str(rng.choice(values))}


def _cap(rng):
    cap = _value(rng) | {"window": int(rng.choice([0, 0, 2, 3, 5])), "soft": bool(rng.random() < 0.35)}
    if rng.random() < 0.4:
        return cap | {"max_count": int(rng.integers(0, 3))}
    del cap["value"]
    return cap | {"max_count": int(rng.integers(1, 4))}


def _quota(rng):
    return _value(rng) | {"min_count": int(rng.integers(1, 4)), "within": int(rng.choice([0, 3, 5, 8]))}


def with_conditions(made, seed):
    """Numeric and boolean attributes, and a random mix of the rules that use conditions."""
    rng = np.random.default_rng(seed)

    def more_attributes(items):
        count = len(items["ids"])
        prices = np.where(rng.random(count) < 0.1, np.nan, rng.integers(1, 40, count) / 4)
        more = {
            "price": prices if seed % 2 else prices.tolist(),
            "fresh": [[True, False, False, None][index] for index in rng.integers(0, 4, count)],
        }
        return items | {"attributes": items["attributes"] | more}

    def some(make, most):
        return [make(rng) for _ in range(rng.integers(0, most + 1))]

    made = more_attributes(made)
    if isinstance(made.get("history"), dict):
        made["history"] = more_attributes(made["history"])
    return made | {
        "filters": some(_condition, 1),
        "boosts": some(_boost, 2),
        "repeat_penalties": some(_repeat_penalty, 1),
        "slots": [_slot(rng, position) for position in rng.permutation(4)[: rng.choice([0, 0, 1, 1, 2])] + 1],
        "caps": made.get("caps", [])[:1] + some(_conditional_cap, 1),
        "quotas": made.get("quotas", [])[:1] + some(_conditional_quota, 2),
    }


def _condition(rng):
    bound = float(rng.integers(8, 32) / 4)
    test = [
        {"attribute": "price", str(rng.choice(["at_least", "at_most", "above", "below"])): bound},
        {"attribute": "price", "above": bound - 2, "at_most": bound + 2},
        {"attribute": "price", "any_of": (rng.integers(1, 40, 15) / 4).tolist()},
        {"attribute": "fresh", "any_of": True},
        {"attribute": "genre", "any_of": rng.choice(GENRES, 2).tolist()},
        {"attribute": "author", "any_of": rng.choice(AUTHORS, 3).tolist()},
    ][rng.integers(6)]
    return test | {"negate": bool(rng.random() < 0.25), "or_missing": bool(rng.random() < 0.25)}


def _when(rng):
    return {"when": [_condition(rng) for _ in range(rng.choice([1, 1, 1, 2]))]}


def _boost(rng):
    return [
        _when(rng) | {"multiply": rng.uniform(0.2, 3)},
        _when(rng) | {"add": rng.uniform(-1, 1), "multiply": 1.5},
        {"attribute": "price", "add": rng.uniform(-1, 1)},
        _when(rng) | {"attribute": "price", "add": 0.5, "half_life": 2},
    ][rng.integers(4)]


def _repeat_penalty(rng):
    return {"attribute": str(rng.choice(["author", "genre"])), "penalty": rng.uniform(0.01, 0.6)}


def _slot(rng, position):
    repeats = {"positions": [int(position)], "every": int(rng.choice([0, 4]))}
    return _when(rng) | repeats | {"exclusive": bool(rng.random() < 0.5)}


def _conditional_cap(rng):
    limit = {"max_count": int(rng.integers(0, 4)), "window": int(rng.choice([0, 3, 5]))}
    return _when(rng) | limit | {"soft": bool(rng.random() < 0.3)}


def _conditional_quota(rng):
    demand = [
        {"min_share": float(rng.choice([0.2, 0.29, 0.5]))},
        {"min_count": 2},
        {"min_count": 1, "window": 3},
    ]
    return _when(rng) | demand[rng.integers(3)] | {"within": int(rng.choice([0, 0, 6]))}
