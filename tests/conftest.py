import pytest

from tests.support.server import running_server


@pytest.fixture(scope="session")
def server():
    """One real server with the default config, shared by the whole run."""
    with running_server() as running:
        yield running
