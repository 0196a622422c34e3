"""What the decision log costs a server and a disk, and the time and memory of `compare`. Needs h2load."""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import slatewise
from benchmarks.checkouts import variables_for
from benchmarks.offline import SLATEWISE, peak_megabytes
from benchmarks.serving import Workload, pinned_server
from benchmarks.serving_load import Load, race_rates
from benchmarks.timing import print_table, verdict
from slatewise.config.file import Config
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.service.decision_log.recorder import DecisionLog
from slatewise.service.decision_log.slates import Entry
from slatewise.service.heap import reuse_freed_memory
from slatewise.service.options import ServerOptions
from slatewise.service.routes import Routes
from slatewise.service.served import Served
from slatewise.service.telemetry.metrics import Metrics
from slatewise.service.wire.encode import encode_slate
from slatewise_client.model.slate import Measures
from slatewise_client.v1 import rerank_pb2 as pb
from tests.decisions.logs import experiment, sources_of, write_entries
from tests.service.calls import build_catalog
from tests.support.server import eventually

SLOTS, ITEMS, VISITS = 20, 1_000_000, 4
CHUNK = 50_000
DIFFERENT_CALLS = 4000
MOST_COST, MOST_BYTES, MOST_SECONDS, MOST_MEGABYTES = 0.07, 300, 60, 1000


def uuids(random, count):
    digits = random.bytes(16 * count).hex()
    cuts = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))
    return ["-".join(digits[at + a : at + b] for a, b in cuts) for at in range(0, 32 * count, 32)]


def served_call(random, name, route):
    """A request for 20 of 500 candidates, and an answer to it."""
    ids, scores = random.integers(ITEMS, size=500), random.random(500, np.float32)
    wire = pb.RerankRequest(candidates=pb.Items(numeric_ids=ids, scores=scores)).SerializeToString()
    slate = slatewise.rerank(scores, random.normal(size=(500, 8)), ids=ids, k=SLOTS)
    response = encode_slate(slate, Keys.of(ids), route.applied(slate.relevance_weight), Budget())
    return [Served(np.frombuffer(wire, np.uint8), name, f"user-{name[:8]}", 500, route, slate, response)]


def server_seconds(folder, released, seconds, rounds):
    """Seconds per call of servers that share one core and take turns. The log's thread shares it too."""
    workload = Workload(500, 128, SLOTS)
    build_catalog(folder / "catalog", dict(enumerate(workload.table)))
    request, flags = workload.request("numbers"), ("--catalog", folder / "catalog")
    request.request_id, request.experiment_key = "8d1f5c0e-7a52-4c1b-9a55-3f2b6f0e4d17", "user-1234567"
    with ExitStack() as stack:

        def server(log=None, env=None):
            # The bound is small, so that the cost of rotating and deleting files is included.
            log_flags = ("--decision-log", folder / log, "--decision-log-bytes", 2**27) if log else ()
            return stack.enter_context(pinned_server(*flags, *log_flags, env=env))

        servers = {"off": server(), "on": server("live")}
        if released:
            env = variables_for(released)
            servers |= {"released": server(env=env), "released on": server("released", env)}
        rates = race_rates(
            {name: Load(each.address, request) for name, each in servers.items()}, seconds, rounds
        )

        def is_all_written():
            metrics = servers["on"].metrics()
            return metrics("slatewise_decisions_logged_total") == metrics("slatewise_slates_total")

        eventually(is_all_written, 10)  # A log that dropped records would look cheap.
    return {name: 1 / rate for name, rate in rates.items()}


def recorder_seconds(folder, candidates, rounds):
    """The log's CPU time per slate when all requests differ. Repeats of one would compress too well."""
    random, metrics = np.random.default_rng(0), Metrics()
    route = Routes(Config(), {}, metrics).find(pb.RerankRequest(), Budget())
    calls = [served_call(random, name, route) for name in uuids(random, DIFFERENT_CALLS)]
    options = ServerOptions(
        decision_log=str(folder / "varied"), decision_log_bytes=2**27, decision_log_candidates=candidates
    )
    reuse_freed_memory()  # as a server does
    seconds = []
    for _ in range(rounds):
        log, began = DecisionLog(options, Metrics().registry), time.process_time()
        for call in calls:
            log.record(call)
        log.close()
        seconds.append((time.process_time() - began) / len(calls))
    return float(np.median(seconds))


def print_cost(folder, released, seconds, rounds):
    served = server_seconds(folder, released, seconds, rounds)
    base = served.get("released", served["off"])
    costs = {
        "a server with the log, less one without; one request repeated": served["on"] - served["off"],
        "the log alone, on requests that all differ": recorder_seconds(folder, 1, rounds),
        "the same with --decision-log-candidates 0": recorder_seconds(folder, 0, rounds),
    }
    if released:
        costs["the released server with its log, less one without"] = served["released on"] - base
    print_table(
        f"The log's cost by id at 500 x 128, beside the {1e6 * base:.0f} µs of a call to "
        f"{'the released' if released else 'this'} server",
        ["measured as", "µs per slate", "share of a call", "target", "aim", ""],
        [
            [name, f"{1e6 * cost:.1f}", f"{cost / base:.1%}", "7%", "3%", verdict(cost / base <= MOST_COST)]
            for name, cost in costs.items()
        ],
    )


def add_slates(folder, start, stop):
    """Generated slates of two arms, with a purchase on every third. Gives the revenue of each arm."""
    random, revenue = np.random.default_rng(start), np.zeros(2)
    sources = sources_of(experiment({"a": 1, "b": 1}, a={"relevance_weight": 1}))
    (folder / "purchases").mkdir(exist_ok=True)
    for first in range(start, stop, CHUNK):
        names, ids, began = uuids(random, CHUNK), random.integers(ITEMS, size=(CHUNK, SLOTS)), time.time_ns()
        # A user's visits are spread over the whole log. Even users are in one arm, and odd ones in the other.
        users = 2 * random.integers(stop // VISITS // 2, size=CHUNK) + np.arange(CHUNK) % 2
        rows = zip(names, users.tolist(), ids.tolist(), random.random((CHUNK, 3)).tolist(), strict=True)
        entries = [
            Entry(
                began + 10**6 * at,
                f"0123456789ab-{first + at}",
                name,
                0,
                f"user-{user}",
                sources["ab"[at % 2]],
                shown,
                True,
                (),
                Measures(*figures, 0.6),
            )
            for at, (name, user, shown, figures) in enumerate(rows)
        ]
        write_entries(folder / "log", entries)
        amounts = random.lognormal(2, 1, len(names[::3]))
        revenue += amounts[::2].sum(), amounts[1::2].sum()
        purchases = {"request_id": names[::3], "id": ids[::3, 0], "revenue": amounts}
        pq.write_table(pa.table(purchases), folder / "purchases" / f"{first}.parquet")
    return revenue


def run(*arguments):
    """A command's seconds and its peak megabytes."""
    began = time.perf_counter()
    megabytes = peak_megabytes((*SLATEWISE, *arguments))
    return time.perf_counter() - began, megabytes


def print_compare(folder, slates):
    rows, revenue = [], np.zeros(2)
    flags = ("--labels", folder / "purchases", "--label-column", "revenue", "--out", folder / "report")
    for start, stop in ((0, slates // 10), (slates // 10, slates)):
        revenue += add_slates(folder, start, stop)
        seconds, megabytes = run("compare", folder / "log", *flags)
        arms = json.loads((folder / "report" / "figures.json").read_text())["arms"].values()
        if not np.allclose([arm["users"] * arm["means"]["per_user"]["value"] for arm in arms], revenue):
            raise RuntimeError("the arms' revenue is not what was generated")
        size = sum(path.stat().st_size for path in (folder / "log").iterdir()) / stop
        is_met = size <= MOST_BYTES and seconds <= MOST_SECONDS and megabytes <= MOST_MEGABYTES
        rows.append([f"{stop:,}", f"{size:.0f}", f"{seconds:.1f} s", f"{megabytes:.0f} MB", verdict(is_met)])
    print_table(
        f"`compare` on generated slates of {SLOTS} without their requests. The targets for ten million are "
        f"{MOST_BYTES} bytes each, {MOST_SECONDS} s and {MOST_MEGABYTES:,} MB",
        ["slates", "bytes per slate", "time", "peak memory", ""],
        rows,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="short turns, and 500,000 slates")
    parser.add_argument("--only", choices=["cost", "compare"])
    parser.add_argument("--released", type=Path, help="a checkout, whose server's time per call is the base")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "compare":
            print_cost(Path(folder), options.released, *((0.2, 1) if options.quick else (2, 11)))
        if options.only != "cost":
            print_compare(Path(folder), 500_000 if options.quick else 10_000_000)


if __name__ == "__main__":
    main()
