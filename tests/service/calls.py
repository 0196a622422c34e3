"""Calls made with the bare stubs, as any language would make them, and things to call with."""

import queue
import threading
from collections import Counter
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from slatewise.catalog.file.build import build
from slatewise.engine.columns import Labels
from slatewise.engine.keys import Keys
from slatewise.engine.request import Items
from slatewise_client.model.vectors import Vectors
from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.support.server import eventually

RERANK = "/slatewise.v1.RerankService/Rerank"
BATCH = "/slatewise.v1.RerankService/BatchRerank"
STREAM = "/slatewise.v1.RerankService/StreamRerank"
TIMEOUT = 120

# a and b are the same thing, and c is unlike both. Min-max relevance is 1, 0.9 and 0, so the second
# pick is c where 0.9λ - (1 - λ) < 0, which is below λ = 0.526.
TWINS = {
    "ids": ["a", "b", "c"],
    "scores": [10, 9, 0],
    "embeddings": {"dim": 2, "values": [1, 0, 1, 0, 0, 1]},
}


def request(candidates=TWINS, **fields):
    return ParseDict({"candidates": candidates, **fields}, pb.RerankRequest())


def heavy(count=20_000, **fields):
    """A request to order all of so many candidates, unless it is given a `k`."""
    vectors = np.random.default_rng(0).standard_normal((count, 16), np.float32)
    message = request({"scores": np.linspace(0, 1, count).tolist()}, **fields)
    message.candidates.embeddings.CopyFrom(pb.Matrix(dim=16, data=vectors.tobytes()))
    return message


def channel(server, credentials=None):
    """A connection of its own, which no other channel shares."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    if credentials is None:
        return grpc.insecure_channel(server.address, options)
    return grpc.secure_channel(server.address, credentials, options)


@contextmanager
def connected(server, credentials=None):
    with channel(server, credentials) as opened:
        yield RerankServiceStub(opened)


def refusal(method, message):
    """The status code and the details that a call fails with."""
    with pytest.raises(grpc.RpcError) as caught:
        method(message, timeout=TIMEOUT)
    return caught.value.code(), caught.value.details()


@contextmanager
def counting(server):
    """Gives a function like `Metrics`, of what has been counted since. Ends when no call is in flight."""
    before = server.metrics()
    yield lambda name, **labels: server.metrics()(name, **labels) - before(name, **labels)
    in_flight(server, 0)


def in_flight(server, count):
    eventually(lambda: server.metrics()("slatewise_in_flight") == count)


class HeldCall:
    """A call that has begun, and whose message is sent only on `finish`."""

    def __init__(self, opened, method=RERANK):
        self._messages = queue.SimpleQueue()
        call = opened.stream_unary(method, response_deserializer=pb.RerankResponse.FromString)
        self.future = call.future(iter(self._messages.get, None))

    def finish(self, message=None):
        if message is not None:
            self._messages.put(message.SerializeToString())
        self._messages.put(None)
        return self.future


@contextmanager
def under_load(call, threads=4):
    """Repeat `call` from several threads. Gives a Counter of its results, and of its errors' codes."""
    outcomes, lock, done = Counter(), threading.Lock(), threading.Event()

    def repeat():
        while not done.is_set():
            try:
                outcome = call()
            except grpc.RpcError as error:
                outcome = error.code()
            with lock:
                outcomes[outcome] += 1

    callers = [threading.Thread(target=repeat) for _ in range(threads)]
    for caller in callers:
        caller.start()
    try:
        yield outcomes
    finally:
        done.set()
        for caller in callers:
            caller.join()


class _Table(list):
    def __init__(self, items):
        super().__init__([items])
        self.rows, self.dim, self.attributes = len(items.ids), items.embeddings.dim, list(items.attributes)


def build_catalog(folder, vectors, **attributes):
    """Publish a snapshot of {id: vector}, and tell its version."""
    labels = {name: Labels.of(column, name) for name, column in attributes.items()}
    embeddings = Vectors.of(np.array(list(vectors.values()), np.float32))
    return build(_Table(Items(None, embeddings, Keys.of(list(vectors)), labels)), folder).version
