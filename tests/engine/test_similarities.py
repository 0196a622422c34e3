"""Every similarity, mix and dtype against the float64 version of its definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from slatewise_client.model.vectors import Vectors
from tests.engine import generate
from tests.engine.generate import examples, requests, seeds
from tests.support.reference import checked

ANY_SIMILARITY = ["mmr", "msd", "cover"]
DTYPES = ["float32", "float16", "bfloat16", "int8", "binary"]
TERMS = {
    "cosine": {"kind": "cosine"},
    "dot": {"kind": "dot"},
    "euclidean": {"kind": "euclidean"},
    "genre": {"kind": "jaccard", "attribute": "genre"},
    "author": {"kind": "jaccard", "attribute": "author"},
    "precomputed": {"kind": "precomputed"},
}


def stored_as(vectors, dtype):
    """The bytes of `vectors` in `dtype`, and the exact values that those bytes stand for."""
    if dtype == "binary":
        return np.packbits(vectors > 0, axis=1).tobytes(), vectors > 0
    if dtype == "bfloat16":
        upper = vectors.view(np.uint32) >> 16
        return upper.astype("<u2").tobytes(), (upper << 16).view(np.float32)
    values = (vectors * 200).clip(-128, 127).astype(dtype) if dtype == "int8" else vectors.astype(dtype)
    return values.tobytes(), values


def check_stored(made, dtype):
    data, values = stored_as(made["embeddings"], dtype)
    checked(made | {"embeddings": values}, embeddings=Vectors.from_bytes(data, values.shape[1], dtype))


def with_terms(made, terms, seed):
    """The matrix is not symmetric, so that a transposed read shows."""
    if any(term["kind"] == "precomputed" for term in terms):
        shape = (len(made["scores"]),) * 2
        made = made | {"similarity_matrix": np.random.default_rng(seed).uniform(-0.5, 1, shape)}
    return made | {"similarity": terms}


@pytest.mark.parametrize("strategy", ANY_SIMILARITY)
@pytest.mark.parametrize("name", TERMS)
@examples(15)
@given(data=st.data(), seed=seeds)
def test_each_kind(strategy, name, data, seed):
    made = with_terms(data.draw(requests(strategy=strategy)), [TERMS[name]], seed)
    checked(generate.with_history(made, seed, 5) if seed % 3 == 0 else made)


@pytest.mark.parametrize("strategy", ANY_SIMILARITY)
@examples(40)
@given(
    data=st.data(),
    seed=seeds,
    mix=st.lists(st.tuples(st.sampled_from(list(TERMS)), st.floats(0.01, 50)), min_size=2, max_size=8),
)
def test_weighted_mixes(strategy, data, seed, mix):
    terms = [TERMS[name] | {"weight": weight} for name, weight in mix]
    made = with_terms(data.draw(requests(strategy=strategy, max_n=30)), terms, seed)
    made = generate.with_zero_vectors(made, seed, 0.1)
    checked(generate.with_history(made, seed, 5) if seed % 3 == 0 else made)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [*((kind, dtype) for kind in ("cosine", "dot", "euclidean") for dtype in DTYPES), ("hamming", "binary")],
)
def test_every_dimension_in_every_dtype(kind, dtype):
    for dim in [*range(1, 71), 127, 128, 129, 257, 1000]:
        check_stored(
            generate.request(dim, 11, dim, k=4, relevance_weight=0.3, similarity=[{"kind": kind}]), dtype
        )


@pytest.mark.parametrize("strategy", generate.OVER_SIMILARITIES)
@pytest.mark.parametrize("dtype", DTYPES[1:])
@examples(8)
@given(data=st.data())
def test_every_strategy_in_every_dtype(strategy, dtype, data):
    check_stored(data.draw(requests(strategy=strategy)), dtype)


@pytest.mark.parametrize("strategy", ANY_SIMILARITY)
@examples(15)
@given(data=st.data(), mixed=st.booleans())
def test_hamming_alone_and_with_an_attribute(strategy, data, mixed):
    terms = [{"kind": "hamming", "weight": 2}, TERMS["genre"]][: 1 + mixed]
    check_stored(data.draw(requests(strategy=strategy, similarity=terms)), "binary")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_precomputed_matrix_in_every_dtype(dtype):
    made = with_terms(generate.request(1, 21, k=8, relevance_weight=0.3), [TERMS["precomputed"]], 1)
    data, values = stored_as(made["similarity_matrix"].astype(np.float32), dtype)
    checked(made | {"similarity_matrix": values}, similarity_matrix=Vectors.from_bytes(data, 21, dtype))


@pytest.mark.parametrize("strategy", ANY_SIMILARITY)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_matrix_that_is_checked_once_is_a_copy(strategy, dtype):
    made = with_terms(generate.request(1, 21, k=8, strategy=strategy), [TERMS["precomputed"]], 1)
    original = made["similarity_matrix"].astype(dtype)
    matrix = slatewise.SimilarityMatrix(original)
    original[:] = np.nan
    checked(made, similarity_matrix=matrix)


@pytest.mark.parametrize("own", DTYPES)
@pytest.mark.parametrize("past", DTYPES)
def test_history_in_another_dtype(own, past):
    made = generate.with_history(generate.request(2, 20, 19, k=6, relevance_weight=0.3), 1, 4)
    own_data, own_values = stored_as(made["embeddings"], own)
    past_data, past_values = stored_as(made["history"]["embeddings"], past)
    checked(
        made | {"embeddings": own_values, "history": made["history"] | {"embeddings": past_values}},
        embeddings=Vectors.from_bytes(own_data, 19, own),
        history=made["history"] | {"embeddings": Vectors.from_bytes(past_data, 19, past)},
    )


@pytest.mark.parametrize("kind", ["hamming", "cosine"])
def test_padding_bits_are_ignored(kind):
    made = generate.request(5, 20, 11, k=8, relevance_weight=0.3, similarity=[{"kind": kind}])
    bits = made["embeddings"] > 0
    bits[3] = False
    padded = np.packbits(np.hstack([bits, np.random.default_rng(0).random((20, 5)) < 0.5]), axis=1)
    checked(made | {"embeddings": bits}, embeddings=Vectors.from_bytes(padded.tobytes(), 11, "binary"))


def test_subnormal_and_largest_float16_components():
    made = generate.request(6, 30, 20, k=10, relevance_weight=0.3)
    vectors = made["embeddings"] / np.abs(made["embeddings"]).max()
    checked(made | {"embeddings": (vectors * 5e-5).astype(np.float16)})
    checked(made | {"embeddings": (vectors * 65504).astype(np.float16)})


def test_int8_extremes_do_not_wrap():
    vectors = np.random.default_rng(7).choice(np.array([-128, 127], np.int8), (12, 8192), p=[0.9, 0.1])
    for kind in ("cosine", "dot", "euclidean"):
        checked(generate.request(7, 12, embeddings=vectors, k=5, similarity=[{"kind": kind}]))


def test_euclidean_tells_apart_close_points_far_from_the_origin():
    made = generate.request(8, 30, 16, k=10, relevance_weight=0.3, similarity=[TERMS["euclidean"]])
    checked(made | {"embeddings": made["embeddings"] + np.float32(1000)})


@pytest.mark.parametrize(("kind", "expected"), [("euclidean", 1 - 1 / (1 + np.sqrt(2))), ("hamming", 2 / 3)])
def test_a_zero_vector_is_a_real_point_to_distances(kind, expected):
    slate = slatewise.rerank([2, 1], np.array([[0, 0, 0], [1, 1, 0]], bool), similarity=kind)
    assert slate.measures.diversity == pytest.approx(expected)
    assert not slate.notes


@pytest.mark.parametrize("strategy", ANY_SIMILARITY)
@pytest.mark.parametrize("values", [63, 64, 65, 300])
def test_jaccard_over_many_values(strategy, values):
    rng = np.random.default_rng(values)
    tags = [list(range(values))] + [rng.integers(0, values, rng.integers(0, 40)).tolist() for _ in range(40)]
    fields = {"attributes": {"genre": tags}, "similarity": [TERMS["genre"]], "relevance_weight": 0.2}
    checked(generate.request(values, 41, strategy=strategy, k=12, **fields))


def test_two_empty_sets_have_a_jaccard_of_zero():
    slate = slatewise.rerank([2, 1], attributes={"genre": [[], None]}, similarity=TERMS["genre"])
    assert slate.measures.diversity == 1


def test_hamming_refuses_rows_that_are_not_bits():
    with pytest.raises(ValueError, match="hamming"):
        slatewise.rerank([2, 1], [[0.5, 1], [1, 0]], similarity="hamming")
