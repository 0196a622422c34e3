"""A query in place of scores: each candidate's score is its similarity to the query."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise import InvalidInput, LimitExceeded, Limits, NoteCode, rerank, rerank_batch
from tests.engine import generate
from tests.engine.generate import examples, seeds
from tests.support.reference_similarity import OVER_VECTORS

VECTORS = [[1, 0], [0, 0], [0, 1], [1, 0.2]]
IDS = ["east", "blank", "north", "nearly east"]


@examples(120)
@given(
    seed=seeds,
    n=st.integers(1, 1100),
    dim=st.integers(1, 70),
    kinds=st.sampled_from([["cosine"], ["dot"], ["euclidean"], ["hamming"], ["cosine", "euclidean"]]),
    dtypes=st.tuples(*[st.sampled_from(["f4", "f2", "f8", "i1"])] * 2),
)
def test_scores_follow_the_definition_of_the_similarity(seed, n, dim, kinds, dtypes):
    rows = np.random.default_rng(seed).choice([-9, -4, -1, 2, 3, 7], (n + 1, dim))
    rows, dtypes = (rows > 0, (bool, bool)) if kinds == ["hamming"] else (rows, dtypes)
    terms = [{"kind": kind, "weight": index + 1} for index, kind in enumerate(kinds)]
    each = [OVER_VECTORS[kind](rows.astype(float), n)[:n] for kind in kinds]
    vectors, query = rows[:n].astype(dtypes[0]), rows[n].astype(dtypes[1])
    slate = rerank(query=query, embeddings=vectors, similarity=terms, relevance_weight=1)
    expected = np.average(each, axis=0, weights=range(1, len(kinds) + 1))
    assert len(slate) == n
    np.testing.assert_allclose(slate.scores, expected[slate.indices], atol=1e-5)


@examples(60)
@given(made=generate.requests(), strategy=st.sampled_from(generate.OVER_SIMILARITIES), seed=seeds)
def test_the_slate_is_that_of_those_scores(made, strategy, seed):
    made = generate.with_history(made | {"strategy": strategy}, seed, 3)
    made |= {"scores": None, "caps": {"attribute": "author", "max_count": 2}, "explain": True}
    query = np.random.default_rng(seed).normal(size=made["embeddings"].shape[1])
    everyone = rerank(query=query, embeddings=made["embeddings"], relevance_weight=1)
    expected = rerank(**made | {"scores": everyone.scores[everyone.indices.argsort()]})
    slate = rerank(**made, query=query)
    assert (slate.ids, slate.notes, slate.explanations) == (
        expected.ids,
        expected.notes,
        expected.explanations,
    )


@pytest.mark.parametrize("missing_embeddings", ["keep_rank", "last"])
def test_a_candidate_without_a_vector_is_left_out_with_a_note(missing_embeddings):
    slate = rerank(query=[1, 0], embeddings=VECTORS, ids=IDS, missing_embeddings=missing_embeddings)
    assert sorted(slate.ids) == ["east", "nearly east", "north"]
    assert [(note.code, note.count) for note in slate.notes] == [
        (NoteCode.EMBEDDINGS_MISSING, 1),
        (NoteCode.SLATE_SHORT, 1),
    ]
    assert "'blank'" in slate.notes[0].message


def test_min_score_is_a_similarity():
    assert rerank(query=[[1, 0]], embeddings=VECTORS, ids=IDS, min_score=0.9).ids == ["east", "nearly east"]


def test_no_candidates_give_an_empty_slate():
    assert rerank(query=[1, 0], embeddings=[], ids=[]).ids == []


def test_a_distinct_batch_takes_queries():
    request = {"query": [1, 0], "embeddings": VECTORS, "k": 1}
    first, second, nameless = rerank_batch([request | {"ids": IDS}] * 2 + [request], distinct=True)
    assert (first.ids, second.ids) == (["east"], ["nearly east"])
    assert "needs the candidates to have ids" in str(nameless)


def test_the_comparison_counts_towards_the_limits():
    with pytest.raises(LimitExceeded, match="max_candidates"):
        rerank(query=[1, 0], embeddings=VECTORS, limits=Limits(max_candidates=3))
    with pytest.raises(LimitExceeded, match=r"query\.dim"):
        rerank(query=[1, 0], embeddings=VECTORS, limits=Limits(max_dimensions=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [4, 3, 2, 1]}, "query: takes the place of scores"),
        ({"query": None}, "scores: must be"),
        ({"query": "shoes"}, "query: must hold real numbers"),
        ({"query": [[1, 0], [0, 1]]}, "query: must be one vector, not 2"),
        ({"query": [[1, 0], [0]]}, "query: must be rows of numbers"),
        ({"query": []}, "query.dim: must be at least 1"),
        ({"query": [1, 0, 0]}, "query: dim is 3, but the candidates' is 2"),
        ({"query": [np.nan, 0]}, "query: holds nan"),
        ({"query": [0, 0]}, "query: is all zeros"),
        ({"lower_is_better": True}, "query: .* but lower_is_better is set"),
        ({"similarity": "hamming"}, "query: hamming needs bits"),
        ({"similarity": "precomputed"}, "query: .* precomputed similarity does not compare vectors"),
        ({"similarity": ["cosine", {"kind": "jaccard", "attribute": "a"}]}, "query: .* jaccard similarity"),
        ({"embeddings": None}, "embeddings: the query needs it"),
        ({"embeddings": None, "ids": None, "attributes": {"a": [1]}}, "query: needs the candidates' embed"),
        ({"embeddings": VECTORS[:3]}, "embeddings: describes 3 items"),
        ({"embeddings": [[1, 0], [np.inf, 0], [0, 1], [1, 1]]}, r"embeddings: .* \(id 'blank'\) holds NaN"),
        ({"missing_embeddings": "reject"}, "embeddings: .*'blank'.*missing_embeddings is reject"),
        ({"pins": {"blank": 1}}, "pins: 'blank' has no vector to compare with the query"),
    ],
    ids=str,
)
def test_a_query_without_meaning_is_refused_with_the_cause(change, message):
    with pytest.raises(InvalidInput, match=message):
        rerank(**{"query": [1, 0], "embeddings": VECTORS, "ids": IDS} | change)
