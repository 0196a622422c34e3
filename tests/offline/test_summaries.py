"""What the summaries of `rerank` and `tune` count."""

import json
import math

import pytest
import yaml

FILTERS = [{"attribute": "price", "at_most": 5}, {"attribute": "year", "at_least": 2000}]
FILTERED_OUT = [
    {"id": "dear", "score": 3, "embedding": [1, 1], "price": 9, "year": 2020},
    {"id": "old", "score": 3, "embedding": [1, 1], "price": 1, "year": 1950},
]
ELIGIBLE = [
    {"id": name, "score": score, "embedding": vector, "price": 1, "year": 2020}
    for name, score, vector in [("a", 2, [1, 0]), ("twin", 2, [1, 0]), ("other", 1, [0, 1])]
]
RETAINED = 1 / (1 + 1 / math.log2(3))
"""By the slate of "a" and "other", whose scaled scores are 1 and 0, where score order has 1 and 1."""


@pytest.fixture
def arguments(write):
    """Gives a log, in which the filters leave nothing of the first `empty` requests, and its flags."""

    def make(empty, requests=40):
        rows = [
            json.dumps(row | {"request_id": request})
            for request in range(requests)
            for row in FILTERED_OUT + (ELIGIBLE if request >= empty else [])
        ]
        config = yaml.safe_dump({"policies": {"default": {"relevance_weight": 0.1, "filters": FILTERS}}})
        return write("\n".join(rows), "log.jsonl"), "-k", 2, "--config", write(config, "config.yaml")

    return make


def test_a_request_counts_once_however_many_filters_act(cli, arguments):
    assert "candidates_filtered in 40 requests;" in cli("rerank", *arguments(0), "--format", "jsonl").err


def test_rerank_keeps_empty_slates_out_of_relevance_retained(cli, arguments):
    said = cli("rerank", *arguments(10), "--format", "jsonl").err
    assert f"relevance retained {RETAINED:.1%}." in said
    assert "Note: 10 empty slates" in said
    said = cli("rerank", *arguments(40), "--format", "jsonl").err
    assert "Reranked 40 requests: no item was picked." in said


def test_tune_keeps_empty_slates_out_of_relevance_retained(cli, arguments, tmp_path):
    flags = ("--out", tmp_path / "out", "--strategy", "mmr", "--lambda", 0.1, "--budget", "50%")
    said = cli("tune", *arguments(10), *flags).out
    assert "Note: 10 empty slates" in said
    assert "candidates_filtered in 40 requests;" in said
    (trial,) = json.loads((tmp_path / "out" / "figures.json").read_text())["trials"]
    halves = [trial[half]["relevance_retained"] for half in ("choosing", "held_out")]
    assert [half["mean"] for half in halves] == pytest.approx([RETAINED] * 2)
    assert sum(half["requests"] for half in halves) == 30
