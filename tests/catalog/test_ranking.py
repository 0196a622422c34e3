"""Slates from a catalog, against MMR worked out in float64 from the vectors that it was given."""

import numpy as np
import pytest

import slatewise
from tests.catalog.tables import ListTable

DTYPES = ["float32", "float16", "int8"]
IDS = ["top", "copy", "short copy", "across", "opposite"]
SCORES = [5, 4, 3, 2, 1]
VECTORS = np.array([[8, 2, 0], [8, 2, 0.5], [1, 0.25, 0], [0, 1, 6], [-2, -0.5, 0.25]])


def mmr(relevance, similarity, weight):
    picks = [int(np.argmax(relevance))]
    while len(picks) < len(relevance):
        gains = weight * relevance - (1 - weight) * similarity[:, picks].max(axis=1)
        gains[picks] = -np.inf
        picks.append(int(np.argmax(gains)))
    return picks


@pytest.mark.parametrize("dtype", DTYPES)
def test_cosine_ranks_huge_and_tiny_vectors_by_direction(catalog_of, dtype):
    sizes = np.array([1e25, 1e-25, 1e25, 1e-25, 1])[:, None]
    catalog = catalog_of(ListTable(IDS, (VECTORS * sizes).astype(np.float32)), dtype)
    units = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    expected = mmr(np.linspace(1, 0, 5), units @ units.T, 0.4)
    assert expected != sorted(expected)
    assert list(slatewise.rerank(SCORES, ids=IDS, catalog=catalog, relevance_weight=0.4).indices) == expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_dot_keeps_each_vector_s_length(catalog_of, dtype, size):
    """Raw scores are put on the products' scale, so that both count at every size."""
    catalog = catalog_of(ListTable(IDS, (VECTORS * size).astype(np.float32)), dtype)
    relevance = np.array([50.0, 40, 30, 20, 0])
    expected = mmr(relevance, VECTORS @ VECTORS.T, 0.5)
    assert expected.index(2) < expected.index(1)  # by direction alone, these two are alike
    policy = {"similarity": "dot", "normalization": "none", "relevance_weight": 0.5}
    assert list(slatewise.rerank(relevance * size**2, ids=IDS, catalog=catalog, **policy).indices) == expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_euclidean_gives_what_the_same_vectors_give_inline(catalog_of, dtype, size):
    vectors = (VECTORS * size).astype(np.float32)
    policy = {"similarity": "euclidean", "relevance_weight": 0.3}
    inline = slatewise.rerank(SCORES, vectors, **policy)
    stored = slatewise.rerank(SCORES, ids=IDS, catalog=catalog_of(ListTable(IDS, vectors), dtype), **policy)
    assert list(stored.indices) == list(inline.indices)
    assert stored.gains == pytest.approx(inline.gains, abs=0.01)
