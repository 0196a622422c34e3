"""Missing vectors, repeated ids, extreme vectors, and the measures' corner cases."""

import numpy as np
import pytest
from hypothesis import given

import slatewise
from slatewise_client.model.errors import InvalidInput
from tests.engine import generate
from tests.engine.generate import OVER_SIMILARITIES, STRATEGIES, examples, requests, seeds
from tests.support.reference import checked, notes_of

SECOND_IS_ZERO = {"scores": [4, 3, 2, 1], "embeddings": [[1, 0], [0, 0], [1, 0], [0, 1]], "ids": list("abcd")}


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
@pytest.mark.parametrize("weight", [0, 0.3, 0.7])
@pytest.mark.parametrize("seed", range(3))
def test_a_vectorless_item_holds_the_slot_that_its_score_earns(strategy, weight, seed):
    made = generate.with_zero_vectors(generate.request(seed, 30, strategy=strategy), seed + 9)
    slate = slatewise.rerank(**made, relevance_weight=weight)
    by_score = np.argsort(-made["scores"])
    slots = np.flatnonzero(~made["embeddings"][by_score].any(axis=1))
    assert slate.indices[slots].tolist() == by_score[slots].tolist()
    assert notes_of(slate) == {"EMBEDDINGS_MISSING": len(slots)}


def test_last_puts_vectorless_items_after_the_rest():
    assert slatewise.rerank(**SECOND_IS_ZERO, missing_embeddings="last").ids[-1] == "b"


def test_reject_names_the_item():
    with pytest.raises(InvalidInput, match=r"embeddings.*'b'"):
        slatewise.rerank(**SECOND_IS_ZERO, missing_embeddings="reject")


def test_reject_ignores_an_excluded_item():
    assert len(slatewise.rerank(**SECOND_IS_ZERO, missing_embeddings="reject", exclude_ids=["b"]).ids) == 3


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
def test_all_zero_vectors_give_score_order_and_no_diversity(strategy):
    slate = slatewise.rerank([1, 3, 2], np.full((3, 4), -0.0), strategy=strategy)
    assert slate.indices.tolist() == [1, 2, 0]
    assert (slate.measures.diversity, slate.measures.baseline_diversity) == (None, None)
    assert notes_of(slate) == {"EMBEDDINGS_MISSING": 3}


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
@pytest.mark.parametrize(
    ("dtype", "exponents"),
    [("f4", [25]), ("f4", [-25]), ("f4", [-30, -20, -10, 0, 10, 20, 37]), ("f8", [-300, -25, 0, 25, 300])],
    ids=str,
)
def test_cosine_ignores_extreme_lengths(strategy, dtype, exponents):
    made = generate.with_history(generate.request(0, 40, 20, strategy=strategy, k=10), 1, 3)

    def stretched(vectors):
        return (vectors * 10.0 ** np.resize(exponents, (len(vectors), 1))).astype(dtype)

    history = made["history"] | {"embeddings": stretched(made["history"]["embeddings"])}
    assert not checked(made, embeddings=stretched(made["embeddings"]), history=history).notes


@pytest.mark.parametrize("strategy", ["mmr", "msd", "cover"])
@pytest.mark.parametrize("kind", ["dot", "euclidean"])
@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_dot_and_euclidean_at_extreme_lengths(strategy, kind, scale):
    made = generate.request(1, 30, strategy=strategy, k=8, similarity=[{"kind": kind}])
    slate = checked(made | {"embeddings": made["embeddings"] * np.float32(scale)})
    assert not slate.notes


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_extreme_dot_products_still_order_the_slate(scale):
    vectors = np.array([[1, 0], [1, 0], [0.5, 0], [-1, 0]], np.float32) * np.float32(scale)
    slate = slatewise.rerank([4, 3, 2, 1], vectors, k=2, similarity="dot", relevance_weight=0)
    assert slate.indices.tolist() == [0, 3]


@pytest.mark.parametrize("strategy", ["mmr", "msd", "cover"])
@pytest.mark.parametrize("kind", ["dot", "euclidean"])
def test_float64_vectors_give_a_finite_slate_or_a_refusal_where_products_would_overflow(strategy, kind):
    made = generate.request(1, 12, strategy=strategy, similarity=[{"kind": kind}])
    slate = slatewise.rerank(**made | {"embeddings": made["embeddings"].astype(float) * 1e100})
    assert sorted(slate.indices) == list(range(12))
    assert np.isfinite([*slate.gains, slate.measures.diversity]).all()
    with pytest.raises(InvalidInput, match=r"embeddings.*item-0"):
        slatewise.rerank(**made | {"embeddings": made["embeddings"].astype(float) * 1e300})


@pytest.mark.parametrize("strategy", ["mmr", "msd"])
def test_a_huge_vector_leaves_no_trace_once_it_is_out_of_the_lookback(strategy):
    made = generate.request(3, 20, strategy=strategy, lookback=2, similarity="dot")
    best = made["scores"].argmax()
    made["embeddings"][best] *= np.float32(1e25)
    whole = slatewise.rerank(**made, k=10)
    later = slatewise.rerank(**made, k=7, history=whole.ids[:3])
    assert whole.gains[3:] == pytest.approx(later.gains, abs=1e-5)


def test_weights_and_intents_near_the_largest_float():
    made = generate.request(2, 20, strategy="calibrated", k=6)

    def scaled(size):
        terms = [{"kind": "cosine", "weight": size}, {"kind": "euclidean", "weight": size}]
        return {"similarity": terms, "intents": {"drama": size, "action": size}}

    checked(made | scaled(1), **scaled(1.5e308))
    checked(made | scaled(1), **scaled(1e-320))


@pytest.mark.parametrize("strategy", STRATEGIES)
@examples(15)
@given(made=requests(max_n=30, intent_attribute="genre"), seed=seeds)
def test_a_repeated_id_keeps_its_best_scored_copy(strategy, made, seed):
    ids = np.random.default_rng(seed).integers(0, 12, len(made["ids"])).tolist()
    made = made | {"ids": ids, "strategy": strategy}
    checked(made | {"history": ids[:1]} if seed % 2 else made)


def test_which_ids_are_the_same():
    long = "a prefix longer than any key's two words "
    different = ["42", "042", "+42", "42 ", "-0", "0", "é", "e\u0301", "a", "a\0", long + "x", long + "y"]
    ids = [*different, str(2**63), str(-(2**63)), 42, long + "x", -(2**63)]
    slate = slatewise.rerank(-np.arange(len(ids)), ids=ids, relevance_weight=1)
    assert slate.ids == ids[:-3]
    assert notes_of(slate)["DUPLICATES_DROPPED"] == 3


def test_one_item_has_no_diversity():
    measures = slatewise.rerank([2, 1], np.eye(2), k=1).measures
    assert (measures.diversity, measures.baseline_diversity, measures.relevance_retained) == (None, None, 1)


def test_relevance_retained_by_hand():
    slate = slatewise.rerank([10, 8, 4, 0], [[1, 0], [1, 0], [0, 1], [1, 0]], k=2, relevance_weight=0.5)
    assert slate.indices.tolist() == [0, 2]
    assert slate.measures.relevance_retained == pytest.approx((1 + 0.4 / np.log2(3)) / (1 + 0.8 / np.log2(3)))
    assert slate.measures.overlap == 0.5


def test_nothing_to_retain_counts_as_all_retained():
    assert slatewise.rerank([1, 0], np.eye(2), ids=["a", "b"], history=["a"]).measures.relevance_retained == 1


def test_intent_measures_need_an_intent_attribute_and_unused_intents_are_noted():
    slate = slatewise.rerank([2, 1], np.eye(2), intents={"x": 1})
    assert (slate.measures.intent_coverage, slate.measures.expected_value) == (None, None)
    assert list(notes_of(slate)) == ["INTENTS_UNUSED"]


@pytest.mark.parametrize(
    ("types", "intents", "fitted"),
    [
        ("xxxxy", (4, 1), 1),
        ("xxy", (4, 1), 0.5),
        ("xy", (4, 1), 0),
        ("xyyyy", (4, 1), -1),
        ("xxy", (1, 1), None),
    ],
)
def test_fitted_homogeneity_when_a_power_fits_exactly(types, intents, fitted):
    slate = slatewise.rerank(
        np.ones(len(types)),
        attributes={"type": list(types)},
        intents=dict(zip("xy", intents, strict=True)),
        intent_attribute="type",
        relevance_weight=1,
    )
    assert slate.measures.fitted_homogeneity == pytest.approx(fitted, abs=0.01)


@pytest.mark.parametrize("strategy", generate.OVER_INTENTS)
def test_items_without_types_go_by_score(strategy):
    slate = slatewise.rerank([1, 3, 2], attributes={"g": [None] * 3}, strategy=strategy, intent_attribute="g")
    assert slate.indices.tolist() == [1, 2, 0]
    assert np.isfinite(slate.gains).all()


def test_explanations_are_given_only_on_request():
    assert not slatewise.rerank(**SECOND_IS_ZERO).explanations
