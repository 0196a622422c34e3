"""What a server on one core answers in time, with calls arriving at random below and above its capacity.

Calls have a deadline of 50 ms and the flags are the defaults. Needs h2load.
"""

import argparse
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import numpy as np

from benchmarks.checkouts import variables_for
from benchmarks.serving import Workload
from benchmarks.serving_load import Load, on_core
from benchmarks.timing import print_table, verdict
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import HeldCall, build_catalog, channel, heavy, in_flight, request
from tests.support.server import eventually, running_server

DEADLINE_MS = 50
TARGET, AIM = 0.85, 0.95
CLOSE_ENOUGH = 0.95
"""The share of the intended load that a run must reach to count."""
FLOOD = 3 / CLOSE_ENOUGH
"""So many times the capacity are intended, so that three times are offered."""
SMALL = Workload(500, 128, 20)


def loads(address, workload):
    """Calls of several weights."""
    for strategy, k in (("mmr", 400), ("dpp", 100)):
        message = workload.request("numbers")
        message.policy.strategy, message.k = strategy, k
        yield f"2,000 x 128 by id, `{strategy}`, k = {k}", Load(address, message)
    yield "batches of 32 by id, 500 x 128", Load(address, SMALL.batch(), "BatchRerank")


class Outcome(NamedTuple):
    """The first three are calls a second, or shares of a capacity."""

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


def capacity_of(load, seconds):
    return load.rate(round(load.rate(50) * seconds / 2))


def median_outcome(server, load, times, capacity_load, seconds, rounds):
    """The capacity, and the outcome of so many times that, in shares of it. Each is the median of the rounds.

    A shared machine's speed drifts, so the capacity is measured just before and just after each round.
    """
    capacities, outcomes = [capacity_of(capacity_load, seconds)], []
    for _ in range(rounds):
        *rates, dropped = offer(server, load, times * capacities[-1], seconds)
        capacities.append(capacity_of(capacity_load, seconds))
        outcomes.append([*np.divide(rates, mean(capacities[-2:])), dropped])
    return median(capacities), Outcome(*np.median(outcomes, axis=0))


def row(name, server, load, seconds, rounds):
    _, calm = median_outcome(server, load, 0.7, load, seconds, rounds)
    capacity, flood = median_outcome(server, load, FLOOD, load, seconds, rounds)
    calm_met = calm.dropped == 0 and calm.offered >= CLOSE_ENOUGH * 0.7
    flood_met = flood.in_time >= TARGET and flood.offered >= CLOSE_ENOUGH * 3
    below = [f"{calm.offered:.0%}", f"{calm.dropped:.0f}", verdict(calm_met)]
    above = [f"{flood.offered:.1f}x", f"{flood.in_time:.0%}", f"{flood.counted_ok:.0%}"]
    return [name, f"{capacity:,.0f}", *below, *above, verdict(flood_met)]


def small_call_rows(servers, seconds, rounds):
    """A refusal costs the same for any call, so small ones fare worst in a flood."""
    small = {name: Load(server.address, SMALL.request("numbers")) for name, server in servers.items()}
    for measure in reversed(servers):
        for name in servers if measure == "released" else [measure]:
            capacity, flood = median_outcome(
                servers[name], small[name], FLOOD, small[measure], seconds, rounds
            )
            is_met = flood.in_time >= 1 and flood.offered >= CLOSE_ENOUGH * 3
            figures = [f"{capacity:,.0f}", f"{flood.offered:.1f}x", f"{flood.in_time:.0%}"]
            target = f"100%: {verdict(is_met)}" if (name, measure) == ("slatewise", "released") else ""
            yield [name, measure, *figures, target]


def light_call_times(server):
    """By what is in their way, the seconds of the slowest of some light calls."""
    with channel(server) as opened:
        stub, light, long = RerankServiceStub(opened), request(k=1), heavy()

        def slowest():
            return max(timeit.repeat(lambda: stub.Rerank(light, timeout=3), number=1, repeat=100))

        stub.Rerank(light, timeout=60)
        times = {"nothing": slowest()}
        for future in [stub.Rerank.future(long, timeout=DEADLINE_MS / 1000) for _ in range(4)]:
            future.exception()
        times["four calls to order 20,000 candidates, abandoned"] = slowest()
        running = [stub.Rerank.future(long) for _ in range(8)]
        times["eight such calls, running"] = slowest()
        for future in running:
            future.cancel()
        stalled = [HeldCall(opened) for _ in range(100)]
        times["100 senders that stall"] = slowest()
        for call in stalled:
            call.finish().cancel()
    in_flight(server, 0)
    time.sleep(0.2)
    return times


def light_call_rows(servers, rounds):
    with on_core(-1):
        turns = [[light_call_times(server) for server in servers.values()] for _ in range(rounds)]
    for obstacle in turns[0][0]:
        ours, *released = np.median([[times[obstacle] for times in turn] for turn in turns], axis=0)
        figures = [f"{seconds * 1000:.1f}" for seconds in (ours, *released)]
        yield [obstacle, *figures, *(verdict(ours <= theirs) for theirs in released)]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one second of each load")
    parser.add_argument("--released", type=Path, metavar="FOLDER", help="a checkout of another commit")
    options = parser.parse_args(argv)
    seconds, rounds = (1, 1) if options.quick else (3, 7)
    variables = {"slatewise": None} | (
        {"released": variables_for(options.released)} if options.released else {}
    )
    workload = Workload(2000, 128, 100)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        build_catalog(catalog := Path(folder, "catalog"), dict(enumerate(workload.table)))
        with on_core(0):
            servers = {
                name: stack.enter_context(running_server(None, "--catalog", catalog, env=env))
                for name, env in variables.items()
            }
        server = servers["slatewise"]
        print_table(
            f"None dropped at 70% of capacity; at 3x, {TARGET:.0%} of it answered in time (aim {AIM:.0%})",
            ["call", "capacity, a second", "offered", "dropped", "", "offered", "in time", "counted OK", ""],
            (row(name, server, load, seconds, rounds) for name, load in loads(server.address, workload)),
        )
        print_table(
            "A flood of small calls, by id at 500 x 128",
            ["server", "against the capacity of", "calls a second", "offered", "in time", "target"],
            small_call_rows(servers, seconds, rounds),
        )
        print_table(
            "The slowest of 100 light calls, in ms: the median of several runs",
            ["behind", *servers, *["no worse"] * (len(servers) - 1)],
            light_call_rows(servers, rounds),
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
