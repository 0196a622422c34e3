"""Finds the outside programs that some tests run."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require(name):
    """The program's path: the pinned one in .tools/bin, else the one on PATH.

    A missing program skips the test, except in CI, where nothing may go untested.
    """
    path = shutil.which(name, path=ROOT / ".tools" / "bin") or shutil.which(name)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is not installed; .ci/run shows where to get it")
    return path
