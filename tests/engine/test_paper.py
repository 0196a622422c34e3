"""The figures of Peng et al. 2023, "Reconciling the accuracy-diversity trade-off in recommendations"."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import slatewise
from tests.engine import generate
from tests.support import reference_intents
from tests.support.reference_scene import Scene

THREE = (0.6, 0.3, 0.1)
RANKS = np.arange(1, 301)


def rerank_types(likelihoods, k, each=300, strategy="capacity", **fields):
    """`each` candidates of every type, best first within a type, at λ = 0."""
    types = [f"type-{index}" for index in range(len(likelihoods))]
    column = np.repeat(types, each).tolist()
    slate = slatewise.rerank(
        np.tile(-np.arange(each), len(types)),
        k=k,
        attributes={"type": column},
        intents=dict(zip(types, likelihoods, strict=True)),
        strategy=strategy,
        intent_attribute="type",
        relevance_weight=0,
        **fields,
    )
    counts = Counter(column[index] for index in slate.indices)
    return slate, [counts[name] for name in types]


def chances(by_rank):
    return {"success_probabilities": np.tile(by_rank, 3)}


OPTIMA = {
    "corollary 3": (chances(np.full(300, 0.5)), [101, 100, 99]),
    "theorem 1(ii), uniform": ({"value_distribution": "uniform"}, [142, 100, 58]),
    "proposition 2": ({"value_distribution": "uniform", "capacity": 5}, [142, 100, 58]),
    "theorem 1(ii), beta": ({"value_distribution": "beta", "value_shape": 3}, [162, 96, 42]),
    "theorem 1(iii)": ({"value_distribution": "exponential"}, [180, 90, 30]),
    "theorem 1(iv)": ({"value_distribution": "pareto", "value_shape": 3}, [211, 75, 14]),
    "theorem 1(v)": ({"value_distribution": "uniform", "capacity": 300}, [300, 0, 0]),
    "theorem 2(i)": (chances(0.5 / np.sqrt(RANKS)), [115, 102, 83]),
    "theorem 2(ii)": (chances(0.5 / RANKS), [155, 98, 47]),
    "theorem 2(iii)": (chances(0.5 / RANKS**2), [142, 100, 58]),
    "theorem 2(iv)": (chances(0.5 / RANKS**2) | {"capacity": 300}, [142, 100, 58]),
}


@pytest.mark.parametrize(("fields", "slots"), OPTIMA.values(), ids=OPTIMA)
def test_slots_by_type(fields, slots):
    assert rerank_types(THREE, 300, **fields)[1] == slots


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("corollary 3", 0),
        ("theorem 1(ii), uniform", 1 / 2),
        ("theorem 1(ii), beta", 3 / 4),
        ("theorem 1(iii)", 1),
        ("theorem 1(iv)", 3 / 2),
        ("theorem 2(ii)", 2 / 3),
        ("theorem 2(iii)", 1 / 2),
    ],
)
def test_the_fitted_homogeneity_is_near_the_theorems_limit(name, limit):
    slate, _ = rerank_types(THREE, 300, **OPTIMA[name][0])
    assert slate.measures.fitted_homogeneity == pytest.approx(limit, abs=0.03)


def test_theorem_3_the_pickier_type_gets_more_slots():
    assert rerank_types((0.7, 0.3), 200, success_probabilities=np.repeat([0.8, 0.2], 300))[1] == [26, 174]


def test_example_1():
    slate, slots = rerank_types((0.7, 0.3), 10, value_distribution="exponential")
    assert slots == [7, 3]
    assert slate.measures.expected_value == pytest.approx(0.7 * sum(1 / RANKS[:7]) + 0.3 * sum(1 / RANKS[:3]))


@pytest.mark.parametrize(("homogeneity", "slots"), [(0, [5, 5]), (0.5, [6, 4]), (1, [7, 3]), (2, [8, 2])])
def test_calibrated_shares_follow_a_power_of_the_likelihood(homogeneity, slots):
    assert rerank_types((0.7, 0.3), 10, strategy="calibrated", homogeneity=homogeneity)[1] == slots


def test_calibrated_gives_no_slot_to_an_unwanted_type_even_at_homogeneity_zero():
    assert rerank_types((0.7, 0.3, 0), 10, strategy="calibrated", homogeneity=0)[1] == [5, 5, 0]


@pytest.mark.parametrize("k", [10, 100, 400])
def test_calibrated_has_an_effect_at_any_length(k):
    types = ["usual"] * 500 + ["rare"] * 500
    slate = slatewise.rerank(
        -np.arange(1000),
        k=k,
        attributes={"type": types},
        intents={"usual": 1, "rare": 1},
        strategy="calibrated",
        intent_attribute="type",
        relevance_weight=0.5,
        normalization="min_max",
    )
    assert 0.2 <= slate.measures.intent_shares["rare"] <= 0.5


@pytest.mark.parametrize("capacity", [1, 3])
def test_rises_far_below_the_smallest_float_still_count(capacity):
    """Corollary 3 again. A type's 500th item adds about 1e-1000."""
    _, slots = rerank_types(THREE, 1500, 1000, success_probabilities=np.full(3000, 0.99), capacity=capacity)
    assert slots == [500, 500, 500]


def test_theorem_3_holds_past_underflow():
    """The optimum levels p (1 - q)^slots across types, to within an item."""
    _, slots = rerank_types((0.5, 0.5), 1200, 1000, success_probabilities=np.repeat([0.9999, 0.99], 1000))
    assert slots == [400, 800]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("capacity", [1, 2])
def test_greedy_is_optimal_when_every_item_has_one_type(seed, capacity):
    made = generate.request(seed, 10, k=4, strategy="capacity", intent_attribute="author", capacity=capacity)
    made |= {"relevance_weight": 0, "success_probabilities": np.random.default_rng(seed + 99).random(10)}
    scene = Scene(made)
    best = max(reference_intents.expected_value(scene, items) for items in combinations(range(10), 4))
    assert slatewise.rerank(**made).measures.expected_value == pytest.approx(best)


@pytest.mark.parametrize(
    ("distribution", "shape", "draw"),
    [
        ("uniform", None, lambda rng, size: rng.random(size)),
        ("beta", 3, lambda rng, size: rng.beta(1, 3, size)),
        ("exponential", None, lambda rng, size: rng.exponential(1, size)),
        ("pareto", 4, lambda rng, size: 1 + rng.pareto(4, size)),
    ],
)
def test_expected_value_matches_simulated_users(distribution, shape, draw):
    slate, _ = rerank_types((1,), 7, 7, capacity=3, value_distribution=distribution, value_shape=shape)
    best_three = np.sort(draw(np.random.default_rng(0), (100_000, 7)))[:, -3:].sum(axis=1)
    assert slate.measures.expected_value == pytest.approx(best_three.mean(), rel=0.01)
