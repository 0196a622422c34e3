import pytest

from tests.support.browser import look_at
from tests.support.commands import run_command
from tests.support.server import running_server


@pytest.fixture(scope="session")
def server():
    """One real server with the default config, shared by the whole run."""
    with running_server() as running:
        yield running


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, through the real entry point."""
    return run_command


@pytest.fixture
def browse(tmp_path):
    """Tells what Chromium shows of a report, at a width in pixels."""
    return lambda report, width=1200: look_at(report, tmp_path, width)
