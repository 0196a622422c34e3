"""A million mixed calls on loopback, with streams, the decision log, reloads, bad requests and cancellations.

The server's memory must stay flat, and its metrics must equal the calls that were made.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import psutil

from benchmarks.serving import Workload
from benchmarks.timing import print_table, verdict
from slatewise.service.wire.fields import delimited
from slatewise_client.response import STATUS_CODES
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service import fuzzing
from tests.service.calls import BATCH, RERANK, STREAM, HeldCall, build_catalog, channel, heavy, in_flight
from tests.support.server import eventually, running_server, write_config

ROUNDS = 100
IN_FLIGHT = 16
DROPPED_A_ROUND = CANCELLED_A_ROUND = 5
STREAMED_SHARE = 0.3
FLAT_MEGABYTES = 10
CODES = {"OK": "OK", "INVALID_ARGUMENT": "InvalidArgument", "NOT_FOUND": "NotFound", "CANCELLED": "Canceled"}


def config(step):
    return {
        "catalogs": {"videos": {"path": "videos"}},
        "policies": {
            "default": {"catalog": "videos", "relevance_weight": 0.5 + step / 1000},
            "control": {"catalog": "videos", "relevance_weight": 1},
        },
        "experiments": {"home": {"salt": "soak", "arms": ["default", "control"]}},
    }


class Traffic:
    """Makes calls, and keeps its own count of how they ended."""

    def __init__(self, workload):
        self.codes, self.slates, self.batch_errors = Counter(), 0, 0
        self._rng = rng = random.Random(0)
        self._usual = [workload.request(form).SerializeToString() for form in ("inline", "numbers")]
        self._long = heavy().SerializeToString()
        self._varied = [fuzzing.sound_request(rng).SerializeToString() for _ in range(2000)]

    def run(self, opened, count):
        methods = {path: opened.unary_unary(path) for path in (RERANK, BATCH)}
        under_way = deque()
        streamed = round(count * STREAMED_SHARE)
        self._stream(opened, streamed)
        for _ in range(count - streamed):
            if self._rng.random() < 0.02:
                path, wire = BATCH, b"".join(delimited(1, self._request()) for _ in range(8))
            else:
                path, wire = RERANK, self._request()
            under_way.append((path, methods[path].future(wire, timeout=120)))
            if len(under_way) >= IN_FLIGHT:
                self._count(*under_way.popleft())
        for call in under_way:
            self._count(*call)

    def drop_connection(self, server):
        """Begin some calls, and hang up once the server has them."""
        in_flight(server, 0)
        with channel(server) as opened:
            held = [HeldCall(opened) for _ in range(DROPPED_A_ROUND)]
            in_flight(server, len(held))
        self.codes.update(call.finish().code().name for call in held)

    def cancel_work(self, server, opened):
        """Begin long calls, and cancel them once the server has them: some that run, and others that wait."""
        in_flight(server, 0)
        futures = [opened.unary_unary(RERANK).future(self._long) for _ in range(CANCELLED_A_ROUND)]
        in_flight(server, len(futures))
        for future in futures:
            future.cancel()
        self.codes.update(future.code().name for future in futures)

    def _stream(self, opened, count):
        """Send so many requests on streams. What a stream leaves unanswered is sent again on the next."""
        unanswered = deque(delimited(1, self._request()) for _ in range(count))
        method = opened.stream_stream(STREAM, response_deserializer=pb.StreamRerankResponse.FromString)
        while unanswered:
            for answer in method(iter(list(unanswered)), timeout=120):
                unanswered.popleft()
                self.codes[STATUS_CODES[answer.error.code].name] += 1
                self.slates += answer.HasField("response")

    def _request(self):
        rng, kind = self._rng, self._rng.random()
        if kind < 0.4:
            return rng.choice(self._varied)
        if kind < 0.5:
            return fuzzing.spoil_bytes(rng, rng.choice(self._varied))
        extra = pb.RerankRequest()  # merged into the usual request by being appended to it
        if kind < 0.6:
            extra.policy.relevance_weight = (
                rng.random()
            )  # never the same twice, so no cache can hold them all
        elif kind < 0.7:
            extra.policy_name, extra.experiment_key = "home", str(rng.random())
        elif kind < 0.72:
            extra.policy_name = str(rng.random())
        return rng.choice(self._usual) + extra.SerializeToString()

    def _count(self, path, future):
        self.codes[future.code().name] += 1
        if future.code() != grpc.StatusCode.OK:
            return
        if path == RERANK:
            self.slates += 1
            return
        errors = [
            result.HasField("error") for result in pb.BatchRerankResponse.FromString(future.result()).results
        ]
        self.batch_errors += sum(errors)
        self.slates += len(errors) - sum(errors)


def reload(server, step, publish):
    """A bad config, a good one and a new catalog, each seen by the server before the next."""
    write_config(server.config_path, "policies: {")
    eventually(lambda: len(server.logs("reload_failed")) == step)
    write_config(server.config_path, config(step))
    publish()
    eventually(lambda: len(server.logs("reloaded")) == 2 * step)


def soak(calls, rounds):
    """The traffic, the server's last metrics, and its megabytes after each round."""
    workload = Workload(100, 32, 10)
    traffic, megabytes = Traffic(workload), []
    with tempfile.TemporaryDirectory() as folder:

        def publish():
            topics = np.resize(fuzzing.VALUES, len(workload.table)).tolist()
            build_catalog(Path(folder, "videos"), dict(enumerate(workload.table)), topic=topics)

        publish()
        write_config(Path(folder, "config.yaml"), config(0))
        log = ["--decision-log", Path(folder, "decisions"), "--decision-log-bytes", 2**28]
        with running_server(Path(folder, "config.yaml"), "--reload-interval", 0.05, *log) as server:
            with channel(server) as opened, ThreadPoolExecutor(1) as reloader:
                for step in range(1, rounds + 1):
                    reloading = reloader.submit(reload, server, step, publish)
                    traffic.run(opened, calls // rounds - DROPPED_A_ROUND - CANCELLED_A_ROUND)
                    reloading.result()
                    traffic.drop_connection(server)
                    traffic.cancel_work(server, opened)
                    megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
            in_flight(server, 0)
            return traffic, server.metrics(), megabytes


def counts(traffic, metrics, rounds):
    """What happened, how often by the client's count, and how often by the server's."""
    yield "calls started", traffic.codes.total(), metrics("grpc_server_started_total")
    for code, label in CODES.items():
        yield (
            f"calls ended {code}",
            traffic.codes[code],
            metrics("grpc_server_handled_total", grpc_code=label),
        )
    yield "calls timed", traffic.codes.total(), metrics("grpc_server_handling_seconds_count")
    yield "slates", traffic.slates, metrics("slatewise_slates_total")
    yield "errors in batches", traffic.batch_errors, metrics("slatewise_batch_errors_total")
    internal = sum(
        metrics(name, grpc_code="Internal")
        for name in ("grpc_server_handled_total", "slatewise_batch_errors_total")
    )
    yield "internal errors", 0, internal
    yield "reloads", 2 * rounds, metrics("slatewise_reloads_total")
    yield "refused reloads", rounds, metrics("slatewise_reload_failures_total")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 calls")
    calls, rounds = (20_000, 10) if parser.parse_args(argv).quick else (1_000_000, ROUNDS)
    traffic, metrics, megabytes = soak(calls, rounds)
    compared = list(counts(traffic, metrics, rounds))
    rows = [[what, f"{made:,}", f"{seen:,.0f}", verdict(made == seen)] for what, made, seen in compared]
    print_table(f"Soak: {calls:,} mixed calls", ["count", "made", "in /metrics", "equal"], rows)
    fifths = [float(np.median(part)) for part in np.array_split(megabytes, 5)]
    growth = fifths[-1] - fifths[1]  # caches fill during the first
    flat = growth <= FLAT_MEGABYTES
    row = [
        " → ".join(f"{each:.0f}" for each in fifths),
        f"{growth:+.1f} MB",
        f"{FLAT_MEGABYTES} MB",
        verdict(flat),
    ]
    print_table(
        "Soak: memory", ["MB in each fifth of the run", "growth after the first", "at most", "met"], [row]
    )
    return 0 if flat and all(made == seen for _, made, seen in compared) else 1


if __name__ == "__main__":
    sys.exit(main())
