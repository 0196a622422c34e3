"""The log of a real server that got calls of every kind, and a way to run `compare`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from slatewise_client import Slate
from tests.decisions.logs import ITEMS, POLICIES, logging_server
from tests.service.calls import build_catalog
from tests.support.server import write_config


def random_call(random, name):
    ids = random.choice(ITEMS, 25, replace=False)
    call = {"scores": random.random(25), "ids": ids, "k": 5, "request_id": name}
    extras = [
        {},
        {"policy_name": "trial", "experiment_key": f"user-{random.integers(20)}"},
        {"ids": list(map(str, ids)), "exclude_ids": ids[:4], "history": ids[4:7]},
        {"pins": {int(ids[0]): 2}, "policy_name": "dpp"},
        {"embeddings": random.normal(size=(25, 4)), "relevance_weight": random.random()},
        {"temperature": 0.2, "seed": name},
        {"boosts": [{"when": [{"attribute": "genre", "any_of": ["1", "2"]}], "add": 0.5}]},
        {"strategy": "capacity", "intent_attribute": "genre", "intents": {"0": 0.7, "1": 0.3}},
    ]
    return call | extras[random.integers(len(extras))]


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """Single calls and batches of every kind, with the slate that the client got for each."""
    root, random = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    build_catalog(root / "items", dict(enumerate(random.normal(size=(ITEMS, 4)))), genre=np.arange(ITEMS) % 8)
    config = {
        "catalogs": {"items": {"path": str(root / "items")}},
        "policies": POLICIES,
        "experiments": {"trial": {"salt": "s", "arms": ["plain", "dpp"]}},
    }
    write_config(root / "config.yaml", config)
    calls, slates = [random_call(random, f"r{number}") for number in range(200)], []
    calls[105]["k"] = 1
    calls[105]["pins"] = {int(calls[105]["ids"][0]): 9}  # It is refused, so the rest must do without it.
    with logging_server(root / "log", root / "config.yaml") as (_, client):
        slates += [client.rerank(**call) for call in calls[:100]]
        for start in range(100, 200, 4):
            slates += client.rerank_batch(calls[start : start + 4], distinct=start < 180)
    pairs = [(call, slate) for call, slate in zip(calls, slates, strict=True) if isinstance(slate, Slate)]
    return SimpleNamespace(log=root / "log", config=config, config_path=root / "config.yaml", pairs=pairs)


@pytest.fixture
def compare(cli, tmp_path):
    """Runs `compare` on the folder "log" and these rows. Gives the figures, or the refusal."""

    def run(clicks, *flags, header="request_id,id,label"):
        labels, out = tmp_path / "clicks.csv", tmp_path / "out"
        labels.write_text("\n".join([header, *clicks]) + "\n", encoding="utf-8")
        outcome = cli("compare", tmp_path / "log", "--labels", labels, "--out", out, *flags)
        return outcome.refusal or json.loads((out / "figures.json").read_text()) | {"out": outcome.out}

    return run
