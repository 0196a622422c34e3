import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.server import START_SECONDS, eventually

DEMO = [sys.executable, "-m", "slatewise", "demo"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def server_of(demo):
    return eventually(psutil.Process(demo.pid).children)[0]


def test_the_demo_shows_the_worked_example_whatever_the_variables_say(tmp_path):
    variables = {
        **os.environ,
        "SLATEWISE_CONFIG": "missing.yaml",
        "SLATEWISE_LOG_LEVEL": "error",
        "COLUMNS": "80",
    }
    with subprocess.Popen(DEMO, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True) as demo:
        server = server_of(demo)
        output = demo.communicate(timeout=START_SECONDS)[0]
    assert (demo.returncode, server.is_running()) == (0, False)
    assert re.search(r"by score +Action 0, Action 1, Action 2 +0\.0[12] +100%", output)
    assert re.search(r"λ = 0\.5 +Action 0, Comedy 3, Documentary 4 +1\.00", output)
    by_score, default, _, spaced = re.findall(r" ([A-L]{20}) ", output)
    assert len(set(default)) > len(set(by_score))
    assert all(len(set(spaced[start : start + 4])) == 4 for start in range(17))
    assert re.search(r"p50 \d+\.\d\d ms", output)


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process(end):
    with subprocess.Popen(DEMO, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as demo:
        server = server_of(demo)
        demo.send_signal(end)
        assert "Traceback" not in demo.communicate(timeout=60)[1]
    eventually(lambda: has_ended(server))
