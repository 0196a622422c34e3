import os
import subprocess
import sys
import venv

import pytest


class Environment:
    """A new virtual environment, whose commands run in an empty folder outside the checkout."""

    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.bin = folder / "venv" / "bin"
        self.cwd = folder / "empty"
        self.cwd.mkdir()
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables["NUMBA_CACHE_DIR"] = str(folder / "kernels")

    def pip(self, *arguments):
        return self.run(sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments)

    def run(self, *command):
        """The output of a command that must succeed."""
        done = subprocess.run(command, cwd=self.cwd, env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)
