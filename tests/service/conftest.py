import pytest

from tests.service.calls import channel, connected


@pytest.fixture(scope="module")
def stub(server):
    with connected(server) as connection:
        yield connection


@pytest.fixture(scope="module")
def raw(server):
    """A channel, for calls whose bytes no stub would send."""
    with channel(server) as opened:
        yield opened
