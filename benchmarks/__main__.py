"""Runs the benchmarks one after another, each in its own process. Leave the machine otherwise idle."""

import argparse
import os
import platform
import subprocess
import sys
from importlib.metadata import version

from benchmarks.timing import peer_environment

USUAL = [
    "library",
    "features",
    "many",
    "rules",
    "bans",
    "serving",
    "overload",
    "streams",
    "clients",
    "interfaces",
    "limits",
    "catalog",
    "redis_load",
    "offline",
    "tune",
    "decisions",
    "experiments",
    "soak",
    "start_up",
]
BESIDE_RELEASED = ["library", "bans", "serving", "overload", "tune", "decisions"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(USUAL)}")
    parser.add_argument("--quick", action="store_true", help="small and short: shows that they run")
    parser.add_argument("--data", metavar="FOLDER", help="also run quality, on the data sets in this folder")
    parser.add_argument(
        "--released", metavar="FOLDER", help=f"a checkout to time beside: {', '.join(BESIDE_RELEASED)}"
    )
    options = parser.parse_args()
    available = [*USUAL, "quality"] if options.data else USUAL
    if unknown := set(options.names) - set(available):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(available)}")

    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "grpcio", "pyversity"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
    failed = []
    for name in options.names or available:
        print(f"\n## {name}", flush=True)
        arguments = [options.data] * (name == "quality") + ["--quick"] * options.quick
        if name in BESIDE_RELEASED and options.released:
            arguments += ["--released", options.released]
        command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
        if subprocess.run(command, env=peer_environment(), check=False).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
