"""`tune` on the log of a real server."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.decisions.logs import ITEMS, logged, logging_server
from tests.service.calls import build_catalog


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
