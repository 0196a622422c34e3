"""These tests need no server package, so tests/packaging runs them again at the client's floors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1 import rerank_pb2_grpc


class ScriptedServer(rerank_pb2_grpc.RerankServiceServicer):
    """Answers each request from `script`: a reply, a (code, message) or "hang". The last repeats."""

    def __init__(self):
        self.script, self.requests, self.metadata = [pb.RerankResponse()], [], {}

    def Rerank(self, request, context):
        step = self.script[min(len(self.requests), len(self.script) - 1)]
        self.requests.append(request)
        self.metadata = dict(context.invocation_metadata())
        self.seconds_left = context.time_remaining()
        if isinstance(step, str):
            ended = threading.Event()
            if context.add_callback(ended.set):
                ended.wait(60)
            return pb.RerankResponse()
        return context.abort(*step) if isinstance(step, tuple) else step

    BatchRerank = Rerank
    streams_hang = False

    def StreamRerank(self, requests, context):
        if not self.streams_hang:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
        list(requests)
        return iter(())


@pytest.fixture
def scripted():
    """A gRPC server on a socket that gives the statuses which a real one gives only by bad luck."""
    servicer = ScriptedServer()
    server = grpc.server(ThreadPoolExecutor(2))
    rerank_pb2_grpc.add_RerankServiceServicer_to_server(servicer, server)
    servicer.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    try:
        servicer.ipv6_port = server.add_insecure_port("[::1]:0")
    except RuntimeError:
        servicer.ipv6_port = None
    server.start()
    yield servicer
    server.stop(0).wait()
