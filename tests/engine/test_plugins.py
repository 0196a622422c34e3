"""A separately installed package adds a strategy and a similarity. It is the one that the docs show."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from slatewise_client import Client, InvalidInput
from tests.engine import generate
from tests.support.programs import ROOT
from tests.support.server import running_server

PACKAGE = Path(__file__).with_name("plugin_package")
VECTORS = generate.clustered(np.random.default_rng(0), 300, 11).astype(np.float64)
REQUEST = {
    "scores": np.random.default_rng(1).random(300).tolist(),
    "embeddings": VECTORS.tolist(),
    "k": 8,
    "normalization": "none",
    "relevance_weight": 0.5,
    "strategy": "zigzag",
    "similarity": "manhattan",
}
IN_PROCESS = """
import json, sys, slatewise
for result in slatewise.rerank_batch(json.load(sys.stdin)):
    print(json.dumps(str(result) if isinstance(result, Exception) else result.indices.tolist()))
"""


def by_definition(lookback=1, first=()):
    """zigzag is MMR that looks back one item."""
    similarity = 1 / (1 + np.abs(VECTORS[:, None] - VECTORS).sum(axis=2))
    slate = list(first)
    while len(slate) < REQUEST["k"]:
        gains = REQUEST["scores"] - similarity[slate[-lookback:]].max(axis=0, initial=0)
        gains[slate] = -np.inf
        slate.append(int(gains.argmax()))
    return slate


def seeing(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def through_the_library(folder, *requests):
    """For each request, its indices or its error's message, from a new process."""
    command, env = [sys.executable, "-c", IN_PROCESS], os.environ | seeing(folder)
    output = subprocess.check_output(command, input=json.dumps(requests), env=env, text=True)
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", folder, PACKAGE], check=True)
    return folder


def test_in_the_library_with_built_in_parts_and_rules(installed):
    changes = [
        {},
        {"strategy": "mmr"},
        {"ids": list(range(300)), "pins": [[17, 1]]},
        {"relevance_weight": 1},
    ]
    assert through_the_library(installed, *(REQUEST | change for change in changes)) == [
        by_definition(),
        by_definition(lookback=8),
        by_definition(first=[17]),
        np.argsort(REQUEST["scores"])[::-1][:8].tolist(),
    ]


def test_a_server_offers_it_and_works_once_it_is_gone(installed, tmp_path):
    folder = shutil.copytree(installed, tmp_path / "site")
    config = {"policies": {"default": {"strategy": "zigzag", "similarity": "manhattan"}}}
    with running_server(config, env=seeing(folder)) as server, Client(server.address, timeout=60) as client:
        offered = client.describe()
        assert "zigzag" in offered.strategies
        assert "manhattan" in offered.similarities
        unnamed = REQUEST | {"strategy": None, "similarity": None}
        assert client.rerank(**unnamed).indices.tolist() == by_definition()
        assert server.metrics()("slatewise_slates_total", strategy="zigzag") == 1

    shutil.rmtree(folder)
    with running_server(env=seeing(folder)) as server, Client(server.address, timeout=60) as client:
        assert "zigzag" not in client.describe().strategies
        with pytest.raises(InvalidInput, match=r"zigzag.*mmr"):
            client.rerank(**REQUEST)
        assert client.rerank([1, 2], np.eye(2)).indices.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("__init__.py", "raise RuntimeError('broken')"),
        ("__init__.py", "ZIGZAG = 'no strategy'"),
        ("zigzag.py", "import a_missing_dependency"),
        ("zigzag.py", "'no kernels'"),
    ],
)
def test_a_broken_plugin_is_refused_by_name_and_spoils_nothing_else(installed, tmp_path, file, source):
    folder = shutil.copytree(installed, tmp_path / "site")
    (folder / "zigzag_plugin" / file).write_text(source)
    plain = {"scores": [1, 2], "embeddings": [[1, 0], [0, 1]]}
    refusal, slate = through_the_library(folder, plain | {"strategy": "zigzag"}, plain)
    assert "zigzag" in refusal
    assert slate == [1, 0]


@pytest.mark.parametrize(
    "file", ["pyproject.toml", *(f"zigzag_plugin/{n}.py" for n in ("__init__", "zigzag", "manhattan"))]
)
def test_the_docs_show_this_package(file):
    page = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert (PACKAGE / file).read_text(encoding="utf-8") in page
