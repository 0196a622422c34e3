"""`decisions show` and `export` on the log of a real server."""

import csv
import json
import re
import shutil
import stat

import pyarrow.parquet as pq
import pytest
import yaml

from slatewise import Policy
from tests.decisions.logs import POLICIES, TWINS, logged, logging_server
from tests.service.calls import build_catalog
from tests.support.server import write_config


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
    assert re.match(r"0 of 2 slates .*\n\nPolicy", cli("decisions", "replay", tmp_path / "log", *flags).out)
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


def test_a_folder_without_a_log_is_refused(cli, tmp_path):
    assert "holds no decision log" in cli("decisions", "replay", tmp_path).refusal
    assert "No such file" in cli("decisions", "replay", tmp_path / "missing").refusal


def test_a_request_with_a_query_is_shown_exported_and_replayed(cli, tmp_path):
    with logging_server(tmp_path / "log") as (_, client):
        client.rerank(None, list(TWINS.values()), query=[0, 1], k=2, relevance_weight=1, request_id="q")
    assert re.search(r"\n +2 +2 +2 +0.8 ", cli("decisions", "show", tmp_path / "log", "q").out)
    assert cli("decisions", "replay", tmp_path / "log").out.startswith("0 of 1 slate ")
    cli("decisions", "export", tmp_path / "log", "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["position"].to_pylist() == [None, None, 2, 1]


def test_slates_without_their_requests_are_still_shown_and_exported(cli, tmp_path):
    call = {"scores": [4, 3, 2, 1], "embeddings": list(TWINS.values()), "ids": list(TWINS), "k": 2}
    with logging_server(tmp_path / "log", None, "--decision-log-candidates", 0.5) as (_, client):
        slates = {
            f"r{at}": client.rerank(**call, request_id=f"r{at}", temperature=at % 2, seed=at)
            for at in range(40)
        }
    whole = {each.request_id for each in logged(tmp_path / "log")}
    assert 5 < len(whole) < 35
    cli("decisions", "export", tmp_path / "log", "--out", tmp_path / "out.parquet")
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    for name, slate in slates.items():
        own = [row for row in rows if row["request_id"] == name]
        assert [row["score"] for row in own] == ([4, 3, 2, 1] if name in whole else [None, None])
        shown = sorted((row["position"], row["id"], row["probability"]) for row in own if row["position"])
        assert shown == list(zip((1, 2), slate.ids, slate.probabilities.tolist(), strict=True))

    name = min(set(slates) - whole)
    out = cli("decisions", "show", tmp_path / "log", name).out
    assert re.search(r"1 +{} *\n +2 +{} *\n".format(*slates[name].ids), out)
    assert "The log has no request for this slate" in out
    for path in (tmp_path / "log").glob("*.requests"):
        path.unlink()
    for command in (["decisions", "replay"], ["tune", "--out", tmp_path / "tuned"]):
        assert "holds slates, but no whole requests" in cli(*command, tmp_path / "log").refusal
