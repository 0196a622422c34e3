"""Filters, boosts, repeat penalties, slots, shares and optional pins, on slates to work out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from slatewise import InvalidInput
from tests.engine import generate
from tests.engine.generate import STRATEGIES, examples
from tests.engine.test_hard_rules import with_new_item
from tests.engine.test_rules import outcome, request, rules_behind
from tests.support.reference import checked, notes_of

X = [{"attribute": "topic", "any_of": "x"}]
PRICES = {"price": [5, 10.0, 10.5, None, [1, 30]]}


def kept(condition, attributes=PRICES):
    return outcome("- - - - -", attributes=attributes, filters=[{"attribute": "price"} | condition])[0]


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ({"at_most": 10}, "abe"),
        ({"below": 10}, "ae"),
        ({"at_least": 10}, "bce"),
        ({"above": 10}, "ce"),
        ({"above": 5, "below": 30}, "bc"),
        ({"any_of": [10, 30]}, "be"),
        ({"any_of": 10.5}, "c"),
        ({"at_most": 10, "negate": True}, "c"),
        ({"at_most": 10, "negate": True, "or_missing": True}, "cd"),
        ({"above": 100, "or_missing": True}, "d"),
    ],
    ids=str,
)
def test_conditions(condition, ids):
    assert kept(condition) == ids


@examples(200)
@given(st.floats(-1e308, 1e308) | st.decimals(-1e6, 1e6, places=3).map(float))
def test_a_number_written_as_text_compares_as_that_number(number):
    texts = {"price": [repr(number), f"{np.nextafter(number, -np.inf)}"]}
    condition = {"attribute": "price", "at_least": number, "at_most": number}
    assert slatewise.rerank(
        [1, 2], attributes=texts, filters=[condition], relevance_weight=1
    ).indices.tolist() == [0]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_filter_gives_the_slate_of_excluding_its_items(strategy):
    made = generate.request(0, 300, strategy=strategy, k=10)
    made["attributes"]["price"] = prices = np.random.default_rng(0).random(300)
    filtered = slatewise.rerank(**made, filters=[{"attribute": "price", "below": 0.5}])
    excluded = slatewise.rerank(**made, exclude_ids=np.array(made["ids"])[prices >= 0.5])
    assert (filtered.ids, filtered.measures) == (excluded.ids, excluded.measures)
    assert notes_of(filtered) == {"CANDIDATES_FILTERED": (prices >= 0.5).sum()}
    assert filtered.rule_counts == {"filters[0]": (prices >= 0.5).sum()}


@pytest.mark.parametrize("negate", [False, True])
def test_an_item_that_the_catalog_lacks_fails_a_filter_unless_or_missing(negate):
    condition = {"attribute": "adult", "any_of": negate, "negate": negate}
    assert with_new_item(filters=[condition]).ids == ["a", "b"]
    assert with_new_item(filters=[condition | {"or_missing": True}]).ids == ["new", "a", "b"]


def boosted(scores, *boosts, **attributes):
    slate = slatewise.rerank(scores, attributes=attributes, boosts=boosts, relevance_weight=1, explain=True)
    assert slate.scores.tolist() == np.array(scores, float)[slate.indices].tolist()
    return slate.indices.tolist(), [round(each.boost, 9) for each in slate.explanations]


def test_boosts_by_hand():
    topic = ["", "", "x"]
    assert boosted([10, 6, 4], {"when": X, "multiply": 2}, topic=topic) == ([0, 2, 1], [0, 0.666666667, 0])
    assert boosted([-1, -3, -5], {"when": X, "multiply": 1.5}, topic=topic) == ([0, 2, 1], [0, 0.625, 0])
    assert boosted([2, 2, 2], {"when": X, "multiply": 1.5}, topic=topic) == ([2, 0, 1], [0.5, 0, 0])
    assert boosted([3, 2, 1], {"when": X, "add": 1.25}, topic=topic) == ([2, 0, 1], [1.25, 0, 0])
    assert boosted([3, 2, 1], {"attribute": "stars", "add": 2}, stars=[1, 5, 2]) == ([1, 0, 2], [2, 0, 0.5])
    recency = {"attribute": "day", "add": 4, "half_life": 7}
    assert boosted([3, 2, 1], recency, day=[None, 0, 14]) == ([2, 1, 0], [4, 1, 0])


def test_repeat_penalties_by_hand():
    penalty = {"repeat_penalties": [{"attribute": "topic", "penalty": 0.6}]}
    assert outcome("x x x y y", **penalty) == ("adbec", {})
    assert outcome("x x x y y", **penalty, lookback=1) == ("adbec", {})
    assert outcome("x x x y y", **penalty, history=["a"], k=4) == ("dbec", {})
    assert outcome("xy xy - -", repeat_penalties=[{"attribute": "topic", "penalty": 0.3}]) == ("abcd", {})


SLOTS = {
    "exclusive": ("x x x - - -", {"positions": [2, 4]}, "daebf", {"SLATE_SHORT": 1}),
    "shared": ("x x - - x -", {"positions": [4], "exclusive": False}, "abcedf", {}),
    "saved for its position": ("x - - -", {"positions": [3], "exclusive": False}, "bcad", {}),
    "repeating": ("- - - - x x", {"positions": [2], "every": 3}, "aebcfd", {}),
    "too few": ("- - - x", {"positions": [1, 3]}, "dabc", {"SLOT_UNFILLED": 1}),
    "none": ("- -", {"positions": [1]}, "ab", {"SLOT_UNFILLED": 1}),
    "beyond the slate": ("- -", {"positions": [9]}, "ab", {}),
}


@pytest.mark.parametrize(("topics", "fields", "ids", "notes"), SLOTS.values(), ids=SLOTS)
def test_slots(topics, fields, ids, notes):
    assert outcome(topics, slots=[{"when": X} | fields]) == (ids, notes)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_slotted_items_stay_out_of_the_scale_and_the_floor(strategy):
    made = generate.request(0, 200, strategy=strategy, k=10, min_relevance_retained=0.98)
    made["attributes"]["topic"] = ["x"] * 2 + [""] * 198
    made |= {"slots": [{"when": X, "positions": [3, 8]}], "success_probabilities": np.full(200, 0.3)}
    high, low = (slatewise.rerank(**made | {"scores": [ad, ad, *made["scores"][2:]]}) for ad in (2.5, -1))
    assert (high.ids, high.measures.relevance_retained) == (low.ids, low.measures.relevance_retained)
    assert low.relevance_weight < 1
    assert not low.notes


def test_shares_and_windows_are_spread_out():
    topics = "- - - - - - - - x x x"
    assert outcome(topics, quotas=[{"when": X, "min_share": 0.2}], k=10) == ("abcdiefghj", {})
    assert outcome(topics, quotas=[{"when": X, "min_count": 1, "window": 3}], k=9) == ("abicdjefk", {})
    assert outcome("- - - x", quotas=[{"when": X, "min_share": 0.5}]) == ("adbc", {"QUOTA_UNMET": 1})


def test_a_cap_with_conditions_counts_its_items_together():
    cap = {"when": [{"attribute": "topic", "any_of": ["x", "y"]}], "max_count": 1, "window": 2}
    assert outcome("x y z z", caps=[cap]) == ("acbd", {})
    assert outcome("x y z z", caps=[cap], history=["a"], k=3) == ("cbd", {})


def test_explanations_and_counts_name_the_rules():
    rules = {
        "slots": [{"when": X, "positions": [2]}],
        "caps": [{"attribute": "topic", "max_count": 1}],
        "quotas": [{"attribute": "topic", "value": "z", "min_share": 0.25}],
        "k": 4,
    }
    assert rules_behind("x y y - - z", **rules) == ["", "slots[0]", "caps[0]", "quotas[0]"]
    counts = slatewise.rerank(**request("x y y - - z", **rules)).rule_counts
    assert counts == {"slots[0]": 1, "caps[0]": 1, "quotas[0]": 1}


@pytest.mark.parametrize(
    ("pin", "fields", "ids"),
    [
        ("nobody", {}, "ab"),
        ("c", {"history": ["c"]}, "ab"),
        ("c", {"exclude_ids": ["c"]}, "ab"),
        ("c", {"filters": [X[0] | {"negate": True, "or_missing": True}]}, "ab"),
        ("c", {"caps": [{"when": X, "max_count": 0}]}, "ab"),
        ("c", {"k": 1}, "a"),
    ],
    ids=str,
)
def test_a_pin_that_cannot_be_placed_is_refused_unless_optional(pin, fields, ids):
    made = request("- - x", k=2) | fields
    with pytest.raises(InvalidInput, match=f"pins: '{pin}'"):
        slatewise.rerank(**made, pins={pin: 2})
    slate = slatewise.rerank(**made, pins=[{"id": pin, "position": 2, "optional": True}])
    assert ("".join(slate.ids), notes_of(slate)["PIN_UNMET"]) == (ids, 1)


def test_an_optional_pin_that_can_be_placed_is():
    slate = slatewise.rerank(**request("- - x"), pins=[{"id": "c", "position": 1, "optional": True}])
    assert (slate.ids, list(slate.notes)) == (["c", "a", "b"], [])


def test_more_rules_than_a_word_has_bits():
    caps = [{"attribute": "topic", "max_count": 9 - index % 7} for index in range(32)]
    quotas = [
        {"attribute": "topic", "value": "z", "min_count": 1, "within": 40 - index} for index in range(32)
    ]
    slots = [
        {"when": [{"attribute": "topic", "any_of": f"s{index}"}], "positions": [50 + index]}
        for index in range(32)
    ]
    assert outcome("x x x x y y y w w w z", caps=caps, quotas=quotas, slots=slots, k=10) == ("abcefghikj", {})


NOT_X = X[0] | {"negate": True}
REFUSED = [
    ({"filters": [{"attribute": "topic", "below": 3}]}, r"filters\[0\]: needs numbers.*'topic'.*'x'"),
    ({"boosts": [{"attribute": "topic", "add": 1}]}, r"boosts\[0\]: needs numbers"),
    (
        {"slots": [{"when": [{"attribute": "kind", "any_of": "a"}], "positions": 1}]},
        r"'kind'.*slots\[0\] needs",
    ),
    ({"filters": [{"attribute": "topic"}]}, r"filters\[0\].any_of: required"),
    ({"filters": [X[0] | {"below": 3}]}, r"filters\[0\].any_of: set it or bounds"),
    ({"filters": [{"attribute": "p", "above": 3, "at_most": 3}]}, r"filters\[0\].above: no number"),
    (
        {"filters": [{"attribute": "p", "above": 3}, {"attribute": "p", "below": 2}]},
        r"filters\[0\].*filters\[1\]",
    ),
    ({"filters": [NOT_X], "quotas": [{"when": X, "min_count": 1}]}, r"quotas\[0\].*filters\[0\]"),
    (
        {"caps": [{"when": X, "max_count": 0}], "slots": [{"when": X, "positions": 1}]},
        r"slots\[0\].*caps\[0\]",
    ),
    ({"slots": [{"when": [X[0], NOT_X], "positions": 1}]}, r"slots\[0\].*exclude each other"),
    (
        {"slots": [{"when": X, "positions": 3, "every": 5}, {"when": NOT_X, "positions": 2, "every": 3}]},
        r"slots\[0\]: claims a position that slots\[1\]",
    ),
    (
        {"caps": [{"when": X, "max_count": 1, "window": 5}], "quotas": [{"when": X, "min_share": 0.3}]},
        r"quotas\[0\]: asks for more items than caps\[0\]",
    ),
    ({"caps": [{"when": X, "attribute": "topic", "max_count": 1}]}, r"caps\[0\].when"),
    ({"quotas": [{"when": X, "min_count": 1, "min_share": 0.5}]}, r"quotas\[0\].min_share"),
    ({"boosts": [{"when": X, "half_life": 2, "add": 1}]}, r"boosts\[0\].half_life"),
    ({"lower_is_better": True, "min_score": 0}, "min_score"),
]


@pytest.mark.parametrize(("fields", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_wrong_or_contradictory_rule_is_refused_by_name(fields, message):
    with pytest.raises(InvalidInput, match=message):
        slatewise.rerank(**request("x y", **fields))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("normalization", generate.NORMALIZATIONS)
def test_distances_give_the_slate_of_their_negatives(strategy, normalization):
    made = generate.request(0, 50, strategy=strategy, normalization=normalization)
    made["scores"][0] = -np.inf
    slate = slatewise.rerank(**made | {"scores": -made["scores"]}, lower_is_better=True)
    assert slate.ids == slatewise.rerank(**made).ids
    assert slate.scores.tolist() == (-made["scores"][slate.indices]).tolist()


def test_exclusive_items_are_traded_on_a_scale_of_their_own():
    made = generate.request(0, 110, k=5, slots=[{"when": X, "positions": [3]}])
    made["attributes"]["topic"] = [""] * 100 + ["x"] * 10
    adverts = np.linspace(0.05, 0.005, 10)
    small, large = (
        checked(made | {"scores": [*(20 * made["scores"][:100]), *(size * adverts)]}) for size in (1, 1e4)
    )
    assert small.ids == large.ids
    assert small.indices[2] < 105


def test_an_optional_pin_gives_way_to_a_required_one_and_stays_a_candidate():
    pins = [{"id": "a", "position": 1, "optional": True}, {"id": "b", "position": 2}]
    slate = slatewise.rerank(
        **request("x x y z", caps=[{"attribute": "topic", "max_count": 1, "window": 2}]), pins=pins
    )
    assert (slate.ids, notes_of(slate)) == (["c", "b", "d", "a"], {"PIN_UNMET": 1})


def test_an_optional_pin_that_loses_its_place_must_meet_min_score():
    pins = [{"id": "a", "position": 1}, {"id": "c", "position": 2, "optional": True}]
    made = request("x y x", caps=[{"attribute": "topic", "max_count": 1, "window": 2}])
    slate = slatewise.rerank(**made | {"scores": [5, 4, 0.1]}, min_score=3, pins=pins)
    assert slate.ids == ["a", "b"]
