import asyncio
import socket
from contextlib import ExitStack

import pytest

from slatewise_client import AsyncClient, Client


class Awaited:
    """An AsyncClient behind blocking methods, so that one test serves both clients."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(getattr(self._client, name)(*args, **kwargs))


@pytest.fixture(params=["sync", "asyncio"])
def connect(request):
    """Takes the arguments of `Client`. The test runs once with each kind of client."""
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def connect(target, **settings):
            settings = {"timeout": 60, **settings}
            if request.param == "sync":
                return stack.enter_context(Client(target, **settings))
            client = Awaited(runner, AsyncClient(target, **settings))
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def nobody():
    """An address that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
