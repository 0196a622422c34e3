"""What an operator types, and what comes back."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from grpc import StatusCode

import slatewise
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service.calls import TWINS, build_catalog, connected, refusal, request
from tests.support.programs import ROOT, require
from tests.support.server import running_server


def run(*args):
    command = [sys.executable, "-m", "slatewise", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def one_line_error(*args):
    result = run(*args)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("slatewise: ")
    return line


def test_help_and_version():
    assert run("--version").stdout == f"slatewise {slatewise.__version__}\n"
    assert "Run the gRPC server" in run("--help").stdout
    assert run("sreve").returncode == 2


def test_config_check(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("catalogs: {live: {redis: 'redis://:hunter2@db'}}\npolicies: {home: {strategy: dpp}}")
    result = run("config", "check", path)
    assert result.returncode == 0
    assert "policy 'home': dpp" in result.stdout
    assert "hunter2" not in result.stdout
    path.write_text("policies: {home: {strategy: ddp}}")
    assert "policies.home.strategy: unknown name 'ddp'" in one_line_error("config", "check", path)
    assert "policies.home.strategy" in one_line_error("serve", "--config", path)
    assert "absent.yaml: No such file" in one_line_error("config", "check", tmp_path / "absent.yaml")


@pytest.mark.parametrize("password", ["hunter2", "hunter2" * 20])
@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("catalogs: {live: {redis:redis://:%s@db}}", "catalogs.live"),
        ("policies: {default: {catalog: 'redis://user:%s@db'}}", "policies.default.catalog"),
        ("policies: {default: {catalog: 'unix:///s?password=%s'}}", "policies.default.catalog"),
    ],
)
def test_a_url_in_the_wrong_place_does_not_show_its_password(tmp_path, text, named, password):
    (tmp_path / "config.yaml").write_text(text % password)
    line = one_line_error("config", "check", tmp_path / "config.yaml")
    assert named in line
    assert "hunter2" not in line


def test_config_check_counts_every_kind_of_rule(tmp_path):
    rules = "repeat_penalties: [{attribute: a, penalty: 1}, {attribute: b, penalty: 1}], max_similarity: 0.9"
    (tmp_path / "config.yaml").write_text(f"policies: {{home: {{{rules}}}}}")
    assert (
        ", 2 repeat_penalties, 1 max_similarity\n" in run("config", "check", tmp_path / "config.yaml").stdout
    )


def run_and_see_numpy_load(*args):
    """The command's output. If it loads NumPy, that includes the threads that BLAS is allowed just then."""
    code = """
import os, sys
from slatewise.cli.main import main

def watch(event, details):
    if event == "import" and details[0] == "numpy":
        print("NumPy loads with threads:", os.environ.get("OPENBLAS_NUM_THREADS"))

os.environ.pop("OPENBLAS_NUM_THREADS", None)
sys.addaudithook(watch)
main()
"""
    return subprocess.check_output([sys.executable, "-c", code, *args], text=True)


@pytest.mark.parametrize("args", [["--help"], ["--version"], ["catalog", "--help"]], ids=" ".join)
def test_help_loads_neither_numpy_nor_numba(args):
    assert "NumPy loads" not in run_and_see_numpy_load(*args)


def test_serve_limits_threads_before_numpy_loads():
    assert run_and_see_numpy_load("serve", "--help").startswith("NumPy loads with threads: 1\n")


def test_checking_a_config_loads_no_heavy_library(tmp_path):
    """Numba is the exception, since a rule's settings share a file with its kernels."""
    (tmp_path / "config.yaml").write_text("policies: {home: {strategy: msd, similarity: dot}}")
    code = "import sys, slatewise.cli.config as config; config.check(sys.argv[1]); "
    code += "print({'grpc', 'duckdb', 'redis'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "config.yaml"], text=True)
    assert output.endswith("\nset()\n")


@pytest.mark.parametrize(("field", "name"), [("strategy", "zigzag"), ("similarity", "manhattan")])
def test_config_check_compiles_the_plugins_that_policies_name(tmp_path, monkeypatch, field, name):
    package = shutil.copytree(ROOT / "tests/engine/plugin_package/zigzag_plugin", tmp_path / "zigzag_plugin")
    (tmp_path / "zigzag_plugin-1.dist-info").mkdir()
    (tmp_path / "zigzag_plugin-1.dist-info/entry_points.txt").write_text(
        "[slatewise.strategies]\nzigzag = zigzag_plugin:ZIGZAG\n"
        "[slatewise.similarities]\nmanhattan = zigzag_plugin:MANHATTAN\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    path, source = tmp_path / "config.yaml", package / f"{name}.py"
    path.write_text(f"policies: {{home: {{{field}: {name}}}}}")
    assert run("config", "check", path).stdout.startswith(f"{path}: ok")
    source.write_text(source.read_text().replace("range(", "no_such_function("))
    refusal = f"{path}: policies.home: plug-in {name!r} failed to load: zigzag_plugin/{name}.py, line "
    line = one_line_error("config", "check", path)
    assert refusal in line
    assert "'no_such_function' is not defined" in line


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--lambda", 2], "relevance_weight"),
        (["--workers", 0], "workers"),
        (["--tls-cert", "cert.pem"], "--tls-key"),
        (["--catalog", "no-such-folder"], "no-such-folder"),
    ],
)
def test_a_bad_flag_is_one_line(flags, named):
    assert named in one_line_error("serve", "--port", 0, "--admin-port", 0, *flags)


def test_a_busy_port_is_one_line(server):
    line = one_line_error("serve", "--port", server.port, "--admin-port", 0)
    assert f"127.0.0.1:{server.port} (--port): Address already in use" in line
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "(--admin-port)" in one_line_error("serve", "--port", 0, "--admin-port", busy.getsockname()[1])


def test_flags_and_variables_set_the_default_policy(tmp_path):
    version = build_catalog(tmp_path, {"a": [1, 0], "b": [1, 0], "c": [0, 1]}, topic=["x", "x", "y"])
    env = {"SLATEWISE_CATALOG": str(tmp_path), "SLATEWISE_LAMBDA": "0.5", "SLATEWISE_STRATEGY": "dpp"}
    with running_server(None, "--strategy", "mmr", env=env) as server, connected(server) as stub:
        response = stub.Rerank(request({"ids": TWINS["ids"], "scores": TWINS["scores"]}))
        assert response.ids == ["a", "c", "b"]
        response.applied.ClearField("config_version")
        assert response.applied == pb.Applied(
            policy="default", strategy="mmr", relevance_weight=0.5, catalog_version=version
        )
        assert stub.Describe(pb.DescribeRequest()).catalogs["default"] == pb.CatalogInfo(
            kind="file", version=version, items=3, dim=2, dtype=pb.DTYPE_FLOAT32, attributes=["topic"]
        )
        metrics = server.metrics()
        assert metrics("slatewise_catalog_items", catalog="default") == 3
        assert 0 < metrics("slatewise_catalog_age_seconds", catalog="default") < 600


def test_a_cold_server_is_alive_but_not_ready_refuses_calls_and_stops_at_once(tmp_path):
    with running_server(env={"NUMBA_CACHE_DIR": str(tmp_path)}, until="starting") as server:
        assert (server.get("/healthz")[0], server.get("/readyz")[0]) == (200, 503)
        with connected(server) as stub:
            code, details = refusal(stub.Rerank, request())
        assert code == StatusCode.UNAVAILABLE
        assert "refused" in details
        with pytest.raises(OSError, match="in use"):  # and yet the port is taken
            socket.create_server(("127.0.0.1", server.port))
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert not server.logs("ready")


def test_the_defaults_are_loopback_and_json_logs(server):
    assert (server.get("/readyz")[0], server.get("/nowhere")[0]) == (200, 404)
    assert server.logs("ready")[0]["host"] == "127.0.0.1"
    for line in server.log_path.read_text().splitlines():
        assert json.loads(line).keys() >= {"time", "level", "event"}


def test_grpcurl_needs_no_proto_file(server):
    def grpcurl(*args, data="{}"):
        command = [require("grpcurl"), "-plaintext", "-d", data, server.address, *args]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout

    assert "slatewise.v1.RerankService" in grpcurl("list").split()
    assert "rpc Rerank ( .slatewise.v1.RerankRequest )" in grpcurl("describe")
    data = json.dumps({"candidates": TWINS, "policy": {"relevance_weight": 0.5}})
    assert json.loads(grpcurl("slatewise.v1.RerankService/Rerank", data=data))["ids"] == ["a", "c", "b"]
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
