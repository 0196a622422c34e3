import hashlib
from collections import Counter

import pytest
from grpc import StatusCode

from slatewise.config.file import Experiment
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service.calls import connected, refusal, request
from tests.support.server import running_server

KEYS = [f"user-{number}" for number in range(10_000)]


def split(salt="spring", **weights):
    return Experiment(salt, [{"policy": name, "weight": weight} for name, weight in weights.items()])


def test_arms_get_their_shares():
    counts = Counter(map(split(a=7, paused=0, b=3).policy_for, KEYS))
    assert counts.keys() == {"a", "b"}
    assert counts["a"] == pytest.approx(7000, abs=4 * 46)  # four standard deviations


def test_growing_an_arm_keeps_its_users():
    before, after = split(old=9, new=1), split(old=5, new=5)
    assert all(after.policy_for(key) == "new" for key in KEYS if before.policy_for(key) == "new")


def test_another_salt_splits_independently():
    spring, autumn = split(a=1, b=1), split("autumn", a=1, b=1)
    assert sum(spring.policy_for(key) == autumn.policy_for(key) for key in KEYS) == pytest.approx(
        5000, abs=200
    )


def test_a_server_follows_the_documented_hash_and_counts_each_arm_apart():
    config = {
        "policies": {"default": {"relevance_weight": 0.5}, "control": {"relevance_weight": 1}},
        "experiments": {"home": split(default=3, control=1).to_mapping()},
    }
    # Three quarters of the way up is where the first hex digit reaches c.
    keys = [*KEYS[:100], "ユーザー"]
    control = {key for key in keys if hashlib.sha256(f"spring:{key}".encode()).hexdigest() >= "c"}
    with running_server(config, "--log-level", "debug") as server, connected(server) as stub:
        for key in keys:
            response = stub.Rerank(request(k=2, policy_name="home", experiment_key=key))
            expected = ("control", ["a", "b"]) if key in control else ("default", ["a", "c"])
            assert (response.applied.policy, response.ids) == expected
            assert response.applied.experiment == "home"
        code, details = refusal(stub.Rerank, request(policy_name="home"))
        assert (code, details.split(":")[0]) == (StatusCode.INVALID_ARGUMENT, "experiment_key")
        assert stub.Describe(pb.DescribeRequest()).experiments["home"].shares == {
            "default": 0.75,
            "control": 0.25,
        }

        metrics = server.metrics()
        assert metrics("slatewise_slates_total", experiment="home", policy="control") == len(control)
        assert metrics("slatewise_slates_total", experiment="home", policy="default") == len(keys) - len(
            control
        )
        assert metrics("slatewise_slates_total", experiment="") == 0
        assert metrics("slatewise_control_slates_total") == len(control)
        assert "user-" not in metrics.text + server.log_path.read_text()
