"""A package of tiny kernels in a folder of its own, run in new processes that share one cache."""

import json
import os
import subprocess
import sys
import textwrap

HEADER = """
import enum, typing
import numba, numba.extending, numpy as np
from slatewise.jit.arena import free_since, new, open_arena
from slatewise.jit.kernel import entry, inline, kernel
from slatewise.jit.struct import Struct, size_of
"""

# Calls each kernel whose name is given, and reports what it returned and whether it had to be compiled.
MAIN = """
import json, sys
from numba.core import event
import toy

results, compiled = {}, []
for name in sys.argv[1:]:
    with event.install_recorder("numba:compile") as recorder:
        results[name] = getattr(toy, name).call(3)
    compiled += [name] if recorder.buffer else []
print(json.dumps([results, compiled]))
"""


class Toy:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache" / "slatewise"

    def write(self, **modules):
        for name, source in modules.items():
            (self.folder / f"{name}.py").write_text(HEADER + textwrap.dedent(source), encoding="utf-8")

    def script(self, source, *arguments, prefix=(), **variables):
        """What a script prints."""
        env = os.environ | {"NUMBA_CACHE_DIR": str(self.cache.parent)} | variables
        command = [*prefix, sys.executable, "-B", "-c", textwrap.dedent(source), *arguments]
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *kernels, before="", **options):
        """Each kernel's result for the argument 3, and the names of those that were compiled."""
        return tuple(json.loads(self.script(before + MAIN, *kernels, **options)))

    def file_of(self, kernel):
        (file,) = self.cache.glob(f"{kernel}-*")
        return file
