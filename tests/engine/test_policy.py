"""A policy is complete and consistent, or it is refused with the field's name."""

import re

import numpy as np
import pytest

import slatewise
from slatewise.engine.policy import Policy
from slatewise_client.model.errors import InvalidInput
from tests.engine import generate
from tests.support.reference import checked

CAP = {"attribute": "topic", "max_count": 1}
QUOTA = {"attribute": "topic", "value": "x", "min_count": 2}
NAN, INF = float("nan"), float("inf")

OUT_OF_RANGE = {
    "strategy": ["", "MMR", 1],
    "relevance_weight": [-0.01, 1.01, NAN, INF, "0.5", True, 10**400],
    "normalization": ["minmax"],
    "lookback": [0, -1, 1.5, 2**32],
    "missing_embeddings": ["zero"],
    "min_relevance_retained": [0, 1.01, 98, NAN],
    "max_similarity": [NAN, INF],
    "min_score": [NAN, "low"],
    "intent_attribute": ["", 3],
    "capacity": [0, 1.5],
    "value_distribution": ["normal"],
    "value_shape": [0, -1, NAN],
    "homogeneity": [-1, NAN, 101],
    "similarity": ["cos", 3, ["cosine"] * 9],
    "caps": ["topic", [CAP] * 33],
    "quotas": [[3], [QUOTA] * 33],
}
REFUSED = [
    *(({field: value}, field) for field, values in OUT_OF_RANGE.items() for value in values),
    ({"strategy": "capacity"}, "intent_attribute"),
    ({"strategy": "calibrated"}, "intent_attribute"),
    ({"value_distribution": "beta"}, "value_shape"),
    ({"value_distribution": "pareto", "value_shape": 1}, "value_shape"),
    ({"strategy": "dpp", "similarity": "euclidean"}, "similarity"),
    ({"strategy": "ssd", "similarity": ["cosine", {"kind": "jaccard", "attribute": "a"}]}, "similarity"),
    ({"similarity": ["hamming", "cosine"]}, "similarity"),
    ({"similarity": "jaccard"}, "similarity[0].attribute"),
    ({"similarity": ["dot", {"kind": "cosine", "attribute": "a"}]}, "similarity[1].attribute"),
    ({"similarity": {"weight": 0}}, "similarity[0].weight"),
    ({"caps": [{"attribute": "topic"}]}, "caps[0].max_count"),
    ({"caps": [CAP, {"max_count": 1}]}, "caps[1].attribute"),
    ({"caps": [CAP | {"max_count": 0}]}, "caps[0].max_count"),
    ({"caps": [CAP | {"soft": "yes"}]}, "caps[0].soft"),
    ({"caps": [CAP | {"windw": 2}]}, "windw"),
    ({"quotas": [QUOTA | {"value": None}]}, "quotas[0].value"),
    ({"quotas": [QUOTA | {"min_count": 0}]}, "quotas[0].min_count"),
    ({"quotas": [QUOTA | {"within": 1}]}, "quotas[0].min_count"),
    ({"quotas": [QUOTA], "caps": [CAP | {"value": "x"}]}, "quotas[0]"),
    ({"quotas": [QUOTA | {"within": 3}], "caps": [CAP | {"value": "x", "window": 3}]}, "quotas[0]"),
]


@pytest.mark.parametrize(("fields", "named"), REFUSED, ids=lambda value: str(value)[:60])
def test_refused_with_the_fields_name(fields, named):
    with pytest.raises(InvalidInput, match=re.escape(named)):
        Policy.from_mapping(fields)


@pytest.mark.parametrize(
    "cap",
    [CAP | {"value": "x", "window": 3}, CAP | {"value": "x", "soft": True}, CAP | {"value": "y"}],
    ids=str,
)
def test_a_quota_that_a_cap_leaves_room_for_is_accepted(cap):
    assert Policy.from_mapping({"quotas": [QUOTA | {"within": 4}], "caps": [cap]}).quotas[0].min_count == 2


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(InvalidInput) as refusal:
        Policy(strategy="mrr")
    assert all(name in str(refusal.value) for name in ["mrr", *generate.STRATEGIES])


def test_the_defaults():
    policy = Policy()
    assert (policy.strategy, policy.relevance_weight, policy.normalization) == ("mmr", 0.7, "robust")
    assert [term.kind for term in policy.similarity] == ["cosine"]
    assert (policy.lookback, policy.missing_embeddings) == (None, "keep_rank")
    assert (policy.capacity, policy.value_distribution, policy.homogeneity) == (1, "bernoulli", 1)


def test_overrides_replace_fields_and_add_rules():
    named = Policy(relevance_weight=0.9, similarity="dot", lookback=3, caps=[CAP], quotas=[QUOTA])
    policy = named.override(
        {"relevance_weight": 0, "similarity": "euclidean", "lookback": None, "caps": [CAP | {"window": 2}]}
    )
    assert (policy.relevance_weight, policy.lookback, policy.quotas) == (0, 3, named.quotas)
    assert [term.kind for term in policy.similarity] == ["euclidean"]
    assert [cap.window for cap in policy.caps] == [0, 2]


def test_an_override_is_checked_with_the_rest():
    with pytest.raises(InvalidInput, match="caps"):
        Policy(caps=[CAP] * 32).override({"caps": [CAP]})
    with pytest.raises(InvalidInput, match="similarity"):
        Policy(strategy="dpp").override({"similarity": "dot"})


def test_a_policy_survives_being_written_out():
    policy = Policy(relevance_weight=0, min_score=0, similarity=["dot", "cosine"], caps=[CAP], quotas=[QUOTA])
    assert Policy.from_mapping(policy.to_mapping()) == policy


@pytest.mark.parametrize("spell", [dict, Policy])
def test_keywords_override_a_given_policy(spell):
    made = generate.request(0, k=8, relevance_weight=0.2)
    checked(made | {"strategy": "msd"}, strategy=None, policy=spell(strategy="msd", relevance_weight=0.9))


def test_a_valid_call_does_not_excuse_an_equal_invalid_one():
    """True == 1 == 1.0 in Python, so a cache of policies could confuse them."""
    made = generate.request(0, k=3)
    slatewise.rerank(**made, lookback=1)
    for value in (True, 1.0):
        with pytest.raises(InvalidInput, match="lookback"):
            slatewise.rerank(**made, lookback=value)


def test_a_rule_that_the_caller_changes_in_place_takes_effect():
    caps, made = (
        [{"attribute": "topic", "max_count": 1}],
        {"attributes": {"topic": ["x"] * 3}, "relevance_weight": 1},
    )
    for most in (1, 2, 2, 3, 1):
        caps[0]["max_count"] = most
        assert len(slatewise.rerank([3, 2, 1], caps=caps, **made).indices) == most


@pytest.mark.parametrize(
    ("value", "spelled"),
    [(True, "true"), (np.False_, "false"), (5, "5"), (5.0, "5"), (2.5, "2.5"), ("x", "x")],
)
def test_a_rules_value_may_be_a_boolean_or_a_number(value, spelled):
    policy = Policy(caps=[CAP | {"value": value, "soft": True}], quotas=[QUOTA | {"value": value}])
    assert policy.caps[0].value == policy.quotas[0].value == spelled


def test_numpys_numbers_are_stored_as_pythons():
    policy = Policy(relevance_weight=np.float32(0.5), lookback=np.int64(3), min_score=1)
    stored = [policy.relevance_weight, policy.lookback, policy.min_score]
    assert [(type(value), value) for value in stored] == [(float, 0.5), (int, 3), (float, 1)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"relevance_weight": "0.5"}, "relevance_weight: must be a number in [0, 1], not '0.5'"),
        ({"caps": [CAP, CAP | {"soft": 1}]}, "caps[1].soft: must be true or false, not 1"),
        ({"caps": [CAP | {"value": [1]}]}, "caps[0].value: must be text, a number, true or false, not [1]"),
        ({"caps": [{"attribute": "topic"}]}, "caps[0].max_count: required"),
        ({"caps": [CAP] * 33}, "caps: 33 entries, but at most 32 are allowed"),
        ({"caps": [None]}, "caps[0]: must be a mapping (`key: value`), not a single value"),
    ],
)
def test_a_refusal_is_one_line_that_counts_from_the_requests_own_rules(fields, message):
    with pytest.raises(InvalidInput) as refusal:
        Policy(caps=[CAP]).override(fields)
    assert str(refusal.value) == message
