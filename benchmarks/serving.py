"""Slatewise through gRPC on one core, against a baseline server and against grpcio's floor. Needs h2load."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks.data import candidates
from benchmarks.serving_load import IN_FLIGHT, Load, on_core, peer_server, race_rates
from benchmarks.serving_peers import RELEVANCE_WEIGHT
from benchmarks.timing import print_table, verdict
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service.calls import build_catalog
from tests.support.reference_scene import Scene
from tests.support.server import running_server

CATALOG_ITEMS = 20_000
BATCH = 32


class Workload:
    """Requests for `count` of a catalog's items. Each item has a numeric and a string id."""

    def __init__(self, count, dim, k):
        self.k, self._rng = k, np.random.default_rng(0)
        self.scores, self.vectors = candidates(count, dim)
        self.rows = self._rng.choice(CATALOG_ITEMS, count, replace=False)
        self.table = candidates(CATALOG_ITEMS, dim, seed=1)[1]
        self.table[self.rows] = self.vectors

    def request(self, form, scores=None):
        items = pb.Items(scores=self.scores if scores is None else scores)
        if form == "strings":
            items.ids.extend(map(_string_id, self.rows))
        else:
            items.numeric_ids.extend(self.rows.tolist())
        if form == "inline":
            items.embeddings.CopyFrom(pb.Matrix(dim=self.vectors.shape[1], data=self.vectors.tobytes()))
        return pb.RerankRequest(candidates=items, k=self.k)

    def batch(self):
        requests = [self.request("numbers", self._rng.permutation(self.scores)) for _ in range(BATCH)]
        return pb.BatchRerankRequest(requests=requests)

    def check(self, scores, response):
        """Every pick must be the best by a plain float64 MMR, up to float32's noise."""
        scene = Scene({"scores": np.array(scores), "embeddings": self.vectors})
        weight = RELEVANCE_WEIGHT / (RELEVANCE_WEIGHT + scene.stretch * (1 - RELEVANCE_WEIGHT))
        unit = self.vectors / np.linalg.norm(self.vectors.astype(np.float64), axis=1, keepdims=True)
        picks = list(response.indices)
        right = len(set(picks)) == self.k
        for slot, pick in enumerate(picks):
            closest = (unit @ unit[picks[:slot]].T).max(axis=1) if slot else 0
            gains = weight * scene.relevance - (1 - weight) * closest
            right &= gains[pick] > np.delete(gains, picks[:slot]).max() - 1e-5
        if not right:
            raise RuntimeError(f"the server's slate is not MMR's: {picks}")


def _string_id(row):
    return f"video-{row:07d}"


@contextmanager
def pinned_server(*args, env=None):
    with ExitStack() as stack:
        with on_core(0):
            server = stack.enter_context(running_server(None, *args, env=env))
        yield server
        metrics = server.metrics()
        if metrics("grpc_server_handled_total", grpc_code="OK") != metrics("grpc_server_started_total"):
            raise RuntimeError("some calls did not end with grpc-status 0")


@contextmanager
def loads_of(workload, forms):
    """Checked loads by (server, form), on Slatewise and its two peers."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        np.save(Path(folder, "table.npy"), workload.table)
        by_number = dict(enumerate(workload.table))
        build_catalog(
            Path(folder, "catalog"), by_number | {_string_id(n): row for n, row in by_number.items()}
        )
        ours = stack.enter_context(pinned_server("--catalog", Path(folder, "catalog"))).address
        peers = {
            kind: stack.enter_context(peer_server(kind, Path(folder, "table.npy")))
            for kind in ("baseline", "floor")
        }
        loads = {}
        for form in forms:
            loads["slatewise", form] = _checked_load(ours, workload, form)
            if form in ("inline", "numbers"):
                loads |= {
                    (kind, form): Load(address, workload.request(form)) for kind, address in peers.items()
                }
        yield loads


def _checked_load(address, workload, form):
    if form != "batch":
        load = Load(address, workload.request(form))
        workload.check(workload.scores, pb.RerankResponse.FromString(load.answer))
        return load
    batch = workload.batch()
    load = Load(address, batch, "BatchRerank")
    for request, result in zip(
        batch.requests, pb.BatchRerankResponse.FromString(load.answer).results, strict=True
    ):
        workload.check(request.candidates.scores, result.response)
    return load


def print_throughput(small, large):
    def row(name, rates, form, target, aim, peer_form=None, slates=1):
        ours, baseline = rates["slatewise", form] * slates, rates["baseline", peer_form or form]
        floor = rates["floor", peer_form or form]
        figures = [f"{ours:,.0f}", f"{baseline:,.0f}", f"{floor:,.0f}", f"{ours / floor:.0%}"]
        return [
            name,
            *figures,
            f"{ours / baseline:.2f}x",
            f"{target}x",
            f"{aim}x",
            verdict(ours >= target * baseline),
        ]

    print_table(
        f"Slates a second on one core, {IN_FLIGHT} calls in flight",
        ["call", "Slatewise", "baseline", "floor", "share of floor", "ratio", "target", "aim", ""],
        [
            row("inline, 500 x 128, k = 20", small, "inline", 1.7, 2.2),
            row("by id, 500 x 128, k = 20", small, "numbers", 2, 3),
            row("by id, 1,000 x 768, k = 50", large, "numbers", 5, 10),
            row(f"batches of {BATCH} by id, 500 x 128", small, "batch", 4, 8, "numbers", BATCH),
        ],
    )
    cost = small["slatewise", "numbers"] / small["slatewise", "strings"]
    figures = [f"{small['slatewise', 'strings']:,.0f}", f"{cost:.2f}x", "at most 1.3x", verdict(cost <= 1.3)]
    print_table(
        "String ids",
        ["call", "Slatewise", "cost against numeric ids", "target", ""],
        [["by id, 500 x 128", *figures]],
    )


def latency_rows(loads, rates, seconds):
    for name, form in (("inline", "inline"), ("by id", "numbers")):
        runs = [loads["slatewise", form].latencies(rates["slatewise", form] / 2, seconds) for _ in range(5)]
        each = np.array([np.percentile(durations, [50, 99]) * 1000 for durations, _ in runs])
        (p50, p99), reached = np.median(each, axis=0), np.median([rate for _, rate in runs])
        figures = [f"{figure:.2f} ms" for figure in (p50, p99, each[:, 1].max())]
        yield [name, f"{reached:,.0f}", *figures, "1 ms", "0.5 ms", verdict(p99 < 1)]


def start_up_rows(workload, cold):
    """A start with no compiled kernel on disk, then one with them all, which then serves for a while."""
    with tempfile.TemporaryDirectory() as cache:
        env = {"NUMBA_CACHE_DIR": cache} if cold else {}
        for name, target, aim in [("cold", 30, 10)] * cold + [("warm", 3, 1)]:
            began = time.perf_counter()
            with pinned_server(env=env) as server:
                seconds = time.perf_counter() - began
                Load(server.address, workload.request("inline")).rate(2000)
                megabytes = psutil.Process(server.process.pid).memory_info().rss / 1e6
            yield [
                f"start to ready, {name}",
                f"{seconds:.1f} s",
                f"{target} s",
                f"{aim} s",
                verdict(seconds <= target),
            ]
            yield [
                f"memory after a {name} start and load",
                f"{megabytes:.0f} MB",
                "300 MB",
                "200 MB",
                verdict(megabytes <= 300),
            ]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="short turns, and no cold start")
    quick = parser.parse_args(argv).quick
    seconds, rounds = (0.2, 1) if quick else (1, 7)
    workload = Workload(500, 128, 20)
    with loads_of(workload, ["inline", "numbers", "strings", "batch"]) as loads:
        small = race_rates(loads, seconds, rounds)
        latencies = list(latency_rows(loads, small, 4 * seconds))
    with loads_of(Workload(1000, 768, 50), ["numbers"]) as loads:
        large = race_rates(loads, seconds, rounds)
    print_throughput(small, large)
    header = ["call", "calls a second", "p50", "p99", "p99, worst run", "p99 target", "aim", ""]
    print_table(
        "Latency at half of peak load, 500 x 128, as h2load sees it: the median of five runs",
        header,
        latencies,
    )
    rows = list(start_up_rows(workload, cold=not quick))
    print_table("The server without a catalog", ["what", "measured", "target", "aim", ""], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
