"""A fallback keeps the hard rules of the call and of the server's policies, or raises."""

import random

import pytest

import slatewise
from slatewise_client import Client, InvalidInput, Unavailable
from tests.support.server import running_server

BAN = {"attribute": "adult", "value": "true", "max_count": 0}
BY_ID = {"scores": [3, 2, 1], "ids": ["a", "b", "c"], "relevance_weight": 1}
WITH_COLUMN = BY_ID | {"attributes": {"adult": [True, False, None]}}


def test_the_rules_of_named_policies_outlive_the_server():
    arms = [{"policy": "open", "weight": 1}, {"policy": "default", "weight": 1}]
    config = {
        "policies": {"default": {"caps": [BAN]}, "open": {}, "picky": {"min_score": 2}},
        "experiments": {"trial": {"salt": "s", "arms": arms}},
    }
    with running_server(config) as server:
        called, batched, described = (Client(server.address, fallback=True, timeout=60) for _ in range(3))
        requests = [
            WITH_COLUMN | {"policy_name": name, "experiment_key": "u"}
            for name in ("", "open", "picky", "trial")
        ]
        assert not any(called.rerank(**request).fallback for request in requests)
        assert not any(slate.fallback for slate in batched.rerank_batch(requests))
        described.describe()
    for client in (called, batched, described):
        with client:
            slates = [client.rerank(**request) for request in requests]
            assert ["".join(slate.ids) for slate in slates if slate.fallback] == ["bc", "abc", "ab", "bc"]
            assert client.rerank(**BY_ID, policy_name="picky", min_score=0).ids == ["a", "b", "c"]
            with pytest.raises(Unavailable, match="a ban reads 'adult'"):
                client.rerank(**BY_ID)
            assert isinstance(client.rerank_batch([BY_ID])[0], Unavailable)


def random_request(draw):
    count = draw.randint(1, 12)
    ids = [draw.randrange(15) for _ in range(count)]
    shown = draw.sample(range(20), draw.randrange(4))

    def tags(size):
        return [draw.sample("xyz", draw.choice([0, 1, 1, 2])) for _ in range(size)]

    def cap():
        value = draw.choice([None, "x", "y"])
        return {
            "attribute": "tag",
            "value": value,
            "max_count": draw.randint(0 if value else 1, 2),
            "window": draw.randrange(5),
        }

    return {
        "scores": [draw.randrange(8) for _ in ids],
        "ids": ids,
        "attributes": {"tag": tags(count)},
        "history": draw.choice([shown, {"ids": shown, "attributes": {"tag": tags(len(shown))}}]),
        "exclude_ids": draw.sample(range(15), 1),
        "pins": {draw.choice(ids): draw.randint(1, 6) for _ in range(draw.randrange(3))},
        "caps": [cap() for _ in range(draw.randrange(3))],
        "min_score": draw.choice([None, 3]),
        "k": draw.choice([None, 6]),
        "relevance_weight": 1,
    }


def test_a_fallback_is_the_engines_score_order_under_the_same_hard_rules(nobody):
    def outcome(result):
        return "refused" if isinstance(result, InvalidInput) else result.indices.tolist()

    with Client(nobody, fallback=True) as client:
        for seed in range(60):
            draw = random.Random(seed)
            requests = [random_request(draw) for _ in range(25)]
            results = zip(client.rerank_batch(requests), slatewise.rerank_batch(requests), strict=True)
            for request, (fallback, expected) in zip(requests, results, strict=True):
                assert outcome(fallback) == outcome(expected), request
