"""`slatewise tune`: its figures against their definitions, its recommendation, and serving it."""

import hashlib
import json
import math
import statistics
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from slatewise.config.file import load_config
from slatewise_client import Client
from tests.support.reference_scores import Tier
from tests.support.server import running_server

ON_SCORES = ("--budget-on", "scores")


def figures_in(folder):
    return json.loads((folder / "figures.json").read_text())


def by_request(rows):
    requests = {}
    for row in rows:
        requests.setdefault(row["request_id"], []).append(row)
    return requests


def is_held_out(request_id):
    return hashlib.sha256(str(request_id).encode()).digest()[7] % 2 == 1


def dcg(gains):
    return sum(gain / math.log2(position + 2) for position, gain in enumerate(gains[:10]))


def defined_measures(candidates, ids):
    """Straight from the definitions in the manual."""
    slate = [next(row for row in candidates if row["id"] == item) for item in ids]
    units = [np.divide(row["embedding"], np.linalg.norm(row["embedding"])) for row in slate]
    scores = sorted((row["score"] for row in candidates), reverse=True)
    tier = Tier(scores)
    labels, ideal = (
        [row["label"] for row in slate],
        dcg(sorted((row["label"] for row in candidates), reverse=True)),
    )
    return {
        "diversity": statistics.mean(1 - a @ b for at, a in enumerate(units) for b in units[:at]),
        "relevance_retained": dcg(
            [tier.worth(row["score"], ideal) for row, ideal in zip(slate, scores, strict=False)]
        )
        / dcg([tier.worth(ideal, ideal) for ideal in scores]),
        "ndcg": dcg(labels) / ideal if ideal else None,
        "hit_rate": float(any(labels)),
        "value": sum(sorted(labels)[-2:]),
    }


def test_held_out_figures_follow_their_definitions(cli, generated, tuned):
    log = {
        name: rows
        for name, rows in by_request(pq.read_table(generated).to_pylist()).items()
        if is_held_out(name)
    }
    served = by_request(
        cli("rerank", generated, "-k", 10, "--config", tuned / "config.yaml", "--format", "jsonl").rows
    )
    after = [defined_measures(rows, [row["id"] for row in served[name]]) for name, rows in log.items()]
    before = [defined_measures(rows, [row["id"] for row in rows[:10]]) for rows in log.values()]
    figures = figures_in(tuned)
    reported = figures["recommended"]["held_out"]
    assert (figures["log"]["held_out_requests"], figures["log"]["choosing_requests"]) == (
        len(log),
        300 - len(log),
    )
    for measure in after[0]:
        pairs = [
            (old[measure], new[measure])
            for old, new in zip(before, after, strict=True)
            if old[measure] is not None
        ]
        changes = [new - old for old, new in pairs]
        change, margin = statistics.mean(changes), 1.98 * statistics.stdev(changes) / math.sqrt(len(pairs))
        found = reported[measure]
        assert found["requests"] == len(pairs)
        assert found["mean"] == pytest.approx(statistics.mean(new for _, new in pairs), abs=1e-5)
        assert found["change"] == pytest.approx(change, abs=1e-5)
        assert [found["change"] - found["low"], found["high"] - found["change"]] == pytest.approx(
            [margin] * 2, rel=0.01
        )
    shown = {row["id"] for name in log for row in served[name]}
    candidates = {row["id"] for rows in log.values() for row in rows}
    assert reported["coverage"] == {"items": len(shown), "share": len(shown) / len(candidates)}
    times = Counter(row["id"] for name in log for row in served[name])
    counts = np.array([times[item] for item in candidates])
    mean_difference = np.abs(counts[:, None] - counts).mean()
    assert reported["gini"] == pytest.approx(mean_difference / (2 * counts.mean()))


def test_the_recommendation_is_the_most_diverse_within_the_budget(tuned):
    figures = figures_in(tuned)
    within = [
        each
        for each in figures["trials"]
        if all(each[part]["relevance_retained"]["mean"] >= 0.98 for part in ("choosing", "whole_log"))
    ]
    assert 0 < len(within) < len(figures["trials"])
    assert figures["recommended"] == max(within, key=lambda each: each["choosing"]["diversity"]["mean"])
    assert len({each["policy"]["strategy"] for each in figures["trials"]}) == 7


def test_the_summary_gives_the_interval_of_the_loss(tuned):
    figures = figures_in(tuned)
    found = figures["recommended"]["held_out"]["relevance_retained"]
    loss, low, high = (f"{-found[name]:.1%}" for name in ("change", "high", "low"))
    assert f"gives up {loss} of relevance (95% interval {low} to {high})" in figures["summary"]


def test_a_second_pass_spends_most_of_the_budget(tuned):
    for strategy in ("mmr", "msd", "dpp", "ssd"):
        trials = [each for each in figures_in(tuned)["trials"] if each["policy"]["strategy"] == strategy]
        assert any(0.98 <= each["choosing"]["relevance_retained"]["mean"] < 0.985 for each in trials)
        weights = [each["policy"]["relevance_weight"] for each in trials]
        assert weights == sorted(set(weights), reverse=True)


def test_held_out_requests_take_no_part_in_the_choice(cli, generated, tmp_path):
    log = pq.read_table(generated)
    held_out = np.array([is_held_out(name) for name in log["request_id"].to_pylist()])
    scores = np.where(held_out, np.exp(3 * log["score"].to_numpy()), log["score"])
    pq.write_table(log.set_column(2, "score", pa.array(scores)), tmp_path / "other.parquet")
    for name, path in {"a": generated, "b": tmp_path / "other.parquet"}.items():
        cli("tune", path, "--out", tmp_path / name, "--strategy", "mmr")
    a, b = (figures_in(tmp_path / name)["recommended"] for name in "ab")
    assert (a["policy"], a["choosing"]) == (b["policy"], b["choosing"])
    assert a["held_out"] != b["held_out"]


def test_a_real_server_with_the_recommended_config_gives_the_offline_slates(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("sample", "log.jsonl", "--requests", 120, "--candidates", 40, "--items", "items.csv")
    cli("catalog", "build", "items.csv", "--out", "catalog")
    (tmp_path / "base.yaml").write_text("policies: {default: {caps: [{attribute: creator, max_count: 3}]}}")
    flags = ("--config", "base.yaml", "--catalog", "catalog", "--strategy", "mmr,dpp", "--budget", "5%")
    assert cli("tune", "log.jsonl", "--out", "tuned", *flags).refusal is None
    config = tmp_path / "tuned" / "config.yaml"
    assert load_config(config).policies["default"].caps[0].max_count == 3
    assert figures_in(config.parent)["log"]["items"] == 3000
    log = by_request(map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines()))
    offline = {
        policy: by_request(
            cli(
                "rerank", "log.jsonl", "-k", 10, "--config", config, "--policy", policy, "--format", "jsonl"
            ).rows
        )
        for policy in ("default", "control")
    }
    assert offline["default"] != offline["control"]
    with running_server(config) as server, Client(server.address) as client:
        for name, rows in log.items():
            call = {
                "scores": [row["score"] for row in rows],
                "ids": [row["id"] for row in rows],
                "k": 10,
                "timeout": 60,
            }
            assert client.rerank(**call).ids == [row["id"] for row in offline["default"][name]]
            arm = client.rerank(**call, policy_name="trial", experiment_key=name)
            assert arm.ids == [row["id"] for row in offline[arm.applied.policy][name]]


def test_workers_change_no_figure(cli, generated, tmp_path):
    for workers in (1, 2):
        cli("tune", generated, "--out", tmp_path / str(workers), "--lambda", 0.7, "--workers", workers)
    assert figures_in(tmp_path / "1") == figures_in(tmp_path / "2")


def test_a_request_that_a_worker_refuses_is_named(cli, write, tmp_path):
    rows = "".join(f"{at // 10},{at},{at % 10},[1 {at}]\n" for at in range(9000))
    path = write(f"request_id,id,score,embedding\n{rows}last,a,1,[1 1]\nlast,b,1,\n")
    flags = ("--workers", 2, "--strategy", "mmr", "--lambda", 0.5, "--missing-embeddings", "reject")
    assert "request 'last', from row 9001" in cli("tune", path, "--out", tmp_path / "out", *flags).refusal
    assert list((tmp_path / "out").iterdir()) == []


def test_it_says_so_when_nothing_beats_top_k(cli, write, tmp_path):
    rows = "".join(f"{at // 5},{at},{at % 5},[1 2]\n" for at in range(500))
    outcome = cli("tune", write(f"request_id,id,score,embedding\n{rows}"), "--out", tmp_path, "-k", 3)
    assert outcome.out.startswith("Keep top-k")
    assert figures_in(tmp_path)["recommended"] is None
    assert "ndcg" not in figures_in(tmp_path)["top_k"]["held_out"]
    assert load_config(tmp_path / "config.yaml").policies["default"].relevance_weight == 1


def test_it_says_so_when_nothing_fits_the_budget(cli, generated, tmp_path):
    outcome = cli("tune", generated, "--out", tmp_path, "--budget", "0.01%", "--lambda", "0.2", *ON_SCORES)
    assert "more relevance than the budget of 0.01%" in outcome.out
    assert list(yaml.safe_load((tmp_path / "config.yaml").read_text())["policies"]) == ["default"]


@pytest.mark.parametrize(("budget", "weight", "relaxed"), [("100%", 0.1, False), ("0%", None, True)])
def test_notes_are_those_of_the_policy_to_serve(cli, write, tmp_path, budget, weight, relaxed):
    """After a, score order takes b, which bars both others by a cap. A low λ takes c, and then d."""
    items = ["a,4,[1 0 0],w,w", "b,3,[1 0 0],x,y", "c,2,[0 1 0],x,u", "d,1,[0 0 1],v,y"]
    rows = "".join(f"{request},{item}\n" for request in range(50) for item in items)
    caps = [{"attribute": name, "max_count": 1, "soft": True} for name in ("brand", "genre")]
    config = write(yaml.safe_dump({"policies": {"default": {"caps": caps}}}), "start.yaml")
    flags = ["--config", config, "-k", 3, "--strategy", "mmr", "--lambda", "0.99,0.1", "--budget", budget]
    flags += ["--label-column", ""]
    log = write(f"request_id,id,score,embedding,brand,genre\n{rows}")
    outcome, figures = cli("tune", log, "--out", tmp_path, *flags), figures_in(tmp_path)
    assert (figures["recommended"] and figures["recommended"]["policy"]["relevance_weight"]) == weight
    assert [note.split(";")[0] for note in figures["notes"]] == ["cap_relaxed in 50 requests"] * relaxed
    assert ("Note: cap_relaxed" in outcome.out) == relaxed


def test_coverage_of_a_catalog_counts_only_its_own_items(cli, write, tmp_path):
    items = write("id,embedding\na,[1 0]\nb,[0 1]\nc,[1 1]\nd,[1 2]\n", "items.csv")
    cli("catalog", "build", items, "--out", tmp_path / "catalog")
    rows = "".join(f"{at},a,3\n{at},b,2\n{at},new-{at},1\n" for at in range(40))
    path = write(f"request_id,id,score\n{rows}")
    cli("tune", path, "--catalog", tmp_path / "catalog", "--out", tmp_path, "--strategy", "mmr")
    assert figures_in(tmp_path)["top_k"]["held_out"]["coverage"] == {"items": 2, "share": 0.5}


@pytest.mark.parametrize("first", [0, 1])
def test_a_repeated_id_is_one_item_with_the_best_of_its_labels(cli, write, tmp_path, first):
    request = "{0},a,9,[1 0],{1}\n{0},b,8,[0 1],0\n{0},a,7,[1 0],1\n"
    rows = "".join(request.format(at, first) for at in range(40))
    cli("tune", write(f"request_id,id,score,embedding,label\n{rows}"), "--out", tmp_path, "--strategy", "mmr")
    found = figures_in(tmp_path)["top_k"]["held_out"]
    assert (found["ndcg"]["mean"], found["hit_rate"]["mean"]) == (1, 1)


def test_a_fall_in_hit_rate_is_a_caution(cli, write, tmp_path):
    request = "{0},a,9,[1 0],0\n{0},b,8,[1 0],1\n{0},c,7.9,[0 1],\n{0},d,0,[1 0],0\n"
    path = write("request_id,id,score,embedding,label\n" + "".join(map(request.format, range(50))))
    said = cli("tune", path, "--out", tmp_path, "-k", 2, "--strategy", "mmr", *ON_SCORES).out
    assert "Caution: Hit rate falls from 100.0% to 0.0%" in said
    assert "Caution: Only " in said


def near_tie_log(write, liked, requests=400):
    """Top-k shows a and b, and any diverse slate a and c. `liked` gives a request's liked item."""
    items = {"a": "9,[1 0]", "b": "8,[1 0]", "c": "7.99,[0 1]", "d": "0,[1 0]"}
    rows = (
        f"{request},{item},{cells},{int(item == liked(request))}\n"
        for request in range(requests)
        for item, cells in items.items()
    )
    return write("request_id,id,score,embedding,label\n" + "".join(rows))


def test_with_labels_the_budget_limits_ndcg_however_little_score_is_lost(cli, write, tmp_path):
    log = near_tie_log(write, lambda request: "b" if request % 4 == 0 else "a")
    flags = ("--out", tmp_path, "-k", 2, "--strategy", "mmr", "--lambda", "0.5,0.7")
    assert "Every policy gives up more nDCG than the budget of 2%" in cli("tune", log, *flags).out
    assert (figures_in(tmp_path)["budget_on"], figures_in(tmp_path)["recommended"]) == ("labels", None)
    assert cli("tune", log, *flags, "--budget", "30%").out.startswith("Use mmr")
    assert cli("tune", log, *flags, *ON_SCORES).out.startswith("Use mmr")


def test_a_policy_that_the_held_out_half_shows_to_be_over_budget_is_rejected(cli, write, tmp_path):
    log = near_tie_log(write, lambda request: "b" if is_held_out(request) else "a")
    said = cli("tune", log, "--out", tmp_path, "-k", 2, "--strategy", "mmr", "--lambda", 0.5).out
    assert "was rejected: on the held-out half it gives up 100.0% of nDCG" in said
    assert figures_in(tmp_path)["recommended"] is None


def test_a_rejected_policy_gives_way_to_one_that_fits_on_both_halves(cli, write, tmp_path):
    """After a, λ = 0.9 takes c and λ = 0.1 takes d. Held-out users like c."""
    items = ["a,9,[1 0]", "b,8,[1 0]", "c,7.99,[1 1]", "d,0,[0 1]"]
    rows = "".join(
        f"{request},{item},{int(item[0] == 'a' or (item[0] in 'bc' and is_held_out(request)))}\n"
        for request in range(400)
        for item in items
    )
    log = write(f"request_id,id,score,embedding,label\n{rows}")
    said = cli("tune", log, "--out", tmp_path, "-k", 2, "--strategy", "mmr", "--lambda", "0.9,0.01").out
    assert said.startswith("Use mmr at λ = 0.9.")
    assert "Caution: The first choice, mmr at λ = 0.01, was rejected" in said


def test_it_says_so_when_there_are_too_few_labels_to_tell(cli, write, tmp_path):
    log = near_tie_log(write, lambda request: "a" if request < 20 else None)
    said = cli("tune", log, "--out", tmp_path, "-k", 2, "--strategy", "mmr").out
    assert said.startswith("Keep top-k: this log is too small to tell")


def test_it_says_so_when_there_was_nothing_to_choose_from(cli, generated, tmp_path):
    said = cli("tune", generated, "--out", tmp_path, "-k", 40, "--strategy", "mmr", "--lambda", 0.7).out
    assert "there was nothing to choose from.\nNo request has more than 40 candidates" in said


@pytest.mark.parametrize(("column", "cells"), [("clicked", "01"), ("y", ["False", "True"]), ("Rating", "25")])
def test_without_labels_it_names_the_columns_that_may_hold_them(cli, write, tmp_path, column, cells):
    rows = "".join(f"{at // 4},{at},{at % 4},[1 {at % 3}],{at},{cells[at % 2]}\n" for at in range(80))
    log = write(f"request_id,id,score,embedding,price,{column}\n{rows}")
    flags = ("--out", tmp_path, "-k", 2, "--strategy", "mmr", "--lambda", 0.7)
    advice = f"if they are in '{column}', name that column with --label-column"
    assert (
        f"Note: no labels were found, so the budget limits scores; {advice}" in cli("tune", log, *flags).out
    )
    assert advice in cli("tune", log, *flags, "--budget-on", "labels").refusal
    assert "no labels" not in cli("tune", log, *flags, "--label-column", column).out
    assert "no labels" not in cli("tune", log, *flags, "--label-column", "").out


@pytest.mark.parametrize(
    ("objective", "figure"), [("intent_coverage", "mean"), ("catalog_coverage", "items")]
)
def test_the_objective_is_what_is_raised(cli, write, tmp_path, objective, figure):
    """After a, λ = 0.7 takes the request's own item, of a new genre, and λ = 0.01 the most unlike item."""
    request = "{0},a,9,[1 0],x\n{0},b,8,[1 0],x\n{0},own-{0},7.9,[1 1],y\n{0},d,0,[0 1],x\n"
    log = write("request_id,id,score,embedding,genre\n" + "".join(map(request.format, range(50))))
    flags = ("--out", tmp_path, "-k", 2, "--strategy", "mmr", "--lambda", "0.7,0.01", "--budget", 1)
    flags += ("--intent-attribute", "genre")
    assert cli("tune", log, *flags).out.startswith("Use mmr at λ = 0.01.")
    assert cli("tune", log, *flags, "--objective", objective).out.startswith("Use mmr at λ = 0.7.")
    figures, measure = figures_in(tmp_path), objective.removeprefix("catalog_")
    before, after = (figures[which]["held_out"][measure][figure] for which in ("top_k", "recommended"))
    assert after > before


def test_worse_exposure_is_a_caution(cli, write, tmp_path):
    request = "{0},a,9,[1 0]\n{0},own-{0},8,[1 0]\n{0},odd,7.9,[0 1]\n{0},d,0,[1 0]\n"
    log = write("request_id,id,score,embedding\n" + "".join(map(request.format, range(50))))
    said = cli("tune", log, "--out", tmp_path, "-k", 2, "--strategy", "mmr").out
    assert "Caution: Catalog coverage falls" in said
    assert "Caution: Exposure is less even" in said


@pytest.mark.parametrize("name", ["config.yaml", "report.html", "figures.json", "chart.png", "chart.svg"])
def test_only_its_own_output_is_replaced_without_force(cli, generated, write, tmp_path, name):
    own = write("policies: {mine: {}}", name)
    flags = ["--out", tmp_path, "--strategy", "mmr", "--lambda", 0.7]
    if name.startswith("chart"):
        flags += ["--picture", own]
    assert "--force" in cli("tune", generated, *flags).refusal
    assert (list(tmp_path.iterdir()), own.read_text()) == ([own], "policies: {mine: {}}")
    assert cli("tune", generated, *flags, "--force").refusal is None
    assert cli("tune", generated, *flags).refusal is None


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("id,score,embedding\na,1,[1]\n", [], "--request-column"),
        ("request_id,id,score,embedding\n1,a,1,[1]\n", [], "1 request: too few"),
        ("request_id,id,score,embedding\n", [], "0 requests: too few"),
        (
            "request_id,id,score,embedding\n" + "".join(f"{at},a,1,[1]\n" for at in range(30)),
            [],
            "cannot be measured",
        ),
        (
            "request_id,id,score,label\n1,a,1,-1\n",
            [],
            "column 'label', row 1 (line 2): '-1' must be 0 or more",
        ),
        ("", ["--budget", 2], "written as 0.02 or as 2%"),
        ("", ["--objective", "intent_coverage"], "needs --intent-attribute"),
        ("", ["--lambda", 1], "1 is top-k"),
        ("", ["--strategy", "best"], "valid names"),
        ("", ["--strategy", "capacity"], "intent_attribute: required"),
    ],
)
def test_what_cannot_be_tuned_is_refused(cli, write, tmp_path, content, flags, message):
    assert message in cli("tune", write(content), "--out", tmp_path / "out", *flags).refusal


def test_the_config_that_it_starts_from_is_never_overwritten(cli, generated, write, tmp_path):
    config = write("policies: {other: {}}", "config.yaml")
    assert "would overwrite" in cli("tune", generated, "--config", config, "--out", tmp_path).refusal


def test_a_generated_log_is_labelled_everywhere_and_repeatable(cli, generated, tuned, tmp_path):
    assert set(pq.read_table(generated)["generated_by"].to_pylist()) == {"slatewise sample"}
    assert figures_in(tuned)["log"]["generated"] is True
    assert "generated" in (tuned / "config.yaml").read_text()
    cli("sample", tmp_path / "again.parquet", "--requests", 300, "--candidates", 40, "--dim", 16)
    assert pq.read_table(tmp_path / "again.parquet") == pq.read_table(generated)
