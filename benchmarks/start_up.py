"""How long a new process takes: a first library call, and a server that has only prebuilt kernels."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_table, verdict
from slatewise.jit.cache import PREBUILT
from tests.support.server import running_server

SCRIPTS = {
    "ours": "import numpy, slatewise\nslatewise.rerank([3, 2, 1], numpy.eye(3), k=2)",
    "peer": "import numba\n@numba.njit(cache=True)\ndef twice(x): return 2 * x\ntwice(1)",
}


def first_call_row(folder, rounds):
    """The two take turns. The first round fills the caches, of kernels and of bytecode."""
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    times = {name: [] for name in SCRIPTS}
    for name, source in SCRIPTS.items():
        # Numba imports SciPy if it finds it, which slows only the peer. Users may not have it.
        (folder / f"{name}.py").write_text(f"import sys\nsys.modules['scipy'] = None\n{source}")
    for _ in range(1 + rounds):
        for name in SCRIPTS:
            began = time.perf_counter()
            subprocess.run([sys.executable, folder / f"{name}.py"], env=env, check=True)
            times[name].append(time.perf_counter() - began)
    ours, peer = min(times["ours"][1:]), min(times["peer"][1:])
    figure = f"{ours:.2f} s against {peer:.2f} s: {ours / peer:.2f}x"
    return [
        "a warm first call, against one cached Numba function",
        figure,
        "2x",
        "1.2x",
        verdict(ours <= 2 * peer),
    ]


def new_pod_row(folder):
    """As in the image, the writable cache is empty."""
    name, cache = "start to ready from prebuilt kernels", folder / "kernels"
    if not PREBUILT.exists():
        return [name, "run `slatewise compile` first", "3 s", "1 s", "not measured"]
    began = time.perf_counter()
    with running_server(env={"NUMBA_CACHE_DIR": str(cache)}):
        seconds = time.perf_counter() - began
    remark = "; it compiled, so run `slatewise compile` again" if cache.exists() else ""
    return [name, f"{seconds:.1f} s{remark}", "3 s", "1 s", verdict(seconds <= 3)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    rounds = 1 if parser.parse_args().quick else 9
    with tempfile.TemporaryDirectory() as folder:
        rows = [first_call_row(Path(folder), rounds), new_pod_row(Path(folder))]
    print_table("Start-up", ["what", "measured", "target", "aim", ""], rows)


if __name__ == "__main__":
    main()
