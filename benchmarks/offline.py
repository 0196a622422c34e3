"""`slatewise rerank` and `slatewise tune` as whole commands, start-up included: time and peak memory."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.commands import SLATEWISE
from benchmarks.timing import peer_environment, print_table

CANDIDATES, DIM, K, ITEMS, TOPICS = 200, 64, 10, 50_000, 40


Command = Sequence[object]


def write_log(path: Path, requests: int, *, interleaved: bool = False) -> Path:
    """A log as pandas writes one: row groups of a million rows, with full-precision clustered vectors."""
    random = np.random.default_rng(0)
    topics = random.integers(TOPICS, size=ITEMS)
    # The common part keeps every cosine positive: pyversity clips negative ones, and Slatewise does not.
    vectors = 1.5 + random.normal(size=(TOPICS, DIM))[topics] + 0.6 * random.normal(size=(ITEMS, DIM))
    with contextlib.ExitStack() as stack:
        writer = None
        for first in range(0, requests, 5000):
            numbers = np.arange(first, min(first + 5000, requests))
            ids = np.concatenate([random.choice(ITEMS, CANDIDATES, replace=False) for _ in numbers])
            owners = np.repeat(numbers, CANDIDATES)
            scores = random.normal(size=(len(numbers), TOPICS))[owners - first, topics[ids]]
            scores += 0.5 * random.normal(size=len(ids))
            components = vectors.astype(np.float32)[ids].ravel()
            part = pa.table(
                {
                    "request_id": owners,
                    "id": ids,
                    "score": scores,
                    "topic": topics[ids],
                    "label": (scores + random.logistic(size=len(ids)) > 5).astype(np.int64),
                    "embedding": pa.ListArray.from_arrays(
                        np.arange(len(ids) + 1, dtype=np.int32) * DIM, components
                    ),
                }
            )
            writer = writer or stack.enter_context(pq.ParquetWriter(path, part.schema))
            writer.write_table(part.take(random.permutation(len(part))) if interleaved else part)
    return path


def start(command: Command) -> subprocess.Popen[bytes]:
    """Run a command quietly, with BLAS as NumPy peers like it best."""
    return subprocess.Popen(
        list(map(str, command)), env=peer_environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )


def finish(process: subprocess.Popen[bytes]) -> None:
    _, errors = process.communicate()
    if process.returncode:
        raise SystemExit(f"{process.args!r} failed: {errors.decode()}")


def seconds(command: Command) -> float:
    """Wall time."""
    began = time.perf_counter()
    finish(start(command))
    return time.perf_counter() - began


def peak_megabytes(command: Command) -> float:
    """The most resident memory of the command and its workers together, sampled every 20 ms."""
    process, peak = start(command), 0
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (watched, *watched.children())))
        time.sleep(0.02)
    finish(process)
    return peak / 1e6


def rerank(log: Path) -> Command:
    as_pyversity = ("--normalization", "min_max")  # So that the two commands' slates can be compared.
    return (*SLATEWISE, "rerank", log, "-k", K, *as_pyversity, "--out", log.with_name("ours.parquet"))


def pandas(log: Path) -> Command:
    return (
        sys.executable,
        Path(__file__).with_name("offline_pandas.py"),
        log,
        log.with_name("peer.parquet"),
        K,
    )


def tune(log: Path, *flags: object) -> Command:
    return (*SLATEWISE, "tune", log, "--out", log.with_name("tuned"), *flags)


def race_pandas(logs: dict[int, Path], rounds: int) -> None:
    rows = []
    for requests, log in logs.items():
        times = [(seconds(pandas(log)), seconds(rerank(log))) for _ in range(rounds)]
        peer, ours = map(statistics.median, zip(*times, strict=True))
        slates = [pq.read_table(log.with_name(f"{who}.parquet"))["id"].to_numpy() for who in ("ours", "peer")]
        equal = (slates[0] == slates[1]).reshape(-1, K).all(axis=1).mean()
        if equal < 0.99:  # float32 near-ties may differ
            raise SystemExit(f"only {equal:.1%} of the slates equal pyversity's")
        target = "5x" if requests == max(logs) else "none: mostly start-up"
        rows.append(
            [f"{requests:,}", f"{peer:.1f}", f"{ours:.1f}", f"{peer / ours:.1f}x", target, f"{equal:.2%}"]
        )
    title = f"`rerank` against a pandas group-by over pyversity ({CANDIDATES} x {DIM}, k = {K})"
    print_table(title, ["requests", "pandas, s", "Slatewise, s", "speed-up", "target", "equal slates"], rows)


def time_tune(log: Path, requests: int) -> None:
    rows = []
    sweeps = {
        "default": (),
        "with intents": ("--intent-attribute", "topic"),
        "default, one worker": ("--workers", 1),
    }
    for name, flags in sweeps.items():
        took = seconds(tune(log, *flags))
        policies = len(json.loads((log.with_name("tuned") / "figures.json").read_text())["trials"])
        rows.append([name, policies, f"{took:.1f}", "none" if "--workers" in flags else "under 30 s"])
    title = f"`tune` on {requests:,} requests of {CANDIDATES} candidates"
    print_table(title, ["sweep", "policies", "s", "target"], rows)


def grow(logs: dict[int, Path], mixed: dict[int, Path]) -> None:
    few, many = logs
    rows = []
    cases = [
        ("`rerank`", [rerank(log) for log in logs.values()], "level"),
        ("`tune`, MMR", [tune(log, "--strategy", "mmr", "--workers", 2) for log in logs.values()], "level"),
        (
            "`rerank`, requests interleaved",
            [rerank(log) for log in mixed.values()],
            "bounded: the sort spills at 256 MB",
        ),
        ("pandas", [pandas(log) for log in logs.values()], "none"),
    ]
    for name, commands, target in cases:
        small, large = map(peak_megabytes, commands)
        rows.append([name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}x", target])
    print_table("Peak memory, MB", ["command", f"{few:,} requests", f"{many:,}", "growth", "target"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the size: checks that it runs")
    quick = parser.parse_args(argv).quick
    few = 100 if quick else 2000
    with tempfile.TemporaryDirectory() as folder:
        logs = {size: write_log(Path(folder, f"{size}.parquet"), size) for size in (few, 10 * few)}
        mixed = {
            size: write_log(Path(folder, f"mixed-{size}.parquet"), size, interleaved=True) for size in logs
        }
        seconds(tune(write_log(Path(folder, "warm.parquet"), 20), "--intent-attribute", "topic"))  # compiles
        race_pandas(logs, 1 if quick else 3)
        time_tune(logs[few], few)
        grow(logs, mixed)


if __name__ == "__main__":
    main()
