"""Known traffic in, exact figures out: from the admin port and through a real Prometheus."""

import json
import logging
import math
import re
import subprocess
import threading
import urllib.parse
import urllib.request
from types import SimpleNamespace

import numpy as np
import pytest
from grpc import StatusCode
from prometheus_client import Histogram as PeerHistogram
from prometheus_client import generate_latest

from slatewise.service.telemetry.logs import _JsonFormatter
from slatewise.service.telemetry.metrics import Metrics
from slatewise.service.telemetry.tally import Count, Histogram, HistogramBuffer
from slatewise.service.transport.status import status_of
from slatewise_client.model.slate import Measures, Note, NoteCode
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service.calls import TWINS, connected, refusal, request
from tests.support.programs import require
from tests.support.server import Metrics as Scrape
from tests.support.server import eventually, running_server

ODD_NAME = 'a "quoted"\\name\nπ'
CONFIG = {
    "policies": {
        "default": {"relevance_weight": 0.5},
        "topics": {"strategy": "calibrated", "intent_attribute": "topic", "relevance_weight": 0},
        ODD_NAME: {"relevance_weight": 1},
    }
}


@pytest.fixture(scope="module")
def busy_server():
    topics = {
        "ids": TWINS["ids"],
        "scores": TWINS["scores"],
        "attributes": {"topic": {"values": list("xxy")}},
    }
    two_missing = {**TWINS, "embeddings": {"dim": 2, "values": [1, 0, 0, 0, 0, 0]}}
    with running_server(CONFIG) as server, connected(server) as stub:
        for _ in range(10):
            stub.Rerank(request(k=2))
        stub.Rerank(request(topics, k=1, policy_name="topics", intents={"x": 3, "y": 1}))
        stub.Rerank(request(k=2, policy_name=ODD_NAME))
        batch = [request(two_missing, policy={"strategy": "msd"}), request(policy_name="free text")]
        stub.BatchRerank(pb.BatchRerankRequest(requests=batch))
        refusal(stub.Rerank, request(policy_name="free text"))
        refusal(stub.Rerank, request(policy={"strategy": "free text"}))
        yield server


def test_calls_are_counted_by_method_and_code(busy_server):
    metrics = busy_server.metrics()
    rerank = {"grpc_type": "unary", "grpc_service": "slatewise.v1.RerankService", "grpc_method": "Rerank"}
    codes = ("OK", "NotFound", "InvalidArgument")
    assert [metrics("grpc_server_handled_total", **rerank, grpc_code=code) for code in codes] == [12, 1, 1]
    assert metrics("grpc_server_started_total", **rerank) == 14
    assert metrics("grpc_server_handling_seconds_count", **rerank) == 14
    assert metrics("grpc_server_handled_total", grpc_method="BatchRerank", grpc_code="OK") == 1
    assert metrics("slatewise_batch_errors_total", grpc_code="NotFound") == 1
    assert "free text" not in metrics.text


def test_slates_are_measured_by_policy_and_strategy(busy_server):
    metrics, mmr = busy_server.metrics(), {"policy": "default", "strategy": "mmr", "experiment": ""}
    assert metrics("slatewise_slates_total", **mmr) == 10
    assert metrics("slatewise_intra_list_diversity_sum", **mmr, stage="before") == pytest.approx(0, abs=1e-5)
    assert metrics("slatewise_intra_list_diversity_sum", **mmr, stage="after") == pytest.approx(10)
    assert metrics("slatewise_relevance_retained_sum", **mmr) == pytest.approx(10 / (1 + 0.9 / math.log2(3)))
    assert [metrics("slatewise_top_k_overlap_bucket", **mmr, le=le) for le in ("0.4", "0.5")] == [0, 10]
    assert metrics("slatewise_candidates_sum", **mmr) == 30
    assert (
        metrics("slatewise_control_slates_total") == metrics("slatewise_slates_total", policy=ODD_NAME) == 1
    )
    assert metrics("slatewise_missing_vectors_total", strategy="msd") == 2
    assert metrics("slatewise_notes_total", strategy="msd", code="embeddings_missing") == 1


def test_a_measure_that_does_not_apply_is_not_observed(busy_server):
    metrics = busy_server.metrics()
    assert metrics("slatewise_intent_coverage_sum", policy="topics") == pytest.approx(0.75)
    for name in ("coverage", "divergence", "expected_value"):
        assert metrics(f"slatewise_intent_{name}_count") == 1
    assert metrics("slatewise_intra_list_diversity_count", policy="topics") == 0


def test_an_empty_slate_is_counted_but_retains_nothing_to_observe():
    with running_server(None) as server, connected(server) as stub:
        assert not stub.Rerank(request(policy={"min_score": 1e9})).indices
        metrics = server.metrics()
    assert metrics("slatewise_slates_total") == 1
    assert metrics("slatewise_relevance_retained_count") == metrics("slatewise_top_k_overlap_count") == 0


def test_every_note_is_counted_by_slate_and_unverified_candidates_one_by_one():
    metrics = Metrics()
    slate = SimpleNamespace(
        indices=[0], measures=Measures(1, 1, 1, 1), notes=[Note(code, 7, "") for code in NoteCode if code]
    )
    for _ in range(2):
        metrics.slates("home", "mmr", "").record(slate, 10, control=False, rules={})
    scrape = Scrape(generate_latest(metrics.registry).decode())
    for code in ("scores_outlying", "candidates_unverified", "slot_unfilled", "candidates_filtered"):
        assert scrape("slatewise_notes_total", code=code) == 2
    assert scrape("slatewise_unverified_candidates_total", policy="home") == 14


def test_rules_are_counted_by_their_place_in_the_config():
    def has(value):
        return {"attribute": "kind", "any_of": value}

    policy = {
        "relevance_weight": 1,
        "filters": [{"attribute": "price", "below": 10}, {"attribute": "price", "above": 0}],
        "boosts": {"when": has("new"), "add": 2},
        "slots": {"when": has("ad"), "positions": [2, 3]},
    }
    attributes = {
        "price": {"numbers": [1, 50, 60, 2, 3, 4]},
        "kind": {"values": ["old", "old", "old", "ad", "new", "free text"]},
    }
    items = {"scores": [6, 5, 4, 3, 2, 1], "attributes": attributes}
    with running_server({"policies": {"default": policy}}) as server, connected(server) as stub:
        response = stub.Rerank(request(items, k=3))
        assert response.indices == [4, 3, 0]
        assert response.rule_counts == {"filters[0]": 2, "boosts[0]": 1, "slots[0]": 1}
        muted = {"attribute": "kind", "any_of": ["free text"], "negate": True}
        assert stub.Rerank(request(items, k=3, policy={"filters": [muted]})).rule_counts["filters[2]"] == 1
        metrics = server.metrics()
    counted = {s.labels["rule"]: s.value for s in metrics.samples if s.name == "slatewise_rule_actions_total"}
    assert counted == {"filters[0]": 4, "filters[1]": 0, "boosts[0]": 2, "slots[0]": 2, "request": 1}
    assert metrics("slatewise_notes_total", policy="default", code="slot_unfilled") == 2
    assert "free text" not in metrics.text


def test_promtool_finds_nothing_to_object_to(busy_server):
    command = [require("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=busy_server.metrics().text, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_real_prometheus_scrapes_it(busy_server, tmp_path):
    job = {"job_name": "slatewise", "static_configs": [{"targets": [f"127.0.0.1:{busy_server.admin_port}"]}]}
    config, log = tmp_path / "prometheus.yml", tmp_path / "log"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}/data",
        "--web.listen-address=127.0.0.1:0",
    ]

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return [float(row["value"][1]) for row in json.load(response)["data"]["result"]]

    with log.open("wb") as output:
        prometheus = subprocess.Popen([require("prometheus"), *flags], stderr=output)
    try:
        address = eventually(lambda: re.search(r'"Listening on" .*?address=(\S+)', log.read_text()))[1]
        eventually(lambda: "Server is ready" in log.read_text())
        assert eventually(lambda: query("up")) == [1]
        after = '{stage="after", policy="default", strategy="mmr"}'
        mean = f"slatewise_intra_list_diversity_sum{after} / slatewise_intra_list_diversity_count{after}"
        assert query(mean) == pytest.approx([1])
        assert query(f"slatewise_slates_total{{policy={json.dumps(ODD_NAME)}}}") == [1]
        assert 0 < query("histogram_quantile(0.5, sum by (le) (grpc_server_handling_seconds_bucket))")[0] < 10
    finally:
        prometheus.kill()
        prometheus.wait()


def test_buffered_histograms_agree_with_prometheus_client_across_threads():
    bounds, values = [0.1, 0.5, 1], np.random.default_rng(0).integers(0, 15, (4, 20_000)) / 10
    peer, ours, count = PeerHistogram("peer", "", buckets=bounds, registry=None), Histogram(bounds), Count()
    tally = HistogramBuffer(ours, Histogram(bounds))

    def observe(row):
        for value in row:
            peer.observe(value)
            tally.add(value, None)
            count.add()

    threads = [threading.Thread(target=observe, args=[row]) for row in values.tolist()]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert tally.flush() <= count.read() + len(threads)
    assert tally.flush() == count.read() == values.size
    samples = peer.collect()[0].samples
    buckets, total = ours.read()
    assert buckets == [(sample.labels["le"], sample.value) for sample in samples if sample.labels]
    assert total == pytest.approx(values.sum())


def test_an_odd_value_cannot_wreck_a_sum():
    histogram = Histogram([1, 2], ceiling=2)
    histogram.add(np.array([0.5, -1e50, math.inf, math.nan]))
    assert histogram.read() == ([("1.0", 2), ("2.0", 3), ("+Inf", 3)], 2.5)


def test_a_bug_shows_its_text_to_neither_the_caller_nor_the_log(caplog):
    caplog.handler.setFormatter(_JsonFormatter())
    code, details = status_of(KeyError("user-42"))
    logging.getLogger("redis").warning("cannot reach redis://:hunter2@db?password=hunter2")
    assert code == StatusCode.INTERNAL
    bug, warning = map(json.loads, caplog.text.splitlines())
    assert (bug["event"], bug["exception"]) == ("internal_error", "KeyError")
    assert "user-42" not in details + caplog.text
    assert warning["message"] == "cannot reach redis://***@db?password=***"
