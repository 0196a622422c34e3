"""What a server records, and what it does when the disk is slow or fails."""

import gzip
import json
import re
import resource
import stat
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest

import slatewise
from slatewise.config.file import Config
from slatewise.decisions.reading import DecisionFolder
from slatewise.engine.limits import Budget
from slatewise.service.decision_log import recorder
from slatewise.service.decision_log.files import RotatingFiles
from slatewise.service.options import ServerOptions
from slatewise.service.routes import Routes
from slatewise.service.served import Served
from slatewise.service.telemetry.metrics import Metrics
from slatewise_client import Client, InvalidInput
from slatewise_client.v1 import rerank_pb2 as pb
from tests.decisions.logs import logged, logged_slates, logging_server
from tests.service.calls import connected, heavy, request, under_load
from tests.support.programs import ROOT
from tests.support.server import eventually, running_server, write_config

SCORES = np.linspace(1, 0, 2000)


def test_the_log_holds_the_call_as_it_was_and_only_its_owner_can_read_it(tmp_path):
    asked = request(k=2, request_id="r1", experiment_key="ann")
    with logging_server(tmp_path / "log") as (server, client), connected(server) as stub:
        answered = stub.Rerank(asked)
        with pytest.raises(InvalidInput):
            client.rerank([1, 2], ids=["a", "b"], pins={"c": 1}, request_id="refused")
    (decision,) = logged(tmp_path / "log")
    assert (decision.request_id, decision.experiment_key) == ("r1", "ann")
    assert (decision.asked, decision.answered) == (asked, answered)
    (slate,) = logged_slates(tmp_path / "log")
    assert (slate["request_id"], slate["experiment_key"], slate["slate_id"]) == ("r1", "ann", decision.place)
    assert slate["time"].timestamp() == pytest.approx(decision.time / 1e9, abs=1e-5)
    for name in ("diversity", "baseline_diversity", "relevance_retained", "overlap"):
        assert slate[name] == getattr(answered.measures, name)
    paths = [tmp_path / "log", *(tmp_path / "log").iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


def test_slates_are_plain_json_whatever_their_ids_hold(tmp_path):
    odd = ['a","b', "line\nbreak", "\\u0041", "é\x00😀"]
    with logging_server(tmp_path, None, "--lambda", 1) as (_, client):
        client.rerank([4, 3, 2, 1], ids=odd, request_id=odd[0], experiment_key=odd[1])
        client.rerank([2, 1], ids=[-(2**63), 7])
        drawn = client.rerank([2, 1], temperature=1, seed="s")
        client.rerank([])
    (file,) = tmp_path.glob("*.jsonl.gz")
    texts, numbers, indices, empty = map(json.loads, gzip.decompress(file.read_bytes()).splitlines())
    assert (texts["ids"], texts["request_id"], texts["experiment_key"]) == (odd, *odd[:2])
    assert (numbers["ids"], numbers["request_id"], numbers["has_ids"]) == ([str(-(2**63)), "7"], None, True)
    assert (indices["ids"], indices["has_ids"]) == (list(map(str, drawn.indices)), False)
    assert (indices["probabilities"], numbers["probabilities"]) == (drawn.probabilities.tolist(), None)
    assert (empty["ids"], empty["relevance_retained"], empty["overlap"]) == ([], None, None)
    assert len(logged(tmp_path)) == 4


def test_duckdb_alone_reads_a_running_servers_log_with_the_manuals_query(tmp_path):
    config = {
        "policies": {"a": {"relevance_weight": 1}, "b": {"relevance_weight": 0.1}},
        "experiments": {"home": {"salt": "s", "arms": ["a", "b"]}},
    }
    (query,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/decisions.md").read_text(encoding="utf-8"), re.S)
    call = {"scores": [3, 2, 1], "embeddings": [[1, 0], [1, 0], [0, 1]], "ids": [1, 2, 3], "k": 2}
    with logging_server(tmp_path / "decisions", config) as (server, client):
        slates = client.rerank_batch(
            call | {"policy_name": "home", "experiment_key": at // 2} for at in range(900)
        )
        eventually(lambda: server.metrics()("slatewise_decisions_logged_total") == 900)
        code = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))"
        out = subprocess.check_output([sys.executable, "-c", code, query], cwd=tmp_path)
    in_a = sum(slate.applied.policy == "a" for slate in slates)
    assert json.loads(out) == [["a", in_a // 2, in_a, 0, 2], ["b", 450 - in_a // 2, 900 - in_a, 1, 2]]


def test_a_batch_that_times_out_is_neither_logged_nor_counted(tmp_path):
    """Its first slates are made at once, and the others would take many seconds."""
    batch = pb.BatchRerankRequest(requests=[request()] * 5 + [heavy(policy={"strategy": "msd"})] * 20)
    config = {"limits": {"max_work": 10**12}}
    with logging_server(tmp_path, config) as (server, _), connected(server) as stub:
        with pytest.raises(grpc.RpcError) as ended:
            stub.BatchRerank(batch, timeout=0.5)
        assert ended.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        eventually(lambda: server.metrics()("grpc_server_handled_total", grpc_method="BatchRerank"))
        stub.Rerank(request(request_id="sent"))
        assert server.metrics()("slatewise_slates_total") == 1
    assert [each["request_id"] for each in logged_slates(tmp_path)] == ["sent"]


def test_a_catalogs_password_is_not_recorded():
    config = Config.from_mapping({"catalogs": {"c": {"redis": "redis://:hunter2@127.0.0.1/0"}}})
    assert "hunter2" not in Routes(config, {}, Metrics()).find(pb.RerankRequest(), Budget()).provenance


def test_the_config_version_changes_with_the_policy_and_with_nothing_else():
    policies = {"a": {"relevance_weight": 1}, "b": {"relevance_weight": 1.0, "strategy": "mmr"}}
    with running_server({"policies": policies}, "--reload-interval", 0.05) as server:
        client = Client(server.address, timeout=60)

        def version(name, **overrides):
            return client.rerank([1], policy_name=name, **overrides).applied.config_version

        first = version("a")
        assert first == version("b") == version("a", min_score=0) != ""
        write_config(
            server.config_path, {"policies": policies | {"b": {"relevance_weight": 1, "min_score": 0}}}
        )
        eventually(lambda: version("b") != first)
        assert version("a") == first


def test_sampling_keeps_all_of_a_users_slates_or_none_whatever_their_arm(tmp_path):
    config = {
        "policies": {"a": {"relevance_weight": 1}, "b": {"relevance_weight": 1}},
        "experiments": {"trial": {"salt": "s", "arms": ["a", "b"]}},
    }
    calls = [{"scores": [1], "policy_name": "trial", "experiment_key": user} for user in range(1000)]
    with logging_server(tmp_path, config, "--decision-log-rate", 0.3) as (_, client):
        for visit in range(2):
            client.rerank_batch([call | {"request_id": f"{visit}-{at}"} for at, call in enumerate(calls)])
        client.rerank_batch([{"scores": [1], "relevance_weight": 1}] * 1000)
    kept = [each for each in logged(tmp_path) if each.experiment_key]
    users, visits = np.unique([each.experiment_key for each in kept], return_counts=True)
    assert set(visits) == {2}
    assert len(users) == pytest.approx(300, abs=60)  # four standard deviations
    assert np.mean([each.answered.applied.policy == "a" for each in kept]) == pytest.approx(0.5, abs=0.12)
    assert len(logged(tmp_path)) - len(kept) == pytest.approx(300, abs=90)


def test_whole_requests_are_kept_for_a_share_of_the_logged_users(tmp_path):
    calls = [{"scores": [1], "relevance_weight": 1, "experiment_key": user} for user in range(1000)]
    flags = ("--decision-log-rate", 0.5, "--decision-log-candidates", 0.2)
    with logging_server(tmp_path, None, *flags) as (_, client):
        for _visit in range(2):
            client.rerank_batch(calls)
    sampled = {each["experiment_key"] for each in logged_slates(tmp_path)}
    users, visits = np.unique([each.experiment_key for each in logged(tmp_path)], return_counts=True)
    assert len(sampled) == pytest.approx(500, abs=64)  # four standard deviations
    assert len(users) == pytest.approx(100, abs=38)
    assert set(visits) == {2}
    assert set(users) < sampled


def test_a_server_killed_under_load_leaves_every_record_that_it_counted(tmp_path, cli):
    with running_server(None, "--decision-log", tmp_path) as server, connected(server) as stub:
        asked = request({"scores": SCORES.tolist()}, k=5, policy={"relevance_weight": 1})
        with under_load(lambda: len(stub.Rerank(asked, timeout=60).indices), threads=2):
            counted = eventually(lambda: server.metrics()("slatewise_decisions_logged_total"))
            (file,) = tmp_path.glob("*.requests")
            size = file.stat().st_size
            while file.stat().st_size == size:  # Strike as the next batch starts to arrive.
                pass
            server.process.kill()
    decisions = logged(tmp_path)
    assert len(logged_slates(tmp_path)) >= len(decisions) >= counted
    assert all(each.asked == asked and each.answered.indices == [0, 1, 2, 3, 4] for each in decisions)
    assert cli("decisions", "replay", tmp_path).out.startswith(f"0 of {len(decisions):,} slates")


def test_a_failed_write_is_counted_and_undone_and_fails_no_call(tmp_path):
    with logging_server(tmp_path) as (server, client):

        def call(name, k, most_bytes):
            """The system refuses to make a file any longer than this."""
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))
            assert len(client.rerank(SCORES, relevance_weight=1, k=k, request_id=name)) == k

        call("lost", 2000, 4000)
        eventually(lambda: server.metrics()("slatewise_decisions_dropped_total", reason="write_failed") == 1)
        assert "too large" in eventually(lambda: server.logs("decision_log_failed"))[0]["error"]
        call("without its request", 3, 4000)
        eventually(lambda: server.metrics()("slatewise_decision_requests_dropped_total") == 2)
        call("whole", 3, resource.RLIM_INFINITY)
    assert [each["request_id"] for each in logged_slates(tmp_path)] == ["without its request", "whole"]
    folder = DecisionFolder(tmp_path)
    assert [each.request_id for each in folder.decisions()] == ["whole"]
    assert not folder.warnings


def test_a_stalled_disk_costs_whole_requests_first_and_then_slates(tmp_path, monkeypatch):
    released, append = threading.Event(), RotatingFiles.append
    monkeypatch.setattr(RotatingFiles, "append", lambda *args: released.wait(60) and append(*args))
    monkeypatch.setattr(recorder, "QUEUE_BYTES", 1_000_000)
    metrics = Metrics()
    log = recorder.DecisionLog(ServerOptions(decision_log=str(tmp_path)), metrics.registry)
    route = Routes(Config(), {}, metrics).find(pb.RerankRequest(), Budget())
    slate = slatewise.rerank([])
    # Five of these fill three quarters of the queue, and five more slates without requests fill the rest.
    for _ in range(25):
        log.record([Served(np.zeros(100_000, np.uint8), "r" * 25_000, "u" * 25_000, 0, route, slate, b"")])
    released.set()
    log.close()
    counts = {
        sample.labels.get("reason", sample.name.split("_", 2)[2]): sample.value
        for family in metrics.registry.collect()
        for sample in family.samples
        if sample.name.startswith("slatewise_decision")
    }
    assert counts == {"logged_total": 10, "queue_full": 15, "write_failed": 0, "requests_dropped_total": 20}
    assert (len(logged_slates(tmp_path)), len(logged(tmp_path))) == (10, 5)


def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(AssertionError, match="file/log: Not a directory"),
        running_server(None, "--decision-log", tmp_path / "file" / "log"),
    ):
        pass
