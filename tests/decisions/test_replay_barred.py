"""The picks that an old hard rule would bar, for each kind of rule."""

import json

import pytest

from tests.decisions.logs import logging_server
from tests.support.server import write_config

# Without rules the slate is a, b, c, d, e. Only a and c are alike, and the history's h is like e.
CALL = {
    "scores": [9, 8, 7, 6, 5, 4],
    "embeddings": [[1, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 1]],
    "ids": list("abcdef"),
    "attributes": {
        "creator": ["x", "x", "y", "x", "z", "w"],
        "kind": ["post", "Advert", "post", "advert", "post", "post"],
        "price": [1, None, 3, 40, 5, 6],
    },
    "k": 5,
}
HISTORY = {"ids": ["h"], "embeddings": [[0, 0, 0, 1]], "attributes": {"creator": ["x"], "unread": ["u"]}}
ADVERT = [{"attribute": "kind", "any_of": ["advert"]}]
SPACED = {"caps": [{"attribute": "creator", "max_count": 1, "window": 2}]}
CASES = {
    "bound": ({"filters": [{"attribute": "price", "at_most": 10}]}, {}, "bd"),
    "ban": ({"caps": [{"when": ADVERT, "max_count": 0}]}, {}, "bd"),
    "cap": ({"caps": [{"attribute": "creator", "max_count": 2}]}, {}, "d"),
    "window": (SPACED, {}, "b"),
    "window over history": (SPACED, {"history": HISTORY}, "ab"),
    "window before a pin": (SPACED, {"pins": {"b": 2}}, "a"),
    "soft cap": ({"caps": [{"attribute": "creator", "max_count": 1, "soft": True}]}, {}, ""),
    "exclusive slot": ({"slots": [{"when": ADVERT, "positions": [2]}]}, {}, "d"),
    "open slot": ({"slots": [{"when": ADVERT, "positions": [2], "exclusive": False}]}, {}, ""),
    "near-duplicate": ({"max_similarity": 0.9}, {"history": HISTORY}, "ce"),
    "near-duplicate of a pin": ({"max_similarity": 0.9}, {"pins": {"c": 3}}, "a"),
    "min_score": ({"min_score": 7}, {}, "de"),
    "min_score and a pin": ({"min_score": 7}, {"pins": {"d": 4}}, "e"),
    "query": ({"min_score": 0.5}, {"scores": None, "query": [1, 0, 0, 0], "k": 6}, "bde"),
}


@pytest.fixture(scope="module")
def examples(cli, tmp_path_factory):
    """By case, the slate of a policy that has lost its rules."""
    root = tmp_path_factory.mktemp("barred")
    policies = {name: rules | {"relevance_weight": 1} for name, (rules, _, _) in CASES.items()}
    with logging_server(root / "log", {"policies": policies}) as (_, client):
        for name, (_, extra, _) in CASES.items():
            client.rerank(**CALL | extra, policy_name=name, request_id=name)
    write_config(root / "new.yaml", {"policies": {name: {"relevance_weight": 1} for name in CASES}})
    flags = ("--config", root / "new.yaml", "--examples", 99, "--by", "kind", "--out", root)
    assert cli("decisions", "replay", root / "log", *flags).refusal is None
    return {each["request"]: each for each in json.loads((root / "figures.json").read_text())["examples"]}


@pytest.mark.parametrize("case", CASES)
def test_barred_picks(examples, case):
    picks = zip(examples[case]["after"], examples[case]["barred_by"], strict=True)
    assert "".join(item for item, rules in picks if rules) == CASES[case][2]
