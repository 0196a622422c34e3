"""Every strategy against the float64 version of its definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.vectorstores.utils import maximal_marginal_relevance

import slatewise
from tests.engine import generate
from tests.engine.generate import OVER_INTENTS, OVER_SIMILARITIES, STRATEGIES, examples, requests, seeds
from tests.support.reference import checked


@pytest.mark.parametrize("strategy", STRATEGIES)
@examples(50)
@given(data=st.data())
def test_agrees_with_its_definition(strategy, data):
    checked(data.draw(requests(strategy=strategy)))


@pytest.mark.parametrize("strategy", STRATEGIES)
@examples(40)
@given(data=st.data(), seed=seeds, size=st.integers(0, 25))
def test_history_is_the_start_of_the_slate(strategy, data, seed, size):
    checked(generate.with_history(data.draw(requests(strategy=strategy, max_n=40, max_k=8)), seed, size))


@pytest.mark.parametrize("strategy", STRATEGIES)
@examples(30)
@given(data=st.data(), seed=seeds, missing=st.sampled_from(["keep_rank", "last"]), history=st.booleans())
def test_zero_vectors_among_the_rest(strategy, data, seed, missing, history):
    made = data.draw(requests(strategy=strategy, max_n=25, missing_embeddings=missing))
    made = generate.with_zero_vectors(made, seed)
    checked(generate.with_history(made, seed, 4) if history else made)


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
@pytest.mark.parametrize("n", [63, 64, 65, 127, 129, 255, 256, 257, 513])
def test_counts_around_block_sizes(strategy, n):
    scores = list(generate.SCORES)[n % 5]
    checked(generate.request(n, n, 24, scores, strategy=strategy, k=12, relevance_weight=0.4))


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
@pytest.mark.parametrize("dim", [127, 128, 129, 385, 768, 4099, 8192])
def test_long_vectors(strategy, dim):
    checked(generate.request(dim, 30, dim, strategy=strategy, k=8, relevance_weight=0.4))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("scores", ["uniform", "peaked", "equal"])
def test_thousands_of_candidates(strategy, scores):
    n, k = {"cover": (1100, 8), "capacity": (2100, 5), "calibrated": (2100, 5)}.get(strategy, (5003, 25))
    checked(generate.request(3, n, 33, scores, strategy=strategy, k=k, relevance_weight=0.5))


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
@pytest.mark.parametrize("lookback", [None, 5, 35])
@pytest.mark.parametrize("dim", [6, 80])
def test_a_slate_of_all_candidates(strategy, lookback, dim):
    checked(generate.request(dim, 70, dim, strategy=strategy, lookback=lookback, relevance_weight=0.5))


@pytest.mark.parametrize("strategy", OVER_SIMILARITIES)
@examples(15)
@given(data=st.data(), distinct=st.integers(1, 6))
def test_exact_copies_of_a_few_vectors(strategy, data, distinct):
    made = data.draw(requests(strategy=strategy))
    checked(made | {"embeddings": made["embeddings"][np.arange(len(made["scores"])) % distinct]})


@pytest.mark.parametrize(
    ("distribution", "shape"),
    [
        ("bernoulli", None),
        ("uniform", None),
        ("beta", 0.5),
        ("beta", 3),
        ("exponential", None),
        ("pareto", 1.5),
    ],
)
@examples(15)
@given(data=st.data(), seed=seeds, capacity=st.sampled_from([1, 2, 3, 5, 1000]))
def test_capacity_with_every_distribution(distribution, shape, data, seed, capacity):
    fields = {"value_distribution": distribution, "value_shape": shape, "capacity": capacity}
    made = data.draw(requests(strategy="capacity", max_n=25, **fields))
    checked(generate.with_history(made, seed, 5) if seed % 3 == 0 else made)


@examples(40)
@given(made=requests(strategy="capacity", max_n=25), seed=seeds, capacity=st.integers(1, 4))
def test_capacity_with_given_probabilities_some_of_them_certain(made, seed, capacity):
    probabilities = np.random.default_rng(seed).uniform(-0.2, 1.2, len(made["scores"])).clip(0, 1)
    made = generate.with_history(made, seed, 3)
    checked(made | {"success_probabilities": probabilities, "capacity": capacity})


@pytest.mark.parametrize("strategy", [*OVER_INTENTS, "mmr"])
@examples(30)
@given(
    data=st.data(),
    intents=st.dictionaries(st.sampled_from([*generate.GENRES[1:], "absent"]), st.integers(0, 9)),
    homogeneity=st.sampled_from([0, 0.5, 1, 2, 10]),
)
def test_given_intents_of_any_scale(strategy, data, intents, homogeneity):
    made = data.draw(requests(strategy=strategy, max_n=25, intent_attribute="genre"))
    checked(made | {"intents": intents | {"action": 2}, "homogeneity": homogeneity})


@pytest.mark.parametrize("weight", [0, 0.25, 0.5, 0.7, 0.9, 1])
@pytest.mark.parametrize(("n", "dim", "k"), [(20, 8, 20), (100, 64, 10), (300, 384, 15)])
def test_mmr_gives_langchains_slate(n, dim, k, weight):
    vectors = generate.clustered(np.random.default_rng(n), n + 1, dim).astype(np.float64)
    query, documents = vectors[0], vectors[1:]
    cosines = documents @ query / np.linalg.norm(documents, axis=1) / np.linalg.norm(query)
    slate = slatewise.rerank(cosines, documents, k=k, relevance_weight=weight, normalization="none")
    assert slate.indices.tolist() == maximal_marginal_relevance(query, documents.tolist(), weight, k)
