"""A server whose only worker is stuck, so that tests decide how long other calls wait."""

from contextlib import ExitStack, contextmanager

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import numbered
from tests.service.calls import channel, request
from tests.support.server import eventually, running_server


@contextmanager
def stuck_server(folder, *flags, timeout=None):
    """The server, a channel, and a function that frees the worker.

    The worker is in a call with this `timeout`, which waits for a frozen Redis.
    """
    with RedisServer(folder) as redis, ExitStack() as stack:
        load(numbered(3), CatalogConfig(redis=redis.url))
        config = {
            "catalogs": {"videos": {"redis": f"{redis.url}?socket_timeout=600", "timeout": 60}},
            "policies": {"default": {}, "slow": {"catalog": "videos"}},
        }
        server = stack.enter_context(running_server(config, "--workers", 1, *flags))
        opened = stack.enter_context(channel(server))
        freeze = stack.enter_context(ExitStack())
        freeze.enter_context(redis.frozen())
        message = request({"ids": ["1"], "scores": [1]}, policy_name="slow")
        stuck = RerankServiceStub(opened).Rerank.future(message, timeout=timeout)
        eventually(lambda: server.metrics()("grpc_server_started_total") == 1)
        yield server, opened, freeze.close
        stuck.cancel()
