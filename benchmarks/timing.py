"""Timing and reporting that the benchmarks share."""

import os
import statistics
import time


def peer_environment():
    """Variables that give NumPy peers their best: one BLAS thread, and the kernels that suit this CPU."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return others | {"OPENBLAS_NUM_THREADS": "1"}


def race(contenders, seconds=0.3):
    """The median seconds a call of each contender. They take turns, so that noise falls on all alike."""
    repeats = {}
    for name, call in contenders.items():
        call()
        started = time.perf_counter()
        call()
        repeats[name] = max(1, int(0.002 / (time.perf_counter() - started)))
    samples = {name: [] for name in contenders}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for name, call in contenders.items():
            started = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            samples[name].append((time.perf_counter() - started) / repeats[name])
    return {name: statistics.median(times) for name, times in samples.items()}


def print_table(title, header, rows):
    """As Markdown."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def micros(seconds):
    """For a column headed µs."""
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def verdict(met):
    """For a column beside a target."""
    return "met" if met else "MISSED"
