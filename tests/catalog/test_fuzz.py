import ast
import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.parametrize("bounds_checks", ["0", "1"])
def test_a_damaged_snapshot_gives_a_slate_or_a_refusal(bounds_checks):
    command = [sys.executable, "-m", "tests.catalog.fuzz", "2000"]
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": bounds_checks}
    outcomes = ast.literal_eval(
        subprocess.check_output(command, cwd=ROOT, env=environment, text=True, timeout=500)
    )
    assert min(outcomes["served"], outcomes["InvalidInput"], outcomes["Unavailable"]) > 50
