"""`rerank` and `tune` under conditions, boosts, slots and draws."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import yaml

import slatewise
from slatewise import Policy
from slatewise.config.file import load_config

RULES = {
    "filters": [{"attribute": "price", "at_most": 0.9}],
    "boosts": [
        {"attribute": "price", "add": 0.3},
        {"when": {"attribute": "brand", "any_of": 2}, "multiply": 2},
    ],
    "repeat_penalties": [{"attribute": "brand", "penalty": 0.1}],
    "slots": [{"when": {"attribute": "ad", "any_of": True}, "positions": 2, "every": 4}],
    "caps": [{"when": {"attribute": "price", "above": 0.7}, "max_count": 2}],
    "quotas": [{"when": {"attribute": "price", "below": 0.3}, "min_share": 0.25}],
    "temperature": 0.05,
}
ATTRIBUTES = ["price", "brand", "ad"]


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    items = pd.DataFrame(
        {
            "id": range(200),
            "embedding": rng.normal(size=(200, 4)).astype(np.float32).tolist(),
            "price": np.where(rng.random(200) < 0.1, np.nan, rng.random(200)),
            "brand": rng.integers(6, size=200),
            "ad": rng.random(200) < 0.2,
        }
    )
    requests = [items.sample(30, random_state=at).assign(request_id=f"r{at}") for at in range(300)]
    return pd.concat(requests, ignore_index=True).assign(score=rng.random(9000))


@pytest.fixture
def by_id(cli, log, write, tmp_path):
    """The arguments for a log of ids and scores, and a catalog of the rest."""
    log.drop_duplicates("id")[["id", "embedding", *ATTRIBUTES]].to_parquet(tmp_path / "items.parquet")
    assert cli("catalog", "build", tmp_path / "items.parquet", "--out", tmp_path / "catalog").refusal is None
    table = write(log[["request_id", "id", "score"]].to_csv(index=False), "ids.csv")
    return table, "--catalog", tmp_path / "catalog"


def config(write, policy):
    return "--config", write(yaml.safe_dump({"policies": {"default": policy}}), "config.yaml")


@pytest.mark.parametrize("source", ["csv", "parquet", "catalog"])
def test_rerank_gives_the_librarys_slates_seeded_by_request_id(cli, log, by_id, write, source):
    table = write(log.to_csv(index=False) if source == "csv" else log.to_parquet(), f"log.{source}")
    given = by_id if source == "catalog" else [table]
    rows = pd.read_csv(io.StringIO(cli("rerank", *given, "-k", 8, "--explain", *config(write, RULES)).out))
    for name in ("r0", "r150", "r299"):
        own, picks = log[log.request_id == name], rows[rows.request_id == name]
        arguments = {"ids": own.id, "attributes": own[ATTRIBUTES], "seed": name, "explain": True}
        slate = slatewise.rerank(own.score, own.embedding.tolist(), k=8, **arguments, **RULES)
        assert picks.id.tolist() == slate.ids
        assert picks.probability.tolist() == pytest.approx(slate.probabilities, abs=1e-4)
        assert picks.boost.tolist() == pytest.approx([why.boost for why in slate.explanations])


def test_a_table_of_one_request_draws_the_same_slate_each_time(cli, log, write):
    table = write(log[:30].drop(columns="request_id").to_csv(index=False))
    drawn = [cli("rerank", table, "--temperature", temperature).out for temperature in (1, 1, 0)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_tune_keeps_the_rules_and_workers_change_no_figure(cli, by_id, write, tmp_path):
    flags = ("-k", 8, "--strategy", "mmr", "--lambda", "0.9,0.5", "--budget", "20%", *config(write, RULES))
    for workers in (1, 2):
        assert not cli("tune", *by_id, *flags, "--out", tmp_path / str(workers), "--workers", workers).refusal
    one, two = (json.loads(next((tmp_path / name).glob("*.json")).read_text()) for name in "12")
    assert one == two
    assert one["recommended"]
    tuned = load_config(tmp_path / "2/config.yaml").policies["default"]
    assert (tuned.rules, tuned.temperature) == (Policy(**RULES).rules, 0.05)


@pytest.mark.parametrize("command", ["rerank", "tune"])
@pytest.mark.parametrize(
    ("attribute", "message"),
    [("size", "filters[0]: needs numbers, but 'size' of "), ("prise", "'prise']: filters[0] needs it")],
)
def test_a_bound_on_text_or_on_no_column_is_refused_by_rule(
    cli, log, write, tmp_path, command, attribute, message
):
    table = write(log.assign(size=[*range(8999), "XL"]).to_csv(index=False))
    policy = config(write, {"filters": {"attribute": attribute, "above": 1}})
    assert message in cli(command, table, *policy, "--out", tmp_path / "out.csv").refusal


def test_config_check_refuses_a_bound_on_a_catalogs_text_and_counts_the_rules(cli, by_id, write):
    def check(policy):
        sections = {
            "catalogs": {"c": {"path": str(by_id[-1])}},
            "policies": {"home": policy | {"catalog": "c"}},
        }
        return cli("config", "check", write(yaml.safe_dump(sections), "config.yaml"))

    assert "1 filters, 2 boosts, 1 repeat_penalties, 1 slots, temperature 0.05" in check(RULES).out
    refusal = check({"boosts": {"attribute": "ad", "add": 1}}).refusal
    assert "policies.home.boosts[0]: needs numbers, but 'ad' of the catalog has the text" in refusal
