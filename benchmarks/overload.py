"""What a server on one core answers in time, with calls arriving at random below and above its capacity.

Calls have a deadline of 50 ms and the flags are the defaults. Needs h2load.
"""

import argparse
import sys
import tempfile
import timeit
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.serving import Workload
from benchmarks.serving_load import Load, on_core
from benchmarks.timing import print_table, verdict
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import HeldCall, build_catalog, channel, heavy, request
from tests.support.server import eventually, running_server

DEADLINE_MS = 50
TARGET, AIM = 0.85, 0.95
CLOSE_ENOUGH = 0.95
"""The share of the intended load that a run must reach to count."""


def loads(address, workload):
    """Calls of several weights. A refusal costs the same for each, so the lightest fare worst."""
    for strategy, k in (("mmr", 400), ("dpp", 100)):
        message = workload.request("numbers")
        message.policy.strategy, message.k = strategy, k
        yield f"2,000 x 128 by id, `{strategy}`, k = {k}", Load(address, message)
    small = Workload(500, 128, 20)
    yield "batches of 32 by id, 500 x 128", Load(address, small.batch(), "BatchRerank")
    yield "500 x 128 by id, k = 20", Load(address, small.request("numbers"))


class Outcome(NamedTuple):
    """The first three are calls a second."""

    offered: float
    in_time: float
    """As the client saw it, at least."""
    counted_ok: float
    """In time by the server's clock."""
    dropped: int


def offer(server, load, rate, seconds):
    starts = np.sort(np.random.default_rng(0).uniform(0, seconds, round(rate * seconds)))
    for _ in range(3):  # h2load falls behind by its timers' lateness, so a run may need repeating, faster.
        before = server.metrics()("grpc_server_handled_total", grpc_code="OK")
        offered, in_time = load.answered_in_time(starts, DEADLINE_MS)
        eventually(lambda: server.metrics()("slatewise_in_flight") == 0)
        if offered >= CLOSE_ENOUGH * rate:
            break
        starts *= offered / rate
    ok = round(server.metrics()("grpc_server_handled_total", grpc_code="OK") - before)
    return Outcome(offered, in_time, offered * ok / len(starts), len(starts) - ok)


def row(name, server, load, seconds):
    capacity = load.rate(round(load.rate(50) * seconds / 2))
    calm, flood = (offer(server, load, times * capacity, seconds) for times in (0.7, 3))
    calm_met = calm.dropped == 0 and calm.offered >= CLOSE_ENOUGH * 0.7 * capacity
    flood_met = flood.in_time >= TARGET * capacity and flood.offered >= CLOSE_ENOUGH * 3 * capacity
    below = [f"{calm.offered / capacity:.0%}", calm.dropped, verdict(calm_met)]
    above = [
        f"{flood.offered / capacity:.1f}x",
        f"{flood.in_time / capacity:.0%}",
        f"{flood.counted_ok / capacity:.0%}",
    ]
    return [name, f"{capacity:,.0f}", *below, *above, verdict(flood_met)]


def light_call_rows(server):
    """The slowest of some light calls that are made just after others have got in their way."""
    with channel(server) as opened:
        stub, light, long = RerankServiceStub(opened), request(k=1), heavy()

        def slowest():
            times = timeit.repeat(lambda: stub.Rerank(light, timeout=3), number=1, repeat=100)
            return f"{max(times) * 1000:.1f}"

        stub.Rerank(light, timeout=60)
        yield ["nothing", slowest()]
        for future in [stub.Rerank.future(long, timeout=DEADLINE_MS / 1000) for _ in range(4)]:
            future.exception()
        yield ["four calls to order 20,000 candidates, abandoned", slowest()]
        running = [stub.Rerank.future(long) for _ in range(8)]
        yield ["eight such calls, running", slowest()]
        for future in running:
            future.cancel()
        stalled = [HeldCall(opened) for _ in range(100)]
        yield ["100 senders that stall", slowest()]
        for call in stalled:
            call.finish().cancel()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one second of each load")
    seconds = 1 if parser.parse_args(argv).quick else 3
    workload = Workload(2000, 128, 100)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        build_catalog(Path(folder, "catalog"), dict(enumerate(workload.table)))
        with on_core(0):
            server = stack.enter_context(running_server(None, "--catalog", Path(folder, "catalog")))
        print_table(
            f"None dropped at 70% of capacity; at 3x, {TARGET:.0%} of it answered in time (aim {AIM:.0%})",
            [
                "call",
                "capacity, calls a second",
                "offered",
                "dropped",
                "",
                "offered",
                "in time",
                "counted OK",
                "",
            ],
            (row(name, server, load, seconds) for name, load in loads(server.address, workload)),
        )
        print_table("Light calls behind others", ["behind", "slowest of 100, ms"], light_call_rows(server))
    return 0


if __name__ == "__main__":
    sys.exit(main())
