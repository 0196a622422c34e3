"""Slatewise through gRPC on one core, beside a baseline server, an empty `grpc.server` and any release.

Needs h2load.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks.checkouts import variables_for
from benchmarks.data import candidates
from benchmarks.serving_load import IN_FLIGHT, Load, on_core, peer_server, race_rates
from benchmarks.serving_peers import RELEVANCE_WEIGHT
from benchmarks.timing import micros, print_table, verdict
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
def loads_of(workload, forms, released):
    """Checked loads by (server, form), and the processes of Slatewise's servers by name."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        np.save(Path(folder, "table.npy"), workload.table)
        by_number = dict(enumerate(workload.table))
        build_catalog(
            Path(folder, "catalog"), by_number | {_string_id(n): row for n, row in by_number.items()}
        )
        variables = {"slatewise": None} | ({"released": variables_for(released)} if released else {})
        servers = {
            name: stack.enter_context(pinned_server("--catalog", Path(folder, "catalog"), env=env))
            for name, env in variables.items()
        }
        peers = {
            kind: stack.enter_context(peer_server(kind, Path(folder, "table.npy")))
            for kind in ("baseline", "floor")
        }
        loads = {}
        for form in forms:
            for name, server in servers.items():
                loads[name, form] = _checked_load(server.address, workload, form, name == "slatewise")
            if form in ("inline", "numbers"):
                loads |= {
                    (kind, form): Load(address, workload.request(form)) for kind, address in peers.items()
                }
        yield loads, {name: psutil.Process(server.process.pid) for name, server in servers.items()}


def _checked_load(address, workload, form, is_ours):
    """Only this checkout's slates are checked, since another's scale of relevance may differ."""
    if form == "batch":
        batch = workload.batch()
        load, requests = Load(address, batch, "BatchRerank"), batch.requests
        responses = [result.response for result in pb.BatchRerankResponse.FromString(load.answer).results]
    else:
        requests = [workload.request(form)]
        load = Load(address, requests[0])
        responses = [pb.RerankResponse.FromString(load.answer)]
    if is_ours:
        for request, response in zip(requests, responses, strict=True):
            workload.check(request.candidates.scores, response)
    return load


def print_throughput(small, large):
    def row(name, rates, form, targets, slates=1):
        ours, peer_form = rates["slatewise", form] * slates, form if form == "inline" else "numbers"
        cells = [name, f"{ours:,.0f}", f"{rates['floor', peer_form]:,.0f}"]
        peers = [rates["baseline", peer_form], rates.get(("released", form), 0) * slates]
        for peer, target in zip(peers, targets, strict=True):
            cells += [f"{peer:,.0f}", f"{ours / peer:.2f}x"] if peer else ["", ""]
            cells += [f"{target}x: {verdict(ours >= target * peer)}" if peer and target else ""]
        return cells

    print_table(
        f"Slates a second on one core, {IN_FLIGHT} calls in flight",
        [
            "call",
            "Slatewise",
            "empty `grpc.server`",
            "baseline",
            "ratio",
            "target",
            "released",
            "ratio",
            "target",
        ],
        [
            row("by id, 500 x 128, k = 20", small, "numbers", (3.6, 1.7)),
            row("by string id", small, "strings", (None, None)),
            row("inline", small, "inline", (2.5, None)),
            row(f"batches of {BATCH} by id", small, "batch", (None, 1), BATCH),
            row("by id, 1,000 x 768, k = 50", large, "numbers", (None, 1)),
        ],
    )


def print_cpu(loads, processes, calls, rounds):
    """One call at a time leaves the caches cold, and gives the loop no calls to run in a row."""

    def seconds(name):
        before = sum(processes[name].cpu_times()[:2])
        loads[name, "numbers"].rate(calls, in_flight=1)
        return (sum(processes[name].cpu_times()[:2]) - before) / calls

    ours, *released = np.median([[seconds(name) for name in processes] for _ in range(rounds)], axis=0)
    header, row = ["call", "Slatewise, µs"], ["by id, 500 x 128, k = 20", micros(ours)]
    for theirs in released:
        header += ["released, µs", "ratio", "target"]
        row += [micros(theirs), f"{theirs / ours:.2f}x", f"1.35x: {verdict(theirs >= 1.35 * ours)}"]
    print_table("Server CPU, one call at a time", header, [row])


def print_latencies(loads, rates, names, seconds):
    """Each server gets half of its own peak load."""
    rows = []
    for call, form in (("by id", "numbers"), ("inline", "inline")):
        turns = [
            {name: loads[name, form].latencies(rates[name, form] / 2, seconds) for name in names}
            for _ in range(5)
        ]
        for name in names:
            each = np.array([np.percentile(turn[name][0], [50, 99]) * 1000 for turn in turns])
            figures = [f"{figure:.2f}" for figure in (*np.median(each, axis=0), each[:, 1].max())]
            rows.append([call, name, f"{np.median([turn[name][1] for turn in turns]):,.0f}", *figures])
    print_table(
        "Latency at half of peak load, 500 x 128, as h2load sees it: the median of five runs",
        ["call", "server", "calls a second", "p50, ms", "p99, ms", "p99 of the worst run"],
        rows,
    )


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
    parser.add_argument("--released", type=Path, metavar="FOLDER", help="a checkout of another commit")
    options = parser.parse_args(argv)
    quick, released = options.quick, options.released
    seconds, rounds = (0.2, 1) if quick else (1, 7)
    with loads_of(Workload(1000, 768, 50), ["numbers"], released) as (loads, _):
        large = race_rates(loads, seconds, rounds)
    workload = Workload(500, 128, 20)
    with loads_of(workload, ["inline", "numbers", "strings", "batch"], released) as (loads, processes):
        small = race_rates(loads, seconds, rounds)
        print_throughput(small, large)
        print_cpu(loads, processes, round(5000 * seconds), rounds)
        print_latencies(loads, small, list(processes), 3 * seconds)
    rows = list(start_up_rows(workload, cold=not quick))
    print_table("The server without a catalog", ["what", "measured", "target", "aim", ""], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
