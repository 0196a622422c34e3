"""What only a new process can show."""

import os
import subprocess
import sys

RACE = """
from concurrent.futures import ThreadPoolExecutor
import sys
import numpy as np
import slatewise

sys.setswitchinterval(1e-5)
rng = np.random.default_rng(0)
scores, vectors = rng.random(3000), rng.standard_normal((3000, 64), np.float32)
with ThreadPoolExecutor(4) as pool:
    for _ in range(30):
        policy = slatewise.Policy()
        slates = pool.map(lambda _: slatewise.rerank(scores, vectors, k=20, policy=policy), range(8))
        assert len({tuple(slate.indices) for slate in slates}) == 1
"""

EVERY_FLOAT16 = """
import numpy as np
from slatewise.engine.compiled.kernel import entry
from slatewise.engine.similarity.dots import KERNELS
from slatewise.engine.vectors import Dtype

add = KERNELS[Dtype.FLOAT16].add

@entry
def widen(row: int, dim: int, out: int) -> None:
    add(row, 1.0, dim, out)

halves, out = np.arange(2**16, dtype=np.uint16).view(np.float16), np.zeros(2**16, np.float32)
widen(halves.ctypes.data, len(halves), out.ctypes.data)
np.testing.assert_array_equal(out, halves.astype(np.float32))
"""


def run(code, folder, **variables):
    script = folder / "script.py"
    script.write_text(code, encoding="utf-8")
    command = [sys.executable, script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_first_calls_may_come_from_many_threads(tmp_path):
    run(RACE, tmp_path)


def test_float16_is_read_on_a_cpu_with_no_instruction_for_it(tmp_path):
    run(
        EVERY_FLOAT16,
        tmp_path,
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
