"""`decisions replay` on the log of a real server."""

import re

import numpy as np

from tests.catalog.redis_servers import RedisServer
from tests.decisions.logs import POLICIES, TWINS, logged, logging_server
from tests.service.calls import build_catalog
from tests.support.server import write_config


def test_replaying_a_log_under_its_own_config_reproduces_every_slate(cli, served):
    assert sum(bool(each.withheld) for each in logged(served.log)) > 50
    for flags in ([], ["--config", served.config_path]):
        out = cli("decisions", "replay", served.log, *flags).out
        assert out.startswith(f"0 of {len(served.pairs)} slates would change")
        assert "refused" not in out
        assert set(re.findall(r" ([-+][\d.]+)$", out, re.MULTILINE)) == {"+0.0000", "+0"}


def test_replay_tells_what_another_config_changes(cli, served, tmp_path):
    by_score = POLICIES | {"dpp": POLICIES["plain"]}
    write_config(tmp_path / "new.yaml", served.config | {"policies": by_score, "experiments": {}})
    out = cli("decisions", "replay", served.log, "--config", tmp_path / "new.yaml", "--examples", 200).out
    in_trial = sum(call.get("policy_name") == "trial" for call, _ in served.pairs)
    assert out.startswith(f"{in_trial} of {len(served.pairs)} requests would be newly refused.")
    reasons = re.findall(r"  (\d+) of '\w+', such as r\d+: policy_name: unknown name 'trial'", out)
    assert sum(map(int, reasons)) == in_trial
    examples = dict(re.findall(r"Request (r\d+),.*\n.*\n  after: +(.*)", out))
    assert f"\n{len(examples)} of {len(served.pairs) - in_trial} slates would change" in out
    assert set(examples) <= {
        call["request_id"] for call, _ in served.pairs if call.get("policy_name") == "dpp"
    }
    for call, slate in served.pairs[:100]:
        if call.get("policy_name") == "dpp":
            expected = call["ids"][1:][np.argsort(-call["scores"][1:])[:4]].tolist()
            expected.insert(1, call["ids"][0])
            replayed = examples.get(call["request_id"], str(slate.ids))
            assert list(map(int, re.findall(r"\d+", replayed))) == expected
    assert re.search(r"diversity .* -0\.\d+\n", out)
    assert re.search(r"relevance_retained .* \+0\.\d+\n", out)


def test_an_empty_slate_flatters_no_mean_of_a_replay(cli, tmp_path):
    with logging_server(tmp_path / "log", None, "--lambda", 0.1) as (_, client):
        call = {"embeddings": list(TWINS.values()), "ids": list(TWINS), "k": 2}
        kept = client.rerank([10, 9, 6, 5], **call).measures.relevance_retained
        client.rerank([4, 3, 2, 1], **call)
        client.rerank([4, 3, 2, 1], **call, exclude_ids=list(TWINS), request_id="empty")
    assert kept < 0.9
    write_config(tmp_path / "new.yaml", {"policies": {"default": {"relevance_weight": 0.1, "min_score": 5}}})
    out = cli("decisions", "replay", tmp_path / "log", "--config", tmp_path / "new.yaml").out
    assert "Empty slates: 1 before, and 2 after." in out
    assert re.search(rf"relevance_retained +{kept:.4f} +{kept:.4f}", out)
    assert re.search(r"length +1.3333 +0.6667", out)
    assert re.search("Effect: +no item was picked", cli("decisions", "show", tmp_path / "log", "empty").out)


def test_a_redis_url_finds_a_catalog_under_its_own_prefix(cli, tmp_path):
    (tmp_path / "items.csv").write_text('id,embedding\na,"[1,0]"\nb,"[1,0]"\nc,"[0.6,0.8]"\n')
    with RedisServer(tmp_path / "redis") as redis:
        cli("catalog", "load", tmp_path / "items.csv", "--redis", redis.url, "--prefix", "videos")
        catalogs = {"items": {"redis": redis.url, "prefix": "videos", "timeout": 30}}
        write_config(
            tmp_path / "c.yaml", {"catalogs": catalogs, "policies": {"default": {"catalog": "items"}}}
        )
        with logging_server(tmp_path / "log", tmp_path / "c.yaml") as (_, client):
            client.rerank([3, 2, 1], ids=list("abc"), request_id="r")
        assert "0.60 like #1" in cli("decisions", "show", tmp_path / "log", "r", "--catalog", redis.url).out
        for flags in ([], ["--config", tmp_path / "c.yaml"]):
            outcome = cli("decisions", "replay", tmp_path / "log", "--catalog", redis.url, *flags)
            assert outcome.out.startswith("0 of 1 slate ")
        gate = ("decisions", "replay", tmp_path / "log", "--config", tmp_path / "c.yaml")
        redis.client.delete(*(key for key in redis.client.scan_iter() if key != b"videos:meta"))
        assert "the catalog has none of the items that were served" in cli(*gate).out
        redis.stop()
        assert "the catalog could not be reached" in cli(*gate).refusal


def test_one_catalog_does_not_stand_for_two(cli, tmp_path):
    names = ("films", "books")
    for name in names:
        build_catalog(tmp_path / name, {f"{name}-{item}": vector for item, vector in TWINS.items()})
    config = {
        "catalogs": {name: {"path": str(tmp_path / name)} for name in names},
        "policies": {name: {"catalog": name} for name in names},
    }
    with logging_server(tmp_path / "log", config) as (_, client):
        for name in names:
            client.rerank([4, 3, 2, 1], ids=[f"{name}-{item}" for item in TWINS], policy_name=name)
    assert cli("decisions", "replay", tmp_path / "log").out.startswith("0 of 2 slates")
    refusal = cli("decisions", "replay", tmp_path / "log", "--catalog", tmp_path / "films").refusal
    assert "--catalog cannot stand for both 'films' and 'books'" in refusal
