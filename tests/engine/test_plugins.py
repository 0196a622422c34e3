"""A separately installed package adds a strategy and a similarity. It is the one that the docs show."""

import json
import os
import re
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


def declare(folder, strategies, similarities):
    """Install entry points, given as {name: "module:attribute"}, for modules that are in `folder`."""
    info = folder / "handmade-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: handmade\nVersion: 1.0\n")
    lines = []
    for group, points in (("strategies", strategies), ("similarities", similarities)):
        lines += [f"[slatewise.{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


TAGS = [sorted(set(row)) for row in np.random.default_rng(2).choice(list("abcdefg"), (300, 3)).tolist()]
TAGGED = REQUEST | {"embeddings": None, "similarity": None, "attributes": {"tag": TAGS}}


def greedy(bonus):
    """The slate whose every pick has the highest score plus `bonus(item, slate so far)`."""
    slate = []
    while len(slate) < REQUEST["k"]:
        left = (item for item in range(300) if item not in slate)
        slate.append(max(left, key=lambda item: REQUEST["scores"][item] + bonus(item, slate)))
    return slate


def test_a_strategy_reads_intents_and_needs_no_cost(installed):
    intents, pleases = {"a": 0.5, "b": 0.3, "c": 0.15, "z": 0.05}, np.random.default_rng(3).random(300)

    def novelty(item, slate):
        return pleases[item] * sum(
            intents.get(tag, 0) * np.prod([1 - pleases[other] for other in slate if tag in TAGS[other]])
            for tag in TAGS[item]
        )

    request = TAGGED | {"strategy": "xquad", "intent_attribute": "tag", "intents": intents}
    request["success_probabilities"] = pleases.tolist()
    huge = request | {"scores": [1.0] * 20_000, "attributes": {"tag": ["a"] * 20_000}, "k": None}
    slate, refusal = through_the_library(installed, request, huge | {"success_probabilities": None})
    assert slate == greedy(novelty) != greedy(lambda item, slate: 0)
    assert "max_work" in refusal


def test_a_plugin_from_the_first_release_still_works(tmp_path):
    def penalty(item, slate):
        own = set(TAGS[item])
        return -max((len(own & {*TAGS[other]}) / len(own | {*TAGS[other]}) for other in slate), default=0)

    shutil.copy(Path(__file__).with_name("released_plugin.py"), tmp_path)
    declare(tmp_path, {"old_mmr": "released_plugin:STRATEGY"}, {"old_jaccard": "released_plugin:SIMILARITY"})
    request = TAGGED | {"strategy": "old_mmr", "similarity": [{"kind": "old_jaccard", "attribute": "tag"}]}
    assert through_the_library(tmp_path, request) == [greedy(penalty)]


# Each is an edit to the manual's plug-in: the old text, the new text, and the cause that must be given.
STRATEGY_MISTAKES = {
    "swapped": (
        "advance(run: Run, state: State)",
        "advance(state: State, run: Run)",
        r"\(Run, State\) -> bool",
    ),
    "no_result": ("State) -> bool", "State) -> None", r"advance must be annotated \(Run, State\) -> bool"),
    "other_state": ("state: State) ->", "state: Run) ->", r"advance must be annotated \(Run, State\)"),
    "no_state": ("-> State:", "-> None:", "start must return a Struct"),
    "unannotated": ("start(run: Run)", "start(run)", "start needs an annotation for 'run'"),
    "python_type": ("similarity: Floats", "similarity: list", "Floats, and Structs, not <class 'list'>"),
    "unmarked": ("@kernel\ndef advance", "def advance", "advance must be marked with @kernel"),
    "field_read": ("run.relevance[item]", "run.relevence[item]", "Run has no field 'relevence'"),
    "field_set": ("state.similarity = ", "state.similar = ", "State has no field 'similar'"),
    "field_type": ("= floats(run.arena, len(run.pool))", "= run.pool", "uint32.* was given where .*float64"),
    "no_return": ("    return True", "    return", "none to bool"),
    "syntax": ("return True", "return True)", "unmatched"),
    "cost_field": ("shape.slots", "shape.k", "no attribute 'k'"),
    "cost_arguments": ("shape: Shape, pair: float", "shape: Shape", "takes 1 positional argument"),
    "cost_result": (
        "tuple[float, float]:",
        "float:\n    return 5.0",
        r"return \(nanoseconds, bytes\), not 5.0",
    ),
    "entry_field": ("(__name__)", "(__name__, over_intent=True)", "over_intent"),
}
SIMILARITY_MISTAKES = {
    "no_attribute": ("attribute: int, ", "", r"\(Space, int, Indices, Indices, Floats\) -> None"),
    "nan_cost": (
        "float:\n    return 50",
        "float:\n    return float('nan')",
        "must return nanoseconds, not nan",
    ),
}


def install_mistakes(folder):
    """Install a plug-in for each mistake, and return the line of each."""
    lines = {}
    for example, kind, mistakes in [
        ("zigzag", "Strategy", STRATEGY_MISTAKES),
        ("manhattan", "SimilarityKind", SIMILARITY_MISTAKES),
    ]:
        source = (PACKAGE / "zigzag_plugin" / f"{example}.py").read_text(encoding="utf-8")
        source += f"from slatewise.plugin import {kind}\nENTRY = {kind}(__name__)\n"
        for name, (old, new, _) in mistakes.items():
            lines[name] = source[: source.index(old)].count("\n") + 1
            (folder / f"{name}.py").write_text(source.replace(old, new, 1), encoding="utf-8")
    declare(
        folder,
        *({name: f"{name}:ENTRY" for name in each} for each in (STRATEGY_MISTAKES, SIMILARITY_MISTAKES)),
    )
    return lines


def test_a_mistake_is_refused_at_load_with_its_file_line_and_cause(tmp_path):
    lines, plain = install_mistakes(tmp_path), {"scores": [1, 2], "embeddings": [[1, 0], [0, 1]]}
    requests = [plain | {"strategy": name} for name in STRATEGY_MISTAKES]
    requests += [plain | {"similarity": name} for name in SIMILARITY_MISTAKES]
    *refusals, slate = through_the_library(tmp_path, *requests, plain)
    assert slate == [1, 0]
    for (name, (*_, cause)), refusal in zip(
        (STRATEGY_MISTAKES | SIMILARITY_MISTAKES).items(), refusals, strict=True
    ):
        line = f"({lines[name]}|{lines[name] - 1})"  # A function starts at its decorator.
        assert re.search(rf"'{name}' failed to load: .*{name}\.py, line {line}: .*{cause}", str(refusal)), (
            refusal
        )


def test_config_check_finds_a_mistake(tmp_path):
    install_mistakes(tmp_path)
    config = tmp_path / "config.yaml"
    config.write_text("policies: {default: {strategy: swapped}}")
    command = [sys.executable, "-m", "slatewise", "config", "check", config]
    done = subprocess.run(command, env=os.environ | seeing(tmp_path), capture_output=True, text=True)
    assert done.returncode != 0
    assert re.search(r"swapped\.py, line \d+: advance must be annotated", done.stderr)


@pytest.mark.parametrize(
    "file",
    ["pyproject.toml", *(f"zigzag_plugin/{n}.py" for n in ("__init__", "zigzag", "xquad", "manhattan"))],
)
def test_the_docs_show_this_package(file):
    page = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert (PACKAGE / file).read_text(encoding="utf-8") in page
