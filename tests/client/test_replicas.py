import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from slatewise_client import AsyncClient, Client
from tests.support.server import eventually, running_server

# Above the 256 KiB that gRPC's own retries would keep.
REQUEST = {"scores": np.arange(600), "embeddings": np.ones((600, 128), np.float32), "k": 2}
CALLERS = 4


def call_from_threads(target, stream, slates, stop):
    def caller(client):
        while not stop.is_set():
            slates.append(client.rerank(**REQUEST))

    with Client(target, timeout=60, stream=stream) as client, ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(caller, [client] * CALLERS))


def call_from_tasks(target, stream, slates, stop):
    async def caller(client):
        while not stop.is_set():
            slates.append(await client.rerank(**REQUEST))

    async def callers():
        async with AsyncClient(target, timeout=60, stream=stream) as client:
            await asyncio.gather(*(caller(client) for _ in range(CALLERS)))

    asyncio.run(callers())


def served(replica):
    return replica.metrics()("slatewise_slates_total")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("load", "end"),
    [
        (call_from_threads, signal.SIGKILL),
        (call_from_tasks, signal.SIGKILL),
        (call_from_threads, signal.SIGTERM),
        (call_from_tasks, signal.SIGTERM),
    ],
)
def test_no_call_fails_while_one_of_two_replicas_ends(server, load, end, stream):
    slates, stop = [], threading.Event()
    with running_server(None, "--shutdown-delay", 0) as doomed, ThreadPoolExecutor(1) as pool:
        before = served(server)
        running = pool.submit(load, f"ipv4:{server.address},{doomed.address}", stream, slates, stop)
        try:
            eventually(lambda: running.done() or (served(server) > before + 50 and served(doomed) > 50))
            doomed.process.send_signal(end)
            doomed.process.wait(60)
            so_far = len(slates)
            eventually(lambda: running.done() or len(slates) > so_far + 200)
        finally:
            stop.set()
        running.result()
    assert len(slates) > so_far + 200
    assert {tuple(slate.indices) for slate in slates} == {(599, 598)}


def test_a_client_falls_back_while_its_only_server_is_down_and_then_recovers():
    with running_server() as first, Client(first.address, timeout=60, fallback=True) as client:
        assert not client.rerank(**REQUEST).fallback
        first.process.kill()
        first.process.wait()
        assert client.rerank(**REQUEST).fallback
        with running_server(None, "--port", first.port):
            eventually(lambda: not client.rerank(**REQUEST).fallback)
