"""Slates long enough for MMR to guess at its comparisons, and columns whose tables have to grow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from tests.engine import generate
from tests.engine.generate import examples, seeds
from tests.engine.test_similarities import DTYPES, TERMS, check_stored, with_terms
from tests.support.reference import checked, notes_of


def many_clusters(seed, dim, n=150, **fields):
    """More clusters than the slate has slots at first, so that candidates fall behind and come back."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(30, dim))[rng.integers(30, size=n)] + 0.5 * rng.normal(size=(n, dim))
    made = generate.request(seed, n, dim, **{"k": 45, "relevance_weight": 0.3} | fields)
    return made | {"embeddings": (vectors / np.sqrt(dim)).astype(np.float32)}


@pytest.mark.parametrize("dim", [3, 17, 64, 100, 300])
@pytest.mark.parametrize(("kind", "dtype"), [*(("cosine", dtype) for dtype in DTYPES), ("hamming", "binary")])
def test_in_every_dtype(kind, dtype, dim):
    check_stored(many_clusters(dim, dim, similarity=[{"kind": kind}]), dtype)


@examples(25)
@given(
    seed=seeds,
    names=st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=3),
    dim=st.sampled_from([20, 70, 260]),
    scores=st.sampled_from(list(generate.SCORES)),
)
def test_with_any_similarity_history_and_missing_vectors(seed, names, dim, scores):
    made = with_terms(many_clusters(seed, dim, 90, scores=scores), [TERMS[name] for name in names], seed)
    made = generate.with_zero_vectors(made, seed, 0.05)
    checked(generate.with_history(made, seed, 12) if seed % 3 == 0 else made)


@pytest.mark.parametrize("dim", [48, 256])
@pytest.mark.parametrize("kind", ["cosine", "dot"])
def test_every_pick_of_a_large_slate_is_the_best(kind, dim):
    made = many_clusters(0, dim, 4000, k=120, similarity=kind, normalization="min_max")
    slate = slatewise.rerank(**made)
    vectors, scores = made["embeddings"].astype(float), made["scores"]
    if kind == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    closest = np.maximum.accumulate(vectors @ vectors[slate.indices].T, axis=1)
    for slot in range(1, 120):
        gains = 0.3 * (scores - scores.min()) / np.ptp(scores) - 0.7 * closest[:, slot - 1]
        assert slate.gains[slot] == pytest.approx(gains[slate.indices[slot]], abs=1e-5)
        assert slate.gains[slot] >= np.delete(gains, slate.indices[:slot]).max() - 1e-5


@pytest.mark.parametrize("distinct", [1, 3, 500, 513, 5000])
def test_a_cap_and_repeated_ids_among_thousands_of_values(distinct):
    rng = np.random.default_rng(distinct)
    scores, values = rng.random(9000), [f"by {each}" for each in rng.integers(distinct, size=9000)]
    best = {}
    for index in np.argsort(-scores).tolist():
        best.setdefault(values[index], index)
    cap = {"attribute": "author", "max_count": 1}
    capped = slatewise.rerank(scores, attributes={"author": values}, caps=cap, relevance_weight=1, k=5000)
    unique = slatewise.rerank(scores, ids=values, relevance_weight=1)
    assert capped.indices.tolist() == unique.indices.tolist() == list(best.values())
    assert notes_of(unique) == {"DUPLICATES_DROPPED": 9000 - len(best)}


@pytest.mark.parametrize("order", [np.sort, lambda scores: -np.sort(-scores), lambda scores: scores])
@pytest.mark.parametrize("k", [1, 7, 199, 200])
def test_the_top_k_of_sorted_and_tied_scores(order, k):
    scores = order(np.random.default_rng(k).integers(30, size=200).astype(float))
    slate = slatewise.rerank(scores, k=k, relevance_weight=1)
    assert slate.indices.tolist() == np.argsort(-scores, kind="stable")[:k].tolist()
    assert (slate.measures.overlap, slate.measures.relevance_retained) == (1, 1)


@pytest.mark.parametrize("lookback", [None, 2, 5])
@pytest.mark.parametrize("strategy", generate.OVER_SIMILARITIES)
def test_of_identical_candidates_the_earlier_comes_first(strategy, lookback):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        original = rng.integers(75, size=300)
        scores, vectors = rng.random(75)[original], rng.normal(size=(75, 24))[original]
        fields = {"k": 40, "relevance_weight": 0.5, "strategy": strategy, "lookback": lookback}
        picks = slatewise.rerank(scores, vectors, **fields).indices
        for each in set(original[picks]):
            copies = picks[original[picks] == each].tolist()
            assert copies == np.flatnonzero(original == each)[: len(copies)].tolist()
