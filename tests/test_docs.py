"""Follows the manual as a newcomer would. The guides, and a few other pages, have their own tests."""

import json
import re
import shlex
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slatewise_client import Client
from tests.catalog.redis_servers import RedisServer
from tests.support.programs import ROOT, require
from tests.support.server import running_server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))


def fences(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def pages_with(language):
    found = [page for page in PAGES if fences(page, language) and page.name != "plugins.md"]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def slatewise(folder, *args):
    return run([sys.executable, "-m", "slatewise", *args], folder)


@pytest.fixture
def folder(tmp_path):
    """What the pages take for granted: a table of items, and catalogs made from it."""
    items = {"id": ["a", "b", "c"], "embedding": [[1.0, 0], [1, 0.1], [0, 1]], "creator": ["x", "x", "y"]}
    pq.write_table(pa.table(items), tmp_path / "items.parquet")
    for out in ("catalogs/videos", "built"):
        slatewise(tmp_path, "catalog", "build", "items.parquet", "--out", out)
    return tmp_path


@pages_with("python")
def test_python_examples_hold(page, server, folder):
    code = re.sub(r"(localhost|dns:///[\w.]+):50051", server.address, "\n".join(fences(page, "python")))
    run([sys.executable, "-c", code], folder)


@pytest.mark.parametrize("name", ["README.md", "docs/catalogs.md", "docs/tables.md", "docs/tuning.md"])
def test_commands_run_in_order(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    lines = "\n".join(fences(ROOT / name, "sh")).splitlines()
    commands = [line for line in lines if line.startswith(("slatewise ", "cp ", "mv "))]
    assert commands
    with RedisServer(folder / "redis") as redis:
        for line in commands:
            program, *args = shlex.split(line.replace("redis://localhost:6379", redis.url), comments=True)
            if program != "slatewise":
                run([program, *args], folder)
            elif args[0] == "serve":
                with running_server(None, *args[1:]) as started, Client(started.address) as client:
                    assert "default" in client.describe().policies
            else:
                slatewise(folder, *args)


@pytest.mark.parametrize("name", ["catalogs.md", "configuration.md"])
def test_configs_pass_the_check(name, tmp_path):
    configs = fences(ROOT / "docs" / name, "yaml")
    assert configs
    for config in configs:
        (tmp_path / "config.yaml").write_text(config, encoding="utf-8")
        slatewise(tmp_path, "config", "check", "config.yaml")


def test_the_grpcurl_example_gets_the_slate_that_the_page_names(server, tmp_path):
    (example,) = fences(ROOT / "docs" / "api.md", "sh")
    _, *args = shlex.split(example.replace("127.0.0.1:50051", server.address))
    assert json.loads(run([require("grpcurl"), *args], tmp_path))["ids"] == ["a", "c"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
