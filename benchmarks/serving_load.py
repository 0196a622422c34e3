"""Drive a server on one core with h2load from another."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import grpc
import numpy as np

from benchmarks.timing import peer_environment

IN_FLIGHT = 8
FINE_TIMERS = {"LIBEV_FLAGS": "1"}
"""h2load then waits with select(). With epoll it wakes only once a millisecond, and sends in bursts."""


@contextmanager
def on_core(index):
    """Processes started inside this block stay on one core: 0 is the first that is allowed, -1 the last."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [sorted(allowed)[index]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def peer_server(*args):
    """The address of one of `serving_peers`, with NumPy at its best on one core."""
    command = [sys.executable, "-m", "benchmarks.serving_peers", *map(str, args)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with on_core(0):
        process = subprocess.Popen(command, env=peer_environment(), **pipes)
    with process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"


class Load:
    """One request, repeated against one server. `answer` is what a real gRPC client got for it."""

    def __init__(self, address, request, method="Rerank"):
        path, message = f"/slatewise.v1.RerankService/{method}", request.SerializeToString()
        self._url = f"http://{address}{path}"
        self._body = b"\0" + len(message).to_bytes(4, "big") + message
        with grpc.insecure_channel(address) as channel:
            self.answer = channel.unary_unary(path)(message, timeout=60)

    def rate(self, calls, in_flight=IN_FLIGHT):
        """Calls a second, with so many of them under way."""
        report, _ = self._h2load(max(calls, IN_FLIGHT), "-c", 1, "-m", in_flight)
        self._require_slates(report, max(calls, IN_FLIGHT))
        return float(re.search(r"([\d.]+) req/s", report)[1])

    def latencies(self, rate, seconds):
        """Each call's seconds as h2load saw them, at an even `rate` calls a second, and the rate reached."""
        _, reached = self._paced(rate, seconds / 8)
        return self._paced(rate * rate / reached, seconds)  # h2load falls behind by its timers' lateness

    def answered_in_time(self, starts, deadline_ms):
        """Calls a second that were made, and that got a slate in time. `starts` are in seconds."""
        report, log = self._scripted(starts, "-m", 100_000, "-H", f"grpc-timeout: {deadline_ms}m")
        began, status, durations = np.loadtxt(log.splitlines()).T
        # The log does not tell a slate from a refusal, so every late reply is taken to have been a slate.
        late = np.count_nonzero((status == 200) & (durations > 1000 * deadline_ms))
        seconds = np.ptp(began) / 1e6
        return len(starts) / seconds, max(0, self._slates(report) - late) / seconds

    def _paced(self, rate, seconds):
        calls = max(10, round(rate * seconds))
        report, log = self._scripted(np.arange(calls) / rate, "-m", 500)
        self._require_slates(report, calls)
        starts, _, durations = np.loadtxt(sorted(log.splitlines()))[calls // 10 :].T / 1e6
        return durations, len(starts) / np.ptp(starts)

    def _scripted(self, starts, *flags):
        with tempfile.NamedTemporaryFile("w") as script:
            print(
                *(f"{1000 * start:.3f}\t{self._url}" for start in starts), sep="\n", file=script, flush=True
            )
            return self._h2load(len(starts), "-c", 1, *flags, "--timing-script-file", script.name)

    def _h2load(self, calls, *flags):
        with tempfile.TemporaryDirectory() as folder, on_core(-1):
            body, log = Path(folder, "body"), Path(folder, "log")
            body.write_bytes(self._body)
            headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
            command = ["h2load", "-n", calls, *flags, *headers, "-d", body, "--log-file", log, self._url]
            report = subprocess.check_output(
                list(map(str, command)), text=True, timeout=600, env=os.environ | FINE_TIMERS
            )
            return report, log.read_text()

    def _slates(self, report):
        """h2load counts a failed call as HTTP 200, but only a call with grpc-status 0 has a body."""
        return int(re.search(r"\((\d+)\) data", report)[1]) / (5 + len(self.answer))

    def _require_slates(self, report, calls):
        if self._slates(report) != calls:
            raise RuntimeError(f"some calls to {self._url} failed:\n{report}")


def race_rates(loads, seconds, rounds):
    """The median calls a second of each load, taking turns of about `seconds`."""
    calls = {name: round(load.rate(100) * seconds) for name, load in loads.items()}
    turns = [{name: load.rate(calls[name]) for name, load in loads.items()} for _ in range(rounds)]
    return {name: median(turn[name] for turn in turns) for name in loads}
