"""`decisions show`, `export` and `replay`, and `tune`, on the log of a real server."""

import csv
import json
import re
import shutil
import stat
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from slatewise import Policy
from slatewise_client import Slate
from tests.catalog.redis_servers import RedisServer
from tests.decisions.logs import logged, logging_server
from tests.service.calls import build_catalog
from tests.support.server import write_config

ITEMS = 60
POLICIES = {
    "default": {"catalog": "items", "caps": [{"attribute": "genre", "max_count": 2}]},
    "plain": {"catalog": "items", "relevance_weight": 1},
    "dpp": {"catalog": "items", "strategy": "dpp", "relevance_weight": 0.4},
}
TWINS = {"a": [1, 0], "b": [1, 0], "c": [0.6, 0.8], "d": [0, 1]}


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


@pytest.fixture(scope="module")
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


def test_replaying_a_log_under_its_own_config_reproduces_every_slate(cli, served):
    assert sum(bool(each.withheld) for each in logged(served.log)) > 50
    for flags in ([], ["--config", served.config_path]):
        out = cli("decisions", "replay", served.log, *flags).out
        assert out.startswith(f"0 of {len(served.pairs)} slates would change")
        assert "refused" not in out
        assert set(re.findall(r" ([-+][\d.]+)$", out, re.MULTILINE)) == {"+0.0000"}


def test_replay_tells_what_another_config_changes(cli, served, tmp_path):
    by_score = POLICIES | {"dpp": POLICIES["plain"]}
    write_config(tmp_path / "new.yaml", served.config | {"policies": by_score, "experiments": {}})
    out = cli("decisions", "replay", served.log, "--config", tmp_path / "new.yaml", "--examples", 200).out
    in_trial = sum(call.get("policy_name") == "trial" for call, _ in served.pairs)
    assert (
        f"{in_trial} requests would be refused:\n  {in_trial} with: policy_name: unknown name 'trial'" in out
    )
    examples = dict(re.findall(r"Request (r\d+),.*\n.*\n  replayed: (.*)", out))
    assert out.startswith(f"{len(examples)} of {len(served.pairs)} slates")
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


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.jsonl"])
def test_export_has_a_private_row_for_each_candidate(cli, served, tmp_path, name):
    for _ in range(2):  # It may replace its own output.
        assert cli("decisions", "export", served.log, "--out", tmp_path / name).refusal is None
    assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
    with (tmp_path / name).open() as file:
        read = {".csv": csv.DictReader, ".jsonl": lambda file: map(json.loads, file)}.get(name[3:])
        rows = list(read(file)) if read else pq.read_table(tmp_path / name).to_pylist()
    assert (
        " ".join(rows[0]) == "request_id id score position policy experiment experiment_key probability time"
    )
    assert len(rows) == 25 * len(served.pairs)
    for number, (call, slate) in enumerate(served.pairs):
        own = rows[25 * number : 25 * (number + 1)]
        assert [row["id"] for row in own] == list(map(str, call["ids"]))
        assert [float(row["score"]) for row in own] == call["scores"].tolist()
        shown = sorted((int(row["position"]), row["id"]) for row in own if row["position"])
        assert shown == list(enumerate(map(str, slate.ids), 1))
        drawn = {row["id"]: float(row["probability"]) for row in own if row["probability"]}
        chances = slate.probabilities.tolist() if "seed" in call else [1] * len(slate)
        assert drawn == dict(zip(map(str, slate.ids), chances, strict=True))
        assert {(row["request_id"], row["policy"], row["experiment_key"] or None) for row in own} == {
            (call["request_id"], slate.applied.policy, call.get("experiment_key"))
        }


def test_export_spares_a_users_file_and_takes_a_period(cli, served, tmp_path):
    out = tmp_path / "mine.csv"
    out.write_text("id,score\n")
    assert "--force" in cli("decisions", "export", served.log, "--out", out).refusal
    cli("decisions", "export", served.log, "--out", out, "--force", "--until", "2020-01-01")
    assert len(out.read_text().splitlines()) == 1


def test_show_outlives_the_config_and_says_what_a_new_catalog_hides(cli, tmp_path):
    build_catalog(tmp_path / "items", TWINS)
    with logging_server(tmp_path / "log", None, "--catalog", tmp_path / "items", "--lambda", 0.3) as (
        _,
        client,
    ):
        call = {"scores": [10, 9, 1, 0], "ids": list(TWINS), "k": 3, "pins": {"c": 3}}
        client.rerank(**call, request_id="r\x1b[2J", experiment_key="ann")
        client.rerank(**call, request_id="explained", explain=True)

    def show(name="r\x1b[2J"):
        return cli("decisions", "show", tmp_path / "log", name).out

    out = show()
    assert re.search(r"Request: +r\\x1b\[2J\nServed: .* UTC\nUser: +ann\nPolicy: .* mmr at λ = 0.3\n", out)
    assert re.search(
        r"1 +1 +a +10 .* best gain *\n +2 +\d +d +0 .* best gain, 0.00 like #1 *\n.* c .*pin, 0.80 like #2",
        out,
    )
    assert "Note" not in out
    write_config(tmp_path / "same.yaml", {"policies": {"default": {"relevance_weight": 0.3}}})
    flags = ("--config", tmp_path / "same.yaml", "--catalog", tmp_path / "items")
    assert re.match(r"0 of 2 slates .*\n\nmean", cli("decisions", "replay", tmp_path / "log", *flags).out)
    build_catalog(tmp_path / "items", TWINS | {"e": [1, 1]})
    assert "0.80 like #2" in show()
    assert "similarities are today's" in show()
    build_catalog(tmp_path / "items", TWINS | {"b": [0, 1]})
    assert "can no longer be told: the catalog is now version" in show()
    shutil.rmtree(tmp_path / "items")
    assert "can no longer be told: a catalog cannot be opened" in show()
    assert re.search(r"1 +1 +a +10 .*\n +2 +4 +d +0 .*\n +3 +3 +c +1 .* pin *\n", show())
    assert "0.80 like #2" in show("explained")
    assert "--catalog" in cli("decisions", "replay", tmp_path / "log").refusal
    assert "no slate has the request id 'x'" in cli("decisions", "show", tmp_path / "log", "x").refusal


def test_show_gives_a_draws_probability_and_a_picks_boost(cli, served):
    call, slate = next(pair for pair in served.pairs if "seed" in pair[0])
    out = cli("decisions", "show", served.log, call["request_id"]).out
    assert re.search(rf" 1 +\d+ +{slate.ids[0]} .* {slate.probabilities[0]:.3g} +temperature", out)
    call, _ = next(pair for pair in served.pairs if "boosts" in pair[0])
    assert "boost +0.5" in cli("decisions", "show", served.log, call["request_id"]).out


def test_show_prints_rules_as_a_config_takes_them(cli, served):
    call, _ = next(pair for pair in served.pairs if "boosts" in pair[0])
    out = cli("decisions", "show", served.log, call["request_id"]).out
    facts = dict(re.findall(r"^(Settings|Overrides): +(.*)", out, re.MULTILINE))
    assert '"attribute": "genre"' in facts["Settings"]
    for name, written in (("Settings", POLICIES["default"]), ("Overrides", {"boosts": call["boosts"]})):
        assert Policy.from_mapping(yaml.safe_load(f"{{{facts[name]}}}")) == Policy.from_mapping(written)


def test_an_empty_slate_flatters_no_mean_of_a_replay(cli, tmp_path):
    with logging_server(tmp_path / "log", None, "--lambda", 0.1) as (_, client):
        call = {"embeddings": list(TWINS.values()), "ids": list(TWINS), "k": 2}
        kept = client.rerank([10, 9, 6, 5], **call).measures.relevance_retained
        client.rerank([4, 3, 2, 1], **call)
        client.rerank([4, 3, 2, 1], **call, exclude_ids=list(TWINS), request_id="empty")
    assert kept < 0.9
    write_config(tmp_path / "new.yaml", {"policies": {"default": {"relevance_weight": 0.1, "min_score": 5}}})
    out = cli("decisions", "replay", tmp_path / "log", "--config", tmp_path / "new.yaml").out
    assert "Empty slates: 1 as served, and 2 as replayed." in out
    assert re.search(rf"relevance_retained +{kept:.4f} +{kept:.4f}", out)
    assert re.search(r"length +1.3333 +0.6667", out)
    assert re.search("Effect: +no item was picked", cli("decisions", "show", tmp_path / "log", "empty").out)


def test_a_folder_without_a_log_is_refused(cli, tmp_path):
    assert "holds no decision log" in cli("decisions", "replay", tmp_path).refusal
    assert "No such file" in cli("decisions", "replay", tmp_path / "missing").refusal


def tuned(cli, source, out, *flags):
    outcome = cli("tune", source, "--out", out, "-k", 5, "--strategy", "mmr", "--lambda", 0.7, *flags)
    assert outcome.refusal is None
    return json.loads((out / "figures.json").read_text())


def test_tune_reads_the_folder_as_it_would_the_same_table(cli, tmp_path):
    random, rows = np.random.default_rng(1), []
    with logging_server(tmp_path / "log") as (_, client):
        for _ in range(40):
            scores, vectors = random.random(12), random.normal(size=(12, 3)).astype(np.float32)
            columns = {"genre": [[f"g{at % 3}", "x"] for at in range(12)], "label": ["1"] * 12}
            client.rerank(
                scores, vectors, ids=range(12), attributes=columns, exclude_ids=[0], history=[1], k=5
            )
            rows.append({"id": range(2, 12), "score": scores[2:], "embedding": vectors[2:].tolist()})
    names = [each.place for each in logged(tmp_path / "log")]
    parts = [
        pa.table(row | {"request_id": [name] * 10, "genre": columns["genre"][2:]})
        for name, row in zip(names, rows, strict=True)
    ]
    pq.write_table(pa.concat_tables(parts), tmp_path / "same.parquet")
    ours, same = (
        tuned(cli, tmp_path / source, tmp_path / "out", "--intent-attribute", "genre")
        for source in ("log", "same.parquet")
    )
    for measure in ("diversity", "relevance_retained", "intent_coverage"):
        assert ours["trials"][0]["held_out"][measure] == pytest.approx(same["trials"][0]["held_out"][measure])
    assert (ours["budget_on"], ours["log"]["name"]) == ("scores", "log")
    refusal = cli("tune", tmp_path / "log", "--out", tmp_path / "out", "--budget-on", "labels").refusal
    assert "clicks exist only for the items that were shown" in refusal


def test_tune_takes_the_requests_of_its_policy_and_the_catalog_that_served_them(cli, served, tmp_path):
    def requests(*flags):
        log = tuned(cli, served.log, tmp_path, *flags)["log"]
        assert log["items"] == ITEMS
        return log["choosing_requests"] + log["held_out_requests"]

    names = [call.get("policy_name") for call, _ in served.pairs]
    assert requests() == names.count(None)
    assert requests("--config", served.config_path, "--policy", "plain") == names.count("trial")


def test_distances_stay_distances_in_show_and_tune(cli, tmp_path):
    random = np.random.default_rng(2)
    build_catalog(tmp_path / "items", dict(enumerate(random.normal(size=(8, 3)))))
    with logging_server(tmp_path / "log", None, "--catalog", tmp_path / "items") as (_, client):
        for name in range(30):
            distances = np.arange(8) + random.random(8) / 2
            client.rerank(distances, ids=range(8), lower_is_better=True, exclude_ids=[7], request_id=name)
    assert tuned(cli, tmp_path / "log", tmp_path / "out")["top_k"]["policy"]["lower_is_better"]
    shutil.rmtree(tmp_path / "items")
    assert re.search(r"\n +1 +1 +0 ", cli("decisions", "show", tmp_path / "log", "0").out)


def test_a_request_with_a_query_is_shown_exported_and_replayed(cli, tmp_path):
    with logging_server(tmp_path / "log") as (_, client):
        client.rerank(None, list(TWINS.values()), query=[0, 1], k=2, relevance_weight=1, request_id="q")
    assert re.search(r"\n +2 +2 +2 +0.8 ", cli("decisions", "show", tmp_path / "log", "q").out)
    assert cli("decisions", "replay", tmp_path / "log").out.startswith("0 of 1 slate ")
    cli("decisions", "export", tmp_path / "log", "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["position"].to_pylist() == [None, None, 2, 1]


def test_clicks_joined_to_an_export_do_not_steer_tune(cli, served, tmp_path):
    cli("decisions", "export", served.log, "--out", tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    pq.write_table(table.append_column("label", table["position"].is_valid()), tmp_path / "out.parquet")
    figures = tuned(cli, tmp_path / "out.parquet", tmp_path, "--config", served.config_path)
    assert figures["budget_on"] == "scores"
    assert "ndcg" not in figures["top_k"]["held_out"]


def test_tune_goes_by_the_usual_request_and_not_by_a_first_trial(cli, tmp_path):
    random = np.random.default_rng(3)
    with logging_server(tmp_path / "log") as (_, client):
        client.rerank([1, 2, 3], np.eye(3), k=2, lower_is_better=True)
        for number in range(42):
            odd = {20: {"lower_is_better": True}, 30: {"embeddings": np.eye(12)}}.get(number, {})
            client.rerank(random.random(12), **{"embeddings": random.normal(size=(12, 4)), "k": 7} | odd)
    outcome = cli("tune", tmp_path / "log", "--out", tmp_path / "out", "--strategy", "mmr", "--lambda", 0.7)
    assert "left out: 3 requests with another catalog, size of vectors or direction" in outcome.out
    figures = json.loads((tmp_path / "out" / "figures.json").read_text())
    assert figures["log"]["choosing_requests"] + figures["log"]["held_out_requests"] == 40
    assert figures["k"] == 7
    assert "lower_is_better" not in figures["top_k"]["policy"]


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
