"""Normalisation, outliers, ties and extreme scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from tests.engine import generate
from tests.engine.generate import NORMALIZATIONS, STRATEGIES, examples, seeds
from tests.support.reference import checked

ORDINARY = np.linspace(0, 1, 11)


def relevance(scores, normalization="min_max"):
    """At λ = 1 the gains are the normalised scores."""
    slate = slatewise.rerank(scores, relevance_weight=1, normalization=normalization)
    return slate.gains[np.argsort(slate.indices)]


@pytest.mark.parametrize(
    ("normalization", "expected"),
    [
        ("min_max", [0, 1, 1 / 8, 3 / 8]),
        ("z_score", np.array([-3, 5, -2, 0]) / np.sqrt(9.5)),
        ("rank", [0, 1, 1 / 3, 2 / 3]),
        ("none", [1, 9, 2, 4]),
    ],
)
def test_each_normalization(normalization, expected):
    assert relevance([1, 9, 2, 4], normalization) == pytest.approx(expected)


@pytest.mark.parametrize("normalization", NORMALIZATIONS[:4])
@pytest.mark.parametrize("scores", [[-7], [0, 0, 0], [0.1] * 30, [1e308] * 3, [0.0, -0.0]], ids=str)
def test_equal_scores_normalise_to_one(normalization, scores):
    assert relevance(scores, normalization).tolist() == [1] * len(scores)


def test_tied_scores_share_a_rank():
    assert relevance([5, 3, 3, 1, 0], "rank").tolist() == [1, 0.75, 0.75, 0.25, 0]


@pytest.mark.parametrize(
    "outliers",
    [
        [-1e9],
        [1e9],
        [-1e9] * 40,
        [1e9] * 40,
        [1e9] * 300,
        [-1e9, 1e9],
        [-1e18, -1e9],
        [-999],
        [1e6, 1e6 + 5000],
    ],
    ids=lambda outliers: f"{len(outliers)} of {sorted(set(outliers))}",
)
def test_outliers_fall_outside_the_scale(outliers):
    assert relevance([*ORDINARY, *outliers]) == pytest.approx([*ORDINARY, *outliers])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@pytest.mark.parametrize("mask", [-1e9, float(np.finfo(np.float32).min), -1.7e308])
def test_masked_items_change_nothing_but_the_slates_tail(strategy, normalization, mask):
    made = generate.request(0, 40, strategy=strategy, normalization=normalization)
    real = slatewise.rerank(**made, exclude_ids=made["ids"][30:])
    made["scores"][30:] = mask
    masked = slatewise.rerank(**made)
    assert masked.ids[:30] == real.ids
    assert np.isfinite(masked.gains).all()


@pytest.mark.parametrize("strategy", STRATEGIES)
@examples(15)
@given(
    seed=seeds, count=st.integers(1, 25), sign=st.sampled_from([-1, 1]), kind=st.sampled_from(NORMALIZATIONS)
)
def test_outliers_agree_with_the_definition(strategy, seed, count, sign, kind):
    made = generate.request(seed, 36, strategy=strategy, k=6, normalization=kind)
    made["scores"][np.random.default_rng(seed).permutation(36)[:count]] = sign * 1e9
    checked(made)


@pytest.mark.parametrize(
    "scores",
    [
        [*ORDINARY, -9.9],
        [*(0.1 + ORDINARY * 1e-6), 0.8, 0.85, 0.9],
        [*(0.9 + ORDINARY * 1e-6), *(0.8 * ORDINARY)],
        [0] * 20 + [1] * 20,
        [0] * 20 + [1],
        [0] * 300 + [1] * 300,
    ],
    ids=["a smaller gap", "cold start", "copies of the best", "two levels", "one winner", "two long levels"],
)
def test_what_is_no_outlier(scores):
    assert relevance(scores) == pytest.approx((np.array(scores) - min(scores)) / np.ptp(scores))


def test_three_real_scores_and_a_gap_just_over_ten_spreads_are_enough():
    assert relevance([0, 1, 2, -20.1])[:3] == pytest.approx([0, 0.5, 1])


def test_boosts_added_to_scores_keep_their_order():
    scores = [*ORDINARY, 1e9 + 0.25, 1e9 + 0.5]
    slate = slatewise.rerank(scores, np.ones((13, 2)), k=3)
    assert slate.indices.tolist() == [12, 11, 10]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("normalization", NORMALIZATIONS[:4])
@pytest.mark.parametrize(("scale", "shift"), [(1.7e308, 0), (1e-300, 0), (1e-310, 0), (1, 1e9), (100, -50)])
def test_the_scorers_scale_does_not_matter(strategy, normalization, scale, shift):
    made = generate.request(1, 30, strategy=strategy, k=10, normalization=normalization)
    made["scores"] = 2 * made["scores"] - 1
    usual = slatewise.rerank(**made)
    moved = slatewise.rerank(**made | {"scores": made["scores"] * scale + shift})
    assert moved.ids == usual.ids
    assert moved.gains == pytest.approx(usual.gains, abs=1e-5)
    assert moved.measures.relevance_retained == pytest.approx(usual.measures.relevance_retained, abs=1e-5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_raw_scores_near_the_largest_float_rank_correctly(strategy):
    made = generate.request(2, 5, strategy=strategy, normalization="none")
    scores = [-1.7e308, 1e308, 0, 1.7e308, -1e308]
    slate = slatewise.rerank(**made | {"scores": scores})
    assert slate.indices.tolist() == [3, 1, 2, 4, 0]
    assert slate.scores.tolist() == sorted(scores, reverse=True)
    assert np.isfinite(slate.gains).all()


@pytest.mark.parametrize("weight", [0.7, 1])
def test_scores_that_only_float64_tells_apart(weight):
    scores = [1, 1 + 1e-12, 1 + 2e-12, 0]
    assert slatewise.rerank(scores, np.eye(4), relevance_weight=weight).indices.tolist() == [2, 1, 0, 3]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("n", [7, 300])
def test_ties_go_to_the_higher_score_then_to_the_earlier_candidate(strategy, n):
    scores = np.random.default_rng(n).integers(0, 3, n)
    alike = {"embeddings": np.ones((n, 4)), "attributes": {"genre": ["x"] * n}, "intent_attribute": "genre"}
    slate = slatewise.rerank(
        scores, **alike, strategy=strategy, relevance_weight=0, value_distribution="uniform"
    )
    assert slate.indices.tolist() == np.argsort(-scores, kind="stable").tolist()
