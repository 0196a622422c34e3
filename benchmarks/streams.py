"""StreamRerank against the unary call: the server's CPU time and each client's round trip, on a core each."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import slatewise
from benchmarks.serving import Workload, pinned_server
from benchmarks.serving_load import on_core
from benchmarks.timing import micros, print_table, verdict
from slatewise_client import AsyncClient, Client
from tests.service.calls import build_catalog

TARGET, AIM = 1.4, 2


async def measure(client, request, calls, server):
    """The mean seconds of a round trip, the server's CPU seconds per call, and the last slate."""
    cpu_before, began = sum(server.cpu_times()[:2]), time.perf_counter()
    for _ in range(calls):
        slate = client.rerank(**request)
        if isinstance(client, AsyncClient):
            slate = await slate
    return (time.perf_counter() - began) / calls, (sum(server.cpu_times()[:2]) - cpu_before) / calls, slate


async def rows(kind, server, workload, calls, rounds):
    """Unary and streamed calls take turns. Each turn is long enough to replace its stream several times."""
    request = {"scores": workload.scores, "ids": workload.rows, "k": workload.k}
    expected = slatewise.rerank(workload.scores, workload.vectors, k=workload.k).indices
    clients = [kind(server.address, timeout=60, stream=stream) for stream in (False, True)]
    trips, cpus = ([], []), ([], [])
    for _ in range(rounds):
        for client, own_trips, own_cpus in zip(clients, trips, cpus, strict=True):
            trip, cpu, slate = await measure(client, request, calls, psutil.Process(server.process.pid))
            np.testing.assert_array_equal(slate.indices, expected)
            own_trips.append(trip)
            own_cpus.append(cpu)
    for client in clients:
        if closing := client.close():
            await closing
    table = []
    for what, samples in (("round trip", trips), ("server CPU", cpus)):
        unary, streamed = map(median, samples)
        figures = [micros(unary), micros(streamed), f"{unary / streamed:.2f}x"]
        table.append([f"`{kind.__name__}`", what, *figures, verdict(unary >= TARGET * streamed)])
    return table


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and shorter turns")
    calls, rounds = (1000, 1) if parser.parse_args(argv).quick else (2000, 5)
    workload = Workload(500, 128, 20)
    with tempfile.TemporaryDirectory() as folder:
        build_catalog(Path(folder, "catalog"), dict(enumerate(workload.table)))
        with pinned_server("--catalog", Path(folder, "catalog")) as server, on_core(-1):
            tables = [
                asyncio.run(rows(kind, server, workload, calls, rounds)) for kind in (Client, AsyncClient)
            ]
    print_table(
        f"One call at a time by id, 500 x 128, k = 20 (target {TARGET}x, aim {AIM}x)",
        ["client", "what", "unary, µs", "stream, µs", "ratio", ""],
        [row for table in tables for row in table],
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
