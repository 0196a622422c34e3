"""What a server records, and what it does when the disk fails it."""

import resource
import shutil
import stat
import threading

import numpy as np
import pyarrow as pa
import pytest

from slatewise.decisions.reading import DecisionFolder
from slatewise.engine.limits import Budget
from slatewise.service import decision_log
from slatewise.service.config import Config
from slatewise.service.decision_files import SCHEMA, RotatingFiles, to_batch
from slatewise.service.metrics import Metrics
from slatewise.service.options import ServerOptions
from slatewise.service.routes import Routes
from slatewise_client import Client, InvalidInput
from slatewise_client.v1 import rerank_pb2 as pb
from tests.decisions.logs import logged, logging_server
from tests.service.calls import connected, request, under_load
from tests.support.server import eventually, running_server, write_config

SCORES = np.linspace(1, 0, 2000)


def record(name, size=0):
    return (0, name, "", bytes(size), b"", b"", "{}")


def test_the_log_holds_the_call_as_it_was_and_only_its_owner_can_read_it(tmp_path):
    asked = request(k=2, request_id="r1", experiment_key="ann")
    with logging_server(tmp_path / "log") as (server, client), connected(server) as stub:
        answered = stub.Rerank(asked)
        with pytest.raises(InvalidInput):
            client.rerank([1, 2], ids=["a", "b"], pins={"c": 1}, request_id="refused")
    (file,) = (tmp_path / "log").iterdir()
    (row,) = pa.ipc.open_stream(file).read_all().drop_columns("time").to_pylist()
    assert (row["request_id"], row["experiment_key"]) == ("r1", "ann")
    assert pb.RerankRequest.FromString(row["request"]) == asked
    assert pb.RerankResponse.FromString(row["response"]) == answered
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]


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


def test_a_server_killed_under_load_leaves_every_record_that_it_counted(tmp_path, cli):
    with running_server(None, "--decision-log", tmp_path) as server, connected(server) as stub:
        asked = request({"scores": SCORES.tolist()}, k=5, policy={"relevance_weight": 1})
        with under_load(lambda: len(stub.Rerank(asked, timeout=60).indices), threads=2):
            counted = eventually(lambda: server.metrics()("slatewise_decisions_logged_total"))
            (file,) = tmp_path.iterdir()
            size = file.stat().st_size
            while file.stat().st_size == size:  # Strike as the next batch starts to arrive.
                pass
            server.process.kill()
    decisions = logged(tmp_path)
    assert len(decisions) >= counted
    assert all(each.asked == asked and each.answered.indices == [0, 1, 2, 3, 4] for each in decisions)
    assert cli("decisions", "replay", tmp_path).out.startswith(f"0 of {len(decisions):,} slates")


def test_a_file_cut_at_any_byte_gives_its_whole_batches_and_says_so(tmp_path):
    files, ends = RotatingFiles(tmp_path, 2**30), []
    for name in "abc":
        files.append(to_batch([record(name, 10), record(name, 3)]))
        (file,) = tmp_path.iterdir()
        ends.append(file.stat().st_size)
    files.close()
    whole = file.read_bytes()
    for size in range(1, len(whole) + 1):
        file.write_bytes(whole[:size])
        folder = DecisionFolder(tmp_path)
        batches = sum(end <= size for end in ends)
        assert "".join(each.request_id for each in folder.decisions()) == "aabbcc"[: 2 * batches]
        assert bool(folder.warnings) == (size not in ends)


def test_a_damaged_record_is_refused_with_its_files_name(tmp_path, cli):
    RotatingFiles(tmp_path / "log", 2**20).append(to_batch([record("zeroed", 100)]))
    (file,) = (tmp_path / "log").iterdir()
    refusal = cli("decisions", "export", tmp_path / "log", "--out", tmp_path / "out.csv").refusal
    assert f"{file.stem[-12:]} in its name is damaged" in refusal


def test_a_later_format_is_refused_by_name(tmp_path, cli):
    path = tmp_path / "decisions-20300101T000000Z-0.arrows"
    pa.ipc.new_stream(path, SCHEMA.with_metadata({"slatewise.decision_log": "2"})).close()
    assert "has format '2', and this release reads format 1" in cli("decisions", "replay", tmp_path).refusal


def test_replicas_share_the_bound_keep_the_newest_and_spare_other_files(tmp_path):
    (tmp_path / "notes.arrows").write_bytes(bytes(2**21))
    busy, idle = RotatingFiles(tmp_path, 2**20), RotatingFiles(tmp_path, 2**20)
    idle.append(to_batch([record("early")]))
    for number in range(300):
        busy.append(to_batch([record(str(number), 10_000)]))
        assert sum(path.stat().st_size for path in tmp_path.glob("decisions-*")) <= 2**20
    idle.append(to_batch([record("late")]))  # Its first file was deleted while it was open.
    names = {each.request_id for each in logged(tmp_path)}
    assert {"late", *map(str, range(220, 300))} <= names
    assert not {"early", "0"} & names
    assert (tmp_path / "notes.arrows").exists()


def test_a_full_disk_drops_and_counts_records_and_fails_no_call(tmp_path):
    with logging_server(tmp_path) as (server, client):

        def call(name):
            assert len(client.rerank(SCORES, k=3, relevance_weight=1, request_id=name)) == 3

        # The system then refuses to make a file any longer, as it does on a full disk.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (8000, resource.RLIM_INFINITY))
        call("lost")
        eventually(lambda: server.metrics()("slatewise_decisions_dropped_total", reason="write_failed") == 1)
        assert "too large" in eventually(lambda: server.logs("decision_log_failed"))[0]["error"]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        call("kept")
    assert [each.request_id for each in logged(tmp_path)] == ["kept"]


def test_a_folder_that_is_removed_comes_back(tmp_path):
    files = RotatingFiles(tmp_path / "log", 2**20)
    files.append(to_batch([record("before")]))
    shutil.rmtree(tmp_path / "log")
    files.append(to_batch([record("after")]))
    assert [each.request_id for each in logged(tmp_path / "log")] == ["after"]


def test_a_stalled_disk_fills_the_queue_and_then_drops(tmp_path, monkeypatch):
    released, append = threading.Event(), RotatingFiles.append
    monkeypatch.setattr(RotatingFiles, "append", lambda *args: released.wait(60) and append(*args))
    monkeypatch.setattr(decision_log, "QUEUE_BYTES", 1_000_000)
    metrics = Metrics()
    log = decision_log.DecisionLog(ServerOptions(decision_log=str(tmp_path)), metrics.registry)
    route = Routes(Config(), {}, metrics).find(pb.RerankRequest(), Budget())
    for _ in range(25):
        log.record(np.zeros(100_000, np.uint8), pb.RerankRequest(), b"", route, None)
    released.set()
    log.close()
    counts = {
        sample.labels.get("reason", "logged"): sample.value
        for family in metrics.registry.collect()
        for sample in family.samples
        if sample.name.startswith("slatewise_decisions")
    }
    assert counts == {"logged": 10, "queue_full": 15, "write_failed": 0}
    assert len(logged(tmp_path)) == 10


def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(AssertionError, match="file/log: Not a directory"),
        running_server(None, "--decision-log", tmp_path / "file" / "log"),
    ):
        pass
