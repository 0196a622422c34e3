"""The server starts from each rendered manifest's own arguments, variables and ConfigMap."""

import json
import os
import signal
import sys

import pytest

from tests.deploy.node import POD_ADDRESS, image_env, running_node
from tests.deploy.support import SCORER, SIX_VIDEO_SLATE, find, render, run
from tests.support.certificates import make_certificate
from tests.support.programs import ROOT, require
from tests.support.server import eventually

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="only root can run a process as another user"
)

REQUEST = json.loads((ROOT / "examples/grpcurl/request.json").read_text())
BY_ID = {**REQUEST, "candidates": {name: REQUEST["candidates"][name] for name in ("ids", "scores")}}
SLATEWISE = [sys.executable, "-m", "slatewise"]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """Empty for the first pod, which compiles. Later ones start as a restarted container would."""
    return {"slatewise-kernels": tmp_path_factory.mktemp("kernels")}


@pytest.fixture
def table(tmp_path):
    """The six videos' ids and vectors."""
    ids, values = REQUEST["candidates"]["ids"], REQUEST["candidates"]["embeddings"]["values"]
    rows = [{"id": each, "embedding": values[3 * row : 3 * row + 3]} for row, each in enumerate(ids)]
    path = tmp_path / "videos.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def slate(node, host, request=REQUEST, flags=("-plaintext",)):
    method = "slatewise.v1.RerankService/Rerank"
    reply = node.call(require("grpcurl"), *flags, "-d", json.dumps(request), f"{host}:50051", method)
    return json.loads(reply)["ids"]


def assert_confined_and_healthy(container, kernels):
    container.wait_until_started()
    assert container.probe("readiness")
    assert container.probe("liveness")
    assert set(container.process.uids()) == set(container.process.gids()) == {65532}
    assert container.writable_mounts() == {image_env()["NUMBA_CACHE_DIR"]}
    assert any(kernels["slatewise-kernels"].rglob("solve-*"))


def test_the_base_serves_then_goes_unready_and_exits_cleanly(tmp_path, kernels):
    objects = render("base")
    with (
        running_node(tmp_path, objects, folders=kernels) as node,
        node.start(find(objects, "Deployment")) as pod,
    ):
        assert_confined_and_healthy(pod, kernels)
        assert slate(node, POD_ADDRESS) == SIX_VIDEO_SLATE
        pod.process.send_signal(signal.SIGTERM)
        eventually(lambda: not pod.probe("readiness"))
        assert slate(node, POD_ADDRESS) == SIX_VIDEO_SLATE
        pod.process.send_signal(signal.SIGTERM)  # cuts the shutdown delay short
        assert pod.sandbox.wait(60) == 0


def test_the_sidecar_reads_its_catalog_and_serves_its_own_pod_alone(tmp_path, kernels, table):
    objects, volume = render(SCORER, "catalog"), tmp_path / "catalog"
    run(*SLATEWISE, "catalog", "build", table, "--out", volume / "items")
    with (
        running_node(tmp_path, objects, folders={**kernels, "slatewise-catalog": volume}) as node,
        node.start(find(objects, "Deployment")) as pod,
    ):
        assert_confined_and_healthy(pod, kernels)
        assert slate(node, "127.0.0.1", BY_ID) == SIX_VIDEO_SLATE
        with pytest.raises(AssertionError, match="connection refused"):
            slate(node, POD_ADDRESS)


def test_the_production_example_needs_a_client_certificate(tmp_path, kernels, table):
    objects, volume = render("examples/production"), tmp_path / "catalog"
    run(*SLATEWISE, "catalog", "build", table, "--out", volume / "items")
    cert, key = make_certificate(tmp_path, "server")
    client_cert, client_key = make_certificate(tmp_path, "client")
    files = {"tls.crt": cert, "tls.key": key, "ca.crt": client_cert}
    secrets = {"slatewise-tls": {name: path.read_text() for name, path in files.items()}}
    with (
        running_node(tmp_path, objects, secrets, {**kernels, "slatewise-catalog": volume}) as node,
        node.start(find(objects, "Deployment")) as pod,
    ):
        assert_confined_and_healthy(pod, kernels)
        identity = ("-cert", client_cert, "-key", client_key)
        assert slate(node, "127.0.0.1", BY_ID, ("-cacert", cert, *identity)) == SIX_VIDEO_SLATE
        with pytest.raises(AssertionError, match="Failed to dial"):
            slate(node, "127.0.0.1", BY_ID, ("-cacert", cert, "-connect-timeout", "2"))


def test_the_redis_component_serves_by_id_with_its_password(tmp_path, kernels, table):
    require("redis-server")
    objects, password = render("base", "redis"), "p@ss/word"
    with (
        running_node(tmp_path, objects, {"slatewise-redis": {"password": password}}, kernels) as node,
        node.start(find(objects, "StatefulSet"), "redis") as redis,
    ):
        eventually(lambda: "Ready to accept connections" in redis.log.read_text())
        assert "NOAUTH" in node.call(require("redis-cli"), "-h", "127.0.0.1", "ping")
        load = ["catalog", "load", table, "--redis", "redis://127.0.0.1:6379"]
        node.call(*SLATEWISE, *load, env={**os.environ, "SLATEWISE_REDIS_PASSWORD": password})
        with node.start(find(objects, "Deployment")) as pod:
            assert_confined_and_healthy(pod, kernels)
            # On a busy machine a fetch can pass its short timeout, and that slate is in score order.
            assert eventually(lambda: slate(node, POD_ADDRESS, BY_ID) == SIX_VIDEO_SLATE)
