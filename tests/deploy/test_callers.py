"""The examples, run as docs/callers.md says."""

import json
import re
import shlex
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from slatewise_client.v1 import rerank_pb2, rerank_pb2_grpc
from tests.deploy.support import SIX_VIDEO_SLATE, free_ports, run
from tests.support.programs import ROOT, require
from tests.support.server import eventually

EXAMPLES = ROOT / "examples"
RERANKED = f"reranked: {' '.join(SIX_VIDEO_SLATE)}\n"
BY_SCORE = "action-1 action-2 action-3\n"


def documented(program):
    """The one command line in the docs that starts with `program`."""
    (line,) = re.findall(rf"^{program} .*$", (ROOT / "docs/callers.md").read_text(), re.MULTILINE)
    return line


def test_the_python_pipeline_gets_the_slate(server):
    output = run(sys.executable, EXAMPLES / "python/pipeline.py", server.address)
    assert output == f"by score: {BY_SCORE}{RERANKED}"


def test_the_python_pipeline_falls_back_without_a_server():
    output = run(sys.executable, EXAMPLES / "python/pipeline.py", f"127.0.0.1:{free_ports(1)[0]}")
    assert output == f"by score: {BY_SCORE}fallback: {BY_SCORE}"


def test_the_node_client_gets_the_slate(server, tmp_path):
    npm, node = require("npm"), require("node")
    for name in ("examples", "protos"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("node_modules"))
    folder = tmp_path / "examples/node"
    run(npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
    assert run(node, "rerank.js", server.address, cwd=folder) == RERANKED


def test_the_grpcurl_line_gets_the_slate(server):
    _, *arguments, _, request = shlex.split(documented("grpcurl").replace("localhost:50051", server.address))
    reply = run(require("grpcurl"), *arguments, input=(ROOT / request).read_text())
    assert json.loads(reply)["ids"] == SIX_VIDEO_SLATE


def test_the_buf_recipe_writes_go_and_java_clients(tmp_path):
    for plugin in ("protoc", "protoc-gen-go", "protoc-gen-go-grpc", "grpc_java_plugin"):
        require(plugin)
    _, *arguments = shlex.split(documented("buf").replace("YOUR_PROJECT", str(tmp_path)))
    run(require("buf"), *arguments, cwd=ROOT)
    go, java = tmp_path / "gen/go/slatewise/v1", tmp_path / "gen/java/io/slatewise/v1"
    assert "package slatewisev1" in (go / "rerank.pb.go").read_text()
    assert "func NewRerankServiceClient(" in (go / "rerank_grpc.pb.go").read_text()
    assert "hasRelevanceWeight()" in (java / "Policy.java").read_text()
    assert "newBlockingStub(" in (java / "RerankServiceGrpc.java").read_text()


class Replica(rerank_pb2_grpc.RerankServiceServicer):
    """Counts its calls, and fails or hangs when it is told to."""

    def __init__(self, stack):
        self.calls, self.failures, self.answering = 0, [], threading.Event()
        self.answering.set()
        server = grpc.server(ThreadPoolExecutor(1))
        rerank_pb2_grpc.add_RerankServiceServicer_to_server(self, server)
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        stack.callback(server.stop, None)
        stack.callback(self.answering.set)

    def Rerank(self, request, context):
        self.calls += 1
        self.answering.wait(30)
        if self.failures:
            context.abort(self.failures.pop(), "told to")
        return rerank_pb2.RerankResponse()


def caller(stack, *replicas):
    options = [("grpc.service_config", (EXAMPLES / "grpc-service-config.json").read_text())]
    target = "ipv4:" + ",".join(each.address for each in replicas)
    stub = rerank_pb2_grpc.RerankServiceStub(stack.enter_context(grpc.insecure_channel(target, options)))
    return lambda: stub.Rerank(rerank_pb2.RerankRequest())


def test_the_service_config_balances_and_sets_a_deadline():
    with ExitStack() as stack:
        first, second = Replica(stack), Replica(stack)
        call = caller(stack, first, second)
        eventually(lambda: call() is not None and min(first.calls, second.calls) >= 5)
        first.answering.clear()
        second.answering.clear()
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            call()


def test_the_service_config_retries_an_outage_but_not_overload():
    with ExitStack() as stack:
        replica = Replica(stack)
        call = caller(stack, replica)
        replica.failures = [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED]
        call()
        assert replica.calls == 3
        replica.failures = [grpc.StatusCode.RESOURCE_EXHAUSTED]
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            call()
