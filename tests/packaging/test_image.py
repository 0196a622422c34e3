"""Runs the Dockerfile's build stage outside a container, with a scratch folder in place of /opt."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from slatewise.jit.levels import LEVELS, runnable_targets
from tests.support.programs import ROOT


def build(environment, opt, level):
    """Follow each COPY and RUN, but compile for one level only."""
    _, stage, _ = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")
    environment.variables["PATH"] = f"{Path(sys.executable).parent}:{environment.variables['PATH']}"
    for instruction, words in re.findall(r"^(COPY|RUN) (.+)$", stage, re.MULTILINE):
        if instruction == "RUN":
            command = words.replace("/opt/", f"{opt}/").replace(
                "slatewise compile", f"slatewise compile {level}"
            )
            environment.run("sh", "-c", command)
        else:
            *sources, target = words.split()
            for source in sources:
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, environment.cwd / target)


@pytest.mark.timeout(1200)
@pytest.mark.skipif(len(runnable_targets()) == 1, reason="this CPU is of no level")
def test_the_image_serves_without_compiling(environment, tmp_path):
    build(environment, tmp_path / "opt", LEVELS[-1].name)
    assert "Action 0, Comedy 3, Documentary 4" in environment.run(
        tmp_path / "opt/slatewise/bin/slatewise", "demo"
    )
    assert not Path(environment.variables["NUMBA_CACHE_DIR"]).exists()
