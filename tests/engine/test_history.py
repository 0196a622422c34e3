"""History and lookback."""

import numpy as np
import pytest

import slatewise
from slatewise_client.model.errors import InvalidInput
from tests.engine import generate
from tests.support.reference import checked, notes_of

AXES = np.eye(16)


def after_seeing_a_twin(slots_ago, **fields):
    """The first pick, when the best candidate's twin was shown that long ago."""
    vectors = [AXES[0], *AXES[2 : slots_ago + 1]]
    history = {"ids": [f"seen-{index}" for index in range(slots_ago)], "embeddings": vectors}
    made = {"scores": [1, 0.9, 0], "embeddings": AXES[[0, 1, 15]], "ids": ["twin", "fresh", "worst"]}
    return checked(made | {"history": history, "k": 1} | fields).ids[0]


@pytest.mark.parametrize("strategy", ["mmr", "msd", "dpp", "ssd"])
def test_the_last_ten_items_of_history_count_unless_lookback_says_otherwise(strategy):
    assert after_seeing_a_twin(10, strategy=strategy) == "fresh"
    assert after_seeing_a_twin(11, strategy=strategy) == "twin"
    assert after_seeing_a_twin(12, strategy=strategy, lookback=12) == "fresh"


def test_lookback_cuts_history():
    assert after_seeing_a_twin(3, lookback=3) == "fresh"
    assert after_seeing_a_twin(4, lookback=3) == "twin"


def test_history_does_not_change_the_scale_but_exclusions_do():
    made = {"scores": [10, 5, 0], "ids": list("abc"), "relevance_weight": 1}
    assert slatewise.rerank(**made, history=["a"]).gains.tolist() == [0.5, 0]
    assert slatewise.rerank(**made, exclude_ids=["a"]).gains.tolist() == [1, 0]


def test_windowed_caps_reach_into_history_and_whole_slate_caps_do_not():
    made = {"scores": [2, 1], "ids": ["a", "b"], "attributes": {"topic": ["x", "y"]}, "relevance_weight": 1}
    made["history"] = {"ids": ["seen"], "attributes": {"topic": ["x"]}}
    assert checked(made | {"caps": [{"attribute": "topic", "max_count": 1, "window": 2}]}).ids == ["b", "a"]
    assert checked(made | {"caps": [{"attribute": "topic", "max_count": 1}]}).ids == ["a", "b"]


def test_a_caps_window_reaches_past_lookback():
    history = {"ids": list(range(15)), "attributes": {"topic": ["x"] + [None] * 14}}
    made = {"scores": [2, 1], "ids": ["a", "b"], "embeddings": np.eye(2), "attributes": {"topic": ["x", "y"]}}
    caps = [{"attribute": "topic", "max_count": 1, "window": 16}]
    assert checked(made | {"history": history, "caps": caps, "lookback": 1}).ids == ["b", "a"]


def test_an_item_may_be_in_history_twice():
    made = generate.request(0, 12, strategy="msd", k=4)
    assert not {"item-1", "item-2"} & set(checked(made | {"history": ["item-1", "item-2", "item-1"]}).ids)


def test_numbers_and_their_decimal_form_are_one_item():
    slate = slatewise.rerank([3, 2, 1], ids=[42, 7, 5], history=["42", "07"], relevance_weight=1)
    assert slate.ids == [7, 5]


def test_the_end_of_the_feed_is_an_empty_slate_with_a_note():
    slate = slatewise.rerank([2, 1], np.eye(2), ids=["a", "b"], history=["b", "a"], k=5)
    assert (slate.ids, notes_of(slate)) == ([], {"SLATE_SHORT": 2})


def test_history_with_its_own_chances():
    made = generate.with_history(
        generate.request(1, 20, strategy="capacity", k=5, relevance_weight=0.2), 1, 6
    )
    made["history"]["success_probabilities"] = np.linspace(0, 1, len(made["history"]["ids"]))
    checked(made)


@pytest.mark.parametrize("strategy", generate.STRATEGIES)
@pytest.mark.parametrize("lookback", [None, 8])
def test_a_long_scroll(strategy, lookback):
    made = generate.request(2, 40, 24, strategy=strategy, k=4, lookback=lookback, relevance_weight=0.4)
    checked(generate.with_history(made, 1, 300))


@pytest.mark.parametrize(
    "columns",
    [
        {"embeddings": [[1, 0, 0]]},
        {"embeddings": [[1, 0], [0, 1]]},
        {"embeddings": [[np.nan, 0]]},
        {"attributes": {"topic": ["x", "y"]}},
        {"success_probabilities": [1.5]},
        {"ids": None, "embeddings": [[1, 0]]},
        {"vectors": [[1, 0]]},
    ],
    ids=str,
)
def test_bad_history_is_refused(columns):
    made = {"ids": ["a", "b"], "attributes": {"topic": ["x", "y"]}, "intent_attribute": "topic"}
    with pytest.raises(InvalidInput, match="history"):
        slatewise.rerank([2, 1], np.eye(2), **made, history={"ids": ["seen"]} | columns)


def test_history_without_a_vector_from_any_source_is_noted():
    (note,) = slatewise.rerank([2, 1], np.eye(2), ids=["a", "b"], history=["z", "a"], k=1).notes
    assert (note.code, note.count) == (slatewise.NoteCode.HISTORY_UNKNOWN, 1)


def test_a_vector_of_history_keeps_its_own_scale():
    candidates = np.array([[8, 0, 0], [8, 1, 0], [0, 8, 1e-50]])  # the last makes all three be rescaled
    history = {"ids": [0], "embeddings": [[8.0, 0, 0]]}
    made = {"ids": [0, 1, 2], "history": history, "similarity": "dot", "relevance_weight": 1}
    assert slatewise.rerank([3, 2, 1], candidates, **made, explain=True).explanations[0].similarity == 64
