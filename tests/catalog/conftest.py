import contextlib
import itertools

import pytest

from slatewise.catalog import CatalogConfig, open_catalog
from slatewise.catalog.file.build import build
from slatewise.catalog.redis.load import load
from tests.catalog.redis_servers import RedisServer, running_cluster

_NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture
def own_redis(tmp_path):
    """A server that the test may stop or spoil."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def opened():
    """Opens a catalog for the length of the test. Redis gets long enough for a busy machine."""
    with contextlib.ExitStack() as stack:

        def open_(location, **options):
            patience = {"timeout": 30} if "://" in str(location) else {}
            catalog = open_catalog(CatalogConfig.at(location, **patience | options))
            stack.callback(catalog.close)
            return catalog

        yield open_


@pytest.fixture(params=["file", "redis", "cluster"])
def catalog_of(request, tmp_path, opened):
    """Makes and opens a catalog of each kind from a table."""

    def in_file(table, dtype="float32"):
        build(table, tmp_path, dtype)
        return opened(tmp_path)

    def in_redis(table, dtype="float32"):
        get = request.getfixturevalue
        server = get("shared_redis") if request.param == "redis" else get("shared_cluster")[0]
        prefix = f"test{next(_NUMBERS)}"
        load(table, CatalogConfig(redis=server.url, prefix=prefix), dtype)
        return opened(server.url, prefix=prefix)

    return in_file if request.param == "file" else in_redis
