"""`slatewise tune` with default flags, as a whole command, beside another checkout.

python -m benchmarks.tune [--released FOLDER] [--quick]
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.checkouts import ROOT, variables_for
from benchmarks.commands import SLATEWISE, run
from benchmarks.offline import write_log
from benchmarks.timing import peer_environment, print_table, verdict
from slatewise.engine.limits import cores

TARGET = 2


def sampled(path, requests, candidates, dim, *flags):
    run("sample", path, "--requests", requests, "--candidates", candidates, "--dim", dim, *flags)
    return path


def logs_in(folder, shrink):
    """Each log's description, and the arguments that name it."""

    def count(requests):
        return max(requests // shrink, 20)

    for requests in map(count, (200, 2000, 20_000)):
        yield f"{requests:,} x 200 x 64", [write_log(folder / "log.parquet", requests)]
    for requests, candidates, dim in ((500, 100, 32), (2000, 100, 32), (20_000, 30, 16), (500, 1000, 128)):
        path = sampled(folder / "sample.parquet", count(requests), candidates, dim)
        yield f"{count(requests):,} x {candidates:,} x {dim}", [path]
    pq.write_table(pq.read_table(sampled(path, count(2000), 100, 384)).drop_columns("label"), path)
    yield f"{count(2000):,} x 100 x 384, no labels", [path]
    path = sampled(folder / "by-id.csv", count(5000), 100, 64, "--items", folder / "items.parquet")
    run("catalog", "build", folder / "items.parquet", "--out", folder / "catalog")
    yield f"{count(5000):,} x 100 x 64, CSV and a catalog", [path, "--catalog", folder / "catalog"]


def tune(checkout, arguments, folder):
    """Wall and CPU seconds, and how many policies were tried."""
    # Both checkouts get cached bytecode, as an installed package has.
    variables = peer_environment() | variables_for(checkout) | {"PYTHONPYCACHEPREFIX": str(folder / "pyc")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [*SLATEWISE, "tune", *map(str, arguments), "--out", str(folder / "tuned")]
    began, used = time.perf_counter(), cpu_seconds()
    subprocess.run(command, env=variables, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    times = time.perf_counter() - began, cpu_seconds() - used
    return *times, len(json.loads((folder / "tuned" / "figures.json").read_text())["trials"])


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--released", type=Path, metavar="FOLDER", help="a checkout to time beside this one")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the size: checks that it runs")
    options = parser.parse_args()
    if options.released and not (options.released / "server" / "slatewise").is_dir():
        sys.exit(f"{options.released} is no checkout of Slatewise")
    checkouts, rows = [ROOT, *filter(None, [options.released])], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for checkout in checkouts:  # This compiles the kernels, those for examples too.
            tune(checkout, [sampled(folder / "warm.parquet", 100, 40, 16), "--budget", 1], folder)
        for name, arguments in logs_in(folder, 50 if options.quick else 1):
            rounds = [
                [tune(checkout, arguments, folder) for checkout in checkouts]
                for _ in range(1 if options.quick else options.rounds)
            ]
            medians = [
                list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
            ]
            row = [name, *(f"{wall:.2f} ({cpu:.2f}; {tried:g})" for wall, cpu, tried in medians)]
            if options.released:
                ratio = medians[1][0] / medians[0][0]
                row += [f"{ratio:.1f}x", verdict(ratio >= TARGET)]
            rows.append(row)
    header = ["requests x candidates x dimensions", "now, s (CPU s; policies)"]
    header += ["released", "speed-up", f"target: {TARGET}x"] * bool(options.released)
    print_table(f"`tune` with default flags, on {cores()} cores", header, rows)


if __name__ == "__main__":
    main()
