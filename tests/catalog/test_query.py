"""A query against the vectors of a catalog."""

import numpy as np
import pytest

from slatewise import NoteCode, Unavailable, rerank
from tests.catalog.tables import ListTable

IDS = ["east", "nearly east", "north", "west"]
VECTORS = np.array([[4, 0], [4, 3], [0, 2], [-1, 0]], np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_candidates_are_looked_up_once_and_unknown_ones_are_left_out(catalog_of, monkeypatch, dtype):
    catalog = catalog_of(ListTable(IDS, VECTORS, coast=["a", "a", "b", "c"]), dtype)
    lookup, asked = catalog.lookup, []
    monkeypatch.setattr(catalog, "lookup", lambda ids, *rest: asked.append(len(ids)) or lookup(ids, *rest))
    slate = rerank(
        query=[2, 0],
        ids=["stranger", *IDS[:3]],
        history=["west"],
        catalog=catalog,
        relevance_weight=1,
        caps={"attribute": "coast", "max_count": 1},
    )
    assert slate.ids == ["east", "north"]
    assert slate.scores == pytest.approx([1, 0], abs=0.01)
    assert (NoteCode.EMBEDDINGS_MISSING, 1) in [note[:2] for note in slate.notes]
    assert asked == [4, 1]  # The candidates, and then the history.


def test_inner_products_keep_the_scale_of_quantized_vectors(catalog_of):
    catalog = catalog_of(ListTable(IDS, VECTORS), "int8")
    slate = rerank(query=[2, 1], ids=IDS, catalog=catalog, similarity="dot", relevance_weight=1)
    assert slate.scores == pytest.approx([11, 8, 2, -2], abs=0.05)


def test_only_unknown_candidates_give_an_empty_slate(catalog_of):
    assert rerank(query=[1, 0], ids=["stranger"], catalog=catalog_of(ListTable(IDS, VECTORS))).ids == []


def test_a_catalog_out_of_reach_gives_no_slate(own_redis, opened):
    own_redis.stop()
    with pytest.raises(Unavailable, match="4 items lack embeddings for the query"):
        rerank(query=[1, 0], ids=IDS, catalog=opened(own_redis.url, timeout=0.2))
