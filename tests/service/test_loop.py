"""Nothing that a call or a reload does may stall or stop the loop."""

import os
import signal

import pytest
from grpc import StatusCode

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import numbered
from tests.service.calls import TIMEOUT, connected, heavy, in_flight, refusal, request
from tests.support.server import eventually, running_server, write_config

PLUGIN = """
import sys

from slatewise.plugin import Floats, Indices, SimilarityKind, Space, kernel

TOUCHY = SimilarityKind("touchy", lowest=0)


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    for pair in range(len(right)):
        out[pair] = 0


def cost(shape):
    if shape.slots == 2:
        {failure}
    return 10
"""


def by_id(item):
    return request({"ids": [str(item)], "scores": [1]}, policy_name="stored")


def test_calls_that_wait_for_redis_hold_up_neither_plain_calls_nor_cached_ones(tmp_path):
    with RedisServer(tmp_path) as redis:
        load(numbered(50), CatalogConfig(redis=redis.url))
        catalog = {"redis": f"{redis.url}?socket_timeout=600", "timeout": 60, "cache_ttl": 600}
        config = {
            "catalogs": {"videos": catalog},
            "policies": {"default": {}, "stored": {"catalog": "videos"}},
        }
        with running_server(config) as server, connected(server) as stub:
            stub.Rerank(by_id(0), timeout=TIMEOUT)
            with redis.frozen():
                waiting = [stub.Rerank.future(by_id(item)) for item in range(1, 50)]
                in_flight(server, len(waiting))
                assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
                assert stub.Rerank(by_id(0), timeout=TIMEOUT).ids == ["0"]
                assert len(stub.Rerank(heavy(2500), timeout=TIMEOUT).indices) == 2500
                assert not any(future.done() for future in waiting)
            assert [future.result(TIMEOUT).ids for future in waiting] == [[str(n)] for n in range(1, 50)]


def test_a_reload_that_waits_for_its_file_holds_up_no_call():
    with running_server({}, "--reload-interval", 0) as server, connected(server) as stub:
        server.config_path.unlink()
        os.mkfifo(server.config_path)
        server.process.send_signal(signal.SIGHUP)
        with server.config_path.open("w"):  # This returns once the reload has the file open.
            assert stub.Rerank(request(k=1), timeout=TIMEOUT).ids == ["a"]
            write_config(server.config_path, {})


@pytest.mark.parametrize("failure", ["raise RuntimeError('a secret')", "sys.exit(3)"])
def test_a_plugin_that_raises_spoils_only_its_own_call(tmp_path, failure):
    (tmp_path / "touchy.py").write_text(PLUGIN.format(failure=failure))
    (info := tmp_path / "touchy-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: touchy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[slatewise.similarities]\ntouchy = touchy:TOUCHY\n")
    good, bad = (request(k=k, policy={"similarity": [{"kind": "touchy"}]}) for k in (1, 2))
    with running_server(env={"PYTHONPATH": str(tmp_path)}) as server, connected(server) as stub:
        code, details = refusal(stub.Rerank, bad)
        assert (code, "secret" in details) == (StatusCode.INTERNAL, False)
        assert stub.Rerank(good, timeout=TIMEOUT).ids == ["a"]
        eventually(lambda: server.logs("internal_error"))
        in_flight(server, 0)
