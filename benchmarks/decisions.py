"""What the decision log costs a server, and the time and memory of `export` and `compare`. Needs h2load."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.offline import SLATEWISE, peak_megabytes
from benchmarks.serving import Workload, pinned_server
from benchmarks.serving_load import Load, race_rates
from benchmarks.timing import print_table, verdict
from slatewise.service.decision_files import RotatingFiles, to_batch
from slatewise.service.provenance import Provenance
from slatewise_client.v1 import rerank_pb2 as pb
from tests.decisions.logs import experiment
from tests.service.calls import build_catalog
from tests.support.server import eventually

CANDIDATES, SLOTS, ITEMS, VISITS = 20, 10, 50_000, 4
CHUNK = 10_000
LEVEL = 1.25
"""Memory counts as level if four times the slates take at most this much more."""


def print_cost(folder, seconds, rounds):
    """Two servers share one core and take turns. The log's thread is on that core too."""
    workload = Workload(500, 128, 20)
    build_catalog(folder / "catalog", dict(enumerate(workload.table)))
    request, flags = workload.request("numbers"), ("--catalog", folder / "catalog")
    request.request_id, request.experiment_key = "8d1f5c0e-7a52-4c1b-9a55-3f2b6f0e4d17", "user-1234567"
    # The bound is small, so that the cost of rotating and deleting files is included.
    log_flags = ("--decision-log", folder / "live", "--decision-log-bytes", 2**27)
    with pinned_server(*flags) as plain, pinned_server(*flags, *log_flags) as logging:
        loads = {"off": Load(plain.address, request), "on": Load(logging.address, request)}
        rates = race_rates(loads, seconds, rounds)

        def is_all_written():
            metrics = logging.metrics()
            return metrics("slatewise_decisions_logged_total") == metrics("slatewise_slates_total")

        eventually(is_all_written, 10)  # A log that dropped records would look cheap.
    cost = 1 - rates["on"] / rates["off"]
    figures = [
        f"{rates['off']:,.0f}",
        f"{rates['on']:,.0f}",
        f"{cost:.1%}",
        "10%",
        "3%",
        verdict(cost <= 0.1),
    ]
    print_table(
        "Slates a second on one core, with every slate logged and none dropped",
        ["call", "log off", "log on", "cost", "target", "aim", ""],
        [["by id, 500 x 128, k = 20", *figures]],
    )


def add_slates(folder, start, stop):
    """Generated slates of two arms, and a click on every third. Each is one of CHUNK different requests."""
    random, config = np.random.default_rng(0), experiment({"a": 1, "b": 1})
    origins = {arm: Provenance.of(config, arm, "trial").to_json() for arm in "ab"}
    ids = random.integers(ITEMS, size=(CHUNK, CANDIDATES))
    requests = [
        pb.RerankRequest(
            candidates=pb.Items(numeric_ids=row, scores=random.random(CANDIDATES))
        ).SerializeToString()
        for row in ids
    ]
    responses = [
        pb.RerankResponse(
            indices=range(SLOTS),
            numeric_ids=row[:SLOTS],
            measures=pb.Measures(diversity=random.random(), relevance_retained=random.random()),
            applied=pb.Applied(policy="ab"[at % 2], experiment="trial"),
        ).SerializeToString()
        for at, row in enumerate(ids)
    ]
    files = RotatingFiles(folder / "log", 2**32)
    (folder / "clicks").mkdir(exist_ok=True)
    for first in range(start, stop, CHUNK):
        names = [f"{first + at:036}" for at in range(CHUNK)]
        users = [f"user-{first + at % (CHUNK // VISITS)}" for at in range(CHUNK)]
        rows = enumerate(zip(names, users, requests, responses, strict=True))
        files.append(to_batch([(time.time_ns(), *row, b"", origins["ab"[at % 2]]) for at, row in rows]))
        clicks = {"request_id": names[::3], "id": ids[::3, 0], "label": np.ones(len(names[::3]))}
        pq.write_table(pa.table(clicks), folder / "clicks" / f"{first}.parquet")
    files.close()


def run(*arguments):
    """A command's seconds and its peak megabytes."""
    began = time.perf_counter()
    megabytes = peak_megabytes((*SLATEWISE, *arguments))
    return time.perf_counter() - began, megabytes


def print_memory(folder, slates):
    commands = {
        "decisions export": ("decisions", "export", folder / "log", "--out", folder / "rows.parquet"),
        "compare": ("compare", folder / "log", "--labels", folder / "clicks", "--out", folder / "report"),
    }
    runs = []
    for start, stop in ((0, slates // 4), (slates // 4, slates)):
        add_slates(folder, start, stop)
        runs.append({name: run(*command) for name, command in commands.items()})
    if pq.read_metadata(folder / "rows.parquet").num_rows != slates * CANDIDATES:
        raise RuntimeError("the export lacks rows")
    rows = []
    for name in commands:
        (_, few), (seconds, many) = (each[name] for each in runs)
        figures = [f"{seconds:.0f} s", f"{few:.0f} MB", f"{many:.0f} MB", f"at most {LEVEL}x"]
        rows.append([name, *figures, verdict(many <= LEVEL * few)])
    print_table(
        f"{slates:,} generated slates of {SLOTS} from {CANDIDATES}, for {slates // VISITS:,} users",
        ["command", "time", "memory for a quarter", "memory for all", "target", ""],
        rows,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="short turns, and 40,000 slates")
    parser.add_argument("--only", choices=["cost", "memory"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "memory":
            print_cost(Path(folder), *((0.2, 1) if options.quick else (2, 7)))
        if options.only != "cost":
            print_memory(Path(folder), 40_000 if options.quick else 1_000_000)


if __name__ == "__main__":
    main()
