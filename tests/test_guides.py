"""Each guide runs as it is written, on the real packages and the real model that it names."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.programs import ROOT


def give_up(reason):
    """Skip the test, except in CI, where nothing may go untested."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_packages(*names):
    if missing := [name for name in names if find_spec(name) is None]:
        give_up(f"{', '.join(missing)} must be installed; requirements/dev.txt has the versions")


def run_python(folder, *arguments):
    """In a process of its own, since these packages start threads that would trouble later tests' forks."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def follow(folder, *pages):
    done = run_python(
        folder, "-m", "tests.support.follow_guide", *(ROOT / "docs/guides" / each for each in pages)
    )
    assert done.returncode == 0, done.stderr


def test_a_trained_model_leads_to_a_served_slate_and_on_to_a_decision(tmp_path):
    require_packages("implicit")
    follow(tmp_path, "model-to-slate.md", "experiment.md")
    assert (tmp_path / "compared" / "report.html").exists()


def test_diverse_passages(tmp_path):
    require_packages("huggingface_hub", "langchain_core", "onnxruntime", "tokenizers")
    download = "import huggingface_hub as h; h.hf_hub_download('Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx')"
    if (done := run_python(tmp_path, "-c", download)).returncode:
        give_up(f"the model could not be downloaded: {done.stderr[-300:]}")
    follow(tmp_path, "passages.md")


IMPLICIT = """
import json, numpy as np, scipy.sparse, slatewise
from implicit.als import AlternatingLeastSquares

liked = np.random.default_rng(0).random((30, 12)) < 0.4
liked[:, 0] = True  # The zeros must not bring item 0 back.
plays = scipy.sparse.csr_matrix(liked, dtype=np.float32)
model = AlternatingLeastSquares(factors=4, random_state=0)
model.fit(plays, show_progress=False)
ids, scores = model.recommend(np.arange(30), plays, N=20)
slates = slatewise.rerank_many(scores, model.item_factors, ids=ids)
best = np.where(liked, -np.inf, model.user_factors @ model.item_factors.T).argmax(axis=1)
print(json.dumps([slates.ids.tolist(), liked.tolist(), best.tolist()]))
"""


def test_what_implicit_pads_with_never_reaches_a_slate(tmp_path):
    """Asked for 20 of 12 items, it returns the liked ones with the lowest float32, and then zeros."""
    require_packages("implicit")
    done = run_python(tmp_path, "-c", IMPLICIT)
    assert done.returncode == 0, done.stderr
    for slate, liked, best in zip(*json.loads(done.stdout), strict=True):
        assert slate[0] == best
        assert sorted(set(slate) - {-1}) == [item for item in range(12) if not liked[item]]
