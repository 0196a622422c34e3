"""What a server on one core answers in time, with calls arriving at random below and above its capacity.

Calls have a deadline of 50 ms and the flags are the defaults. Needs h2load.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.serving import Workload
from benchmarks.serving_load import Load, on_core
from benchmarks.timing import print_table, verdict
from tests.service.calls import build_catalog
from tests.support.server import eventually, running_server

DEADLINE_MS = 50
TARGET, AIM = 0.85, 0.95


def loads(address, workload):
    """Calls of several weights. A refusal costs the same for each, so the lightest fare worst."""
    for k in (400, 100):
        workload.k = k
        request = workload.request("numbers")
        request.policy.strategy = "dpp" if k == 100 else "mmr"
        yield f"2,000 x 128 by id, `{request.policy.strategy}`, k = {k}", Load(address, request)
    small = Workload(500, 128, 20)
    yield "batches of 32 by id, 500 x 128", Load(address, small.batch(), "BatchRerank")
    yield "500 x 128 by id, k = 20", Load(address, small.request("numbers"))


def offer(server, load, rate, seconds):
    """Calls a second offered and answered in time, and how many calls were shed or expired."""

    def dropped():
        eventually(lambda: server.metrics()("slatewise_in_flight") == 0)
        metrics = server.metrics()
        return metrics("slatewise_shed_total") + metrics("slatewise_expired_total")

    before = dropped()
    starts = np.random.default_rng(0).exponential(1 / rate, round(rate * seconds)).cumsum()
    offered, in_time = load.answered_in_time(starts, DEADLINE_MS)
    return offered, in_time, round(dropped() - before)


def row(name, server, load, seconds):
    capacity = load.rate(round(load.rate(50) * seconds / 2))
    calm, _, shed = offer(server, load, 0.7 * capacity, seconds)
    flood, in_time, _ = offer(server, load, 3 * capacity, seconds)
    share = in_time / capacity
    below = [f"{calm / capacity:.0%}", shed, verdict(shed == 0)]
    return [
        name,
        f"{capacity:,.0f}",
        *below,
        f"{flood / capacity:.1f}x",
        f"{share:.0%}",
        verdict(share >= TARGET),
    ]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one second of each load")
    seconds = 1 if parser.parse_args(argv).quick else 4
    workload = Workload(2000, 128, 100)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        build_catalog(Path(folder, "catalog"), dict(enumerate(workload.table)))
        with on_core(0):
            server = stack.enter_context(running_server(None, "--catalog", Path(folder, "catalog")))
        print_table(
            f"None dropped at 70% of capacity; at 3x, {TARGET:.0%} of it answered in time (aim {AIM:.0%})",
            ["call", "capacity, calls a second", "offered", "dropped", "", "offered", "in time", ""],
            (row(name, server, load, seconds) for name, load in loads(server.address, workload)),
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
