"""The bounds by which `msd`, and MMR under a lookback, skip comparisons. They need hundreds of candidates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from tests.engine import generate
from tests.engine.generate import examples, seeds
from tests.engine.test_long_slates import many_clusters
from tests.engine.test_similarities import TERMS, check_stored, with_terms
from tests.support.reference import checked

RESHAPED = {
    "clustered": lambda vectors: vectors,
    "in a cone": lambda vectors: vectors + np.abs(vectors).max(),
    "with a dominant component": lambda vectors: vectors + np.float32(8) * (np.arange(vectors.shape[1]) == 0),
    "sparse": lambda vectors: np.float32(vectors > np.quantile(vectors, 0.8)),
    "copies": lambda vectors: vectors[np.arange(len(vectors)) % 7],
    "of many lengths": lambda vectors: vectors * np.geomspace(0.03, 30, len(vectors), dtype="f4")[:, None],
}


def check_every_pick(made):
    """The definition in float64, at sizes where the full reference is slow. Scores are taken as they are."""
    slate = slatewise.rerank(**made, normalization="none")
    vectors, weight, picks = made["embeddings"].astype(float), made["relevance_weight"], slate.indices
    if made["similarity"] == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity, lengths = vectors @ vectors[picks].T, np.linalg.norm(vectors, axis=1)
    for slot in range(1, len(picks)):
        window = slice(max(0, slot - (made.get("lookback") or slot)), slot)
        if made["strategy"] == "msd":
            term = (1 - similarity[:, window]).sum(axis=1)
        else:
            term = -similarity[:, window].max(axis=1)
        gains = weight * made["scores"] + (1 - weight) * term
        error = 1e-6 * lengths * lengths[picks[window]].sum() + 1e-12
        assert slate.gains[slot] == pytest.approx(gains[picks[slot]], abs=error[picks[slot]])
        assert slate.gains[slot] >= np.delete(gains - error, picks[:slot]).max()


@pytest.mark.parametrize("strategy", ["msd", "mmr"])
@pytest.mark.parametrize("kind", ["cosine", "dot"])
@pytest.mark.parametrize("vectors", RESHAPED)
@examples(20)
@given(
    seed=seeds,
    n=st.integers(200, 1500),
    dim=st.sampled_from([2, 3, 16, 17, 31, 48, 100]),
    weight=generate.weights,
    lookback=generate.lookbacks,
)
def test_every_pick_is_the_best(strategy, kind, vectors, seed, n, dim, weight, lookback):
    made = many_clusters(seed, dim, n, strategy=strategy, similarity=kind, relevance_weight=weight)
    reshaped = RESHAPED[vectors](made["embeddings"])
    reshaped[~reshaped.any(axis=1), 0] = 1
    check_every_pick(made | {"embeddings": reshaped, "lookback": lookback})


@pytest.mark.parametrize("strategy", ["msd", "mmr"])
@examples(25)
@given(
    seed=seeds,
    name=st.sampled_from(["cosine", "cosine", "dot", "euclidean", "precomputed"]),
    scores=st.sampled_from(list(generate.SCORES)),
    weight=generate.weights,
    lookback=st.sampled_from([1, 2, 4, 5, 9]),
)
def test_with_history_missing_vectors_and_rules(strategy, seed, name, scores, weight, lookback):
    fields = {"strategy": strategy, "scores": scores, "relevance_weight": weight, "lookback": lookback}
    made = with_terms(many_clusters(seed, 20, 340, k=14, **fields), [TERMS[name]], seed)
    made = generate.with_zero_vectors(made, seed, 0.2 if seed % 2 else 0)
    made |= {"repeat_penalties": [{"attribute": "author", "penalty": 0.1}]} if seed % 5 < 2 else {}
    made |= {"min_score": np.quantile(made["scores"], 0.2), "pins": {"item-3": 4}} if seed % 7 < 2 else {}
    checked(generate.with_history(made, seed // 3, 8) if seed % 3 == 0 else made)


@pytest.mark.parametrize("kind", ["cosine", "dot"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_msd_in_every_dtype(kind, dtype):
    fields = {"strategy": "msd", "k": 15, "relevance_weight": 0.9, "similarity": [{"kind": kind}]}
    check_stored(many_clusters(0, 37, 200, **fields), dtype)


@pytest.mark.parametrize("lookback", [None, 2])
@pytest.mark.parametrize("scale", [1e-25, 1e-3, 1e3, 1e25])
@pytest.mark.parametrize("kind", ["cosine", "dot"])
def test_msd_when_the_first_pick_has_an_extreme_length(kind, scale, lookback):
    made = many_clusters(1, 24, 300, strategy="msd", similarity=kind, lookback=lookback)
    made["embeddings"][made["scores"].argmax()] *= np.float32(scale)
    check_every_pick(made)


@pytest.mark.parametrize("strategy", ["msd", "mmr"])
@pytest.mark.parametrize("weight", [0, 0.5, 0.95])
@pytest.mark.parametrize("lookback", [None, 5])
def test_equal_vectors_go_by_score_order(strategy, weight, lookback):
    rng = np.random.default_rng(0)
    original = rng.integers(60, size=900)
    scores, vectors = rng.random(60)[original], rng.normal(size=(60, 21)).astype(np.float32)[original]
    scores += rng.random(900) * (weight == 0)  # At λ = 0, different scores leave the gains tied.
    fields = {"strategy": strategy, "relevance_weight": weight, "lookback": lookback}
    picks, by_score = (
        slatewise.rerank(scores, vectors, k=150, **fields).indices,
        np.argsort(-scores, kind="stable"),
    )
    for each in set(original[picks]):
        copies = picks[original[picks] == each].tolist()
        assert copies == by_score[original[by_score] == each][: len(copies)].tolist()


@pytest.mark.parametrize("strategy", ["msd", "mmr"])
@pytest.mark.parametrize("weight", [0.5, 0.95])
def test_when_an_item_leaves_the_lookback_and_none_joins(strategy, weight):
    made = many_clusters(2, 20, 300, strategy=strategy, k=25, relevance_weight=weight, lookback=3)
    made["embeddings"][np.argsort(-made["scores"])[2:20:3]] = 0
    checked(made)
