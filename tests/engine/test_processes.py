"""What only a new process can show."""

import os
import subprocess
import sys
from pathlib import Path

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

LOCKSTEP = """
from concurrent.futures import ThreadPoolExecutor
import threading
import time
import numpy as np
import slatewise

rng = np.random.default_rng(0)
scores, vectors, ids = rng.random(40), rng.standard_normal((40, 8), np.float32), np.arange(40)
frozen = np.frombuffer(vectors.tobytes(), np.float32).reshape(40, 8)
genres = {"genre": list("abcd" * 10)}
requests = [
    dict(embeddings=vectors),
    dict(embeddings=frozen, ids=ids, history=[1, 2], pins={5: 2}, explain=True),
    dict(embeddings=vectors, attributes=genres, caps=[{"attribute": "genre", "max_count": 1}]),
    dict(embeddings=vectors, attributes=genres, strategy="calibrated", intent_attribute="genre"),
    dict(similarity_matrix=vectors @ vectors.T, similarity="precomputed"),
]
rerank, together = slatewise.rerank, threading.Barrier(4)
slatewise.warm_up()

def first_call(request):
    together.wait()
    return rerank(scores, k=6, **request).indices.tolist()

threading.setprofile(lambda *_: time.sleep(1e-5))  # every call and return gives way to the other threads
with ThreadPoolExecutor(4) as pool:
    for request in requests:
        slates = list(pool.map(first_call, [request] * 4))
        assert slates == [rerank(scores, k=6, **request).indices.tolist()] * 4
"""

CHANGING_LISTS = """
import contextlib, threading
import numpy as np
import slatewise

scores, vectors = np.arange(2000.0), np.ones((2000, 2), np.float32)
ids, tags = [f"item {n}" for n in range(2000)], [[f"tag {n}"] for n in range(2000)]
caps = [{"attribute": "tag", "max_count": 1}]

def call():
    return slatewise.rerank(scores, vectors, k=3, ids=ids, attributes={"tag": tags}, caps=caps)

def change():
    whole = [(ids, ids.copy()), (tags, tags.copy())]
    while not done.wait(1e-5):
        for column, entries in whole:
            column.clear()
            column.extend(entries)

assert call().indices.tolist() == [1999, 1998, 1997]
done = threading.Event()
threading.Thread(target=change, daemon=True).start()
for _ in range(500):
    with contextlib.suppress(Exception):  # A list that changes may be refused, but must not end the process.
        call()
done.set()
"""

UNKNOWN_LAYOUT = """
import sys, sysconfig
sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1
import pytest
from slatewise.jit.objects import can_read_in_place

assert not can_read_in_place()
sys.exit(pytest.main(["-q", "--noconftest", "-k", "any_mix or short_length", "{tests}"]))
"""

EVERY_FLOAT16 = """
import numpy as np
from slatewise.jit.kernel import entry
from slatewise.engine.kernels.dots import KERNELS
from slatewise_client.model.vectors import Dtype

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
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_first_calls_may_come_from_many_threads(tmp_path):
    run(RACE, tmp_path)


def test_first_calls_in_lockstep_give_the_slates_of_one_thread(tmp_path):
    run(LOCKSTEP, tmp_path)


def test_another_thread_may_change_the_lists_during_a_call(tmp_path):
    """Only a free-threaded Python lets it do so in the middle of a kernel."""
    run(CHANGING_LISTS, tmp_path)


def test_lists_give_the_same_keys_where_they_cannot_be_read_in_place(tmp_path):
    run(UNKNOWN_LAYOUT.format(tests=Path(__file__).with_name("test_lists.py")), tmp_path)


def test_float16_is_read_on_a_cpu_with_no_instruction_for_it(tmp_path):
    run(
        EVERY_FLOAT16,
        tmp_path,
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
