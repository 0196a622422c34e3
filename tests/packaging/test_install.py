"""These install from the package index, as a user would."""

import json
import re
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import slatewise
from tests.support.programs import ROOT, require

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CLIENT = tomllib.loads((ROOT / "client" / "pyproject.toml").read_text())["project"]
DIVERSE = "Action 0, Comedy 3, Documentary 4"
ONE_CALL = """
import sys, slatewise_client
client = slatewise_client.Client(sys.argv[1], timeout=60)
print(client.rerank([3, 2.9, 2, 0], [[1, 0], [1, 0], [0, 1], [1, 1]], k=2, relevance_weight=0.5).indices)
"""


def commit_working_tree(environment, copy):
    """A repository of what the checkout holds now, committed or not."""
    git = require("git")
    for name in ("server", "client"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [ROOT / ".gitignore", ROOT / "pyproject.toml", *ROOT.glob("*.md")]:
        shutil.copy(path, copy)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        environment.run(git, "-C", copy, *author, *command)


def install(environment, source):
    environment.pip("install", "--no-compile", "--constraint", ROOT / "requirements.txt", source)
    (package,) = environment.bin.parent.glob("lib/*/site-packages/slatewise")
    return files_of(package)


def files_of(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package): path.read_bytes() for path in paths}


@pytest.mark.timeout(1200)
def test_a_wheel_and_a_git_url_install_and_run_the_demo(environment, tmp_path):
    repository, command = tmp_path / "repository", environment.bin / "slatewise"
    commit_working_tree(environment, repository)
    environment.run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)

    from_wheel = install(environment, *(tmp_path / "dist").glob("*.whl"))
    assert from_wheel == files_of(repository / "server" / "slatewise")
    first_run = environment.run(command, "demo")
    assert DIVERSE in first_run
    assert "compiles the kernels" in first_run
    environment.run(command, "sample", "--help")
    environment.run(command, "tune", "--help")

    environment.pip("uninstall", "--yes", "slatewise")
    assert not command.exists()
    assert install(environment, f"git+{repository.as_uri()}") == from_wheel
    assert DIVERSE in environment.run(command, "demo")
    assert list(environment.cwd.iterdir()) == []


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the floors have no wheels for a later Python")
def test_the_client_installs_alone_and_works_at_its_floors(environment, server):
    floors = [dependency.replace(">=", "==") for dependency in CLIENT["dependencies"]]
    environment.pip("install", "--no-compile", ROOT / "client", *floors)
    installed = {
        canonicalize_name(each["name"]) for each in json.loads(environment.pip("list", "--format=json"))
    }
    assert installed == {"slatewise-client", "grpcio", "numpy", "protobuf", "six"}

    python = environment.bin / "python"
    assert environment.run(python, "-c", ONE_CALL, server.address) == "[0 2]\n"

    tests = shutil.copytree(ROOT / "tests" / "client", environment.cwd / "tests")
    environment.pip("install", "--no-compile", "--constraint", ROOT / "requirements" / "dev.txt", "pytest")
    environment.run(python, "-m", "pytest", "--import-mode=importlib", "--confcutdir", tests, tests / "alone")


@pytest.mark.parametrize(
    ("file", "wanted"),
    [
        ("requirements.txt", PROJECT["dependencies"] + CLIENT["dependencies"]),
        ("requirements/dev.txt", PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]),
    ],
    ids=["runtime", "dev"],
)
def test_the_pins_meet_what_the_project_asks_for(file, wanted):
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / file).read_text(), re.MULTILINE))
    for requirement in map(Requirement, wanted):
        pinned = pins.get(canonicalize_name(requirement.name))
        assert pinned, f"{requirement} is not pinned: run `make pins`"
        assert pinned in requirement.specifier, f"{requirement} is pinned at {pinned}: run `make pins`"


def test_there_is_one_version():
    assert PROJECT["version"] == CLIENT["version"] == slatewise.__version__
