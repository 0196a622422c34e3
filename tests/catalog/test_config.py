import subprocess
import sys

import pytest

from slatewise.catalog import CatalogConfig
from slatewise_client.model.errors import InvalidInput


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "exactly one of path and redis"),
        ({"path": "a", "redis": "redis://localhost"}, "exactly one of path and redis"),
        ({"path": "a", "cache_ttl": 1}, "cache_ttl: has no meaning for a file catalog"),
        ({"redis": "redis://localhost", "mmap": True}, "mmap: has no meaning for a Redis catalog"),
        ({"redis": "redis://localhost", "timeout": 0}, "timeout: must be a number"),
        ({"redis": "redis://localhost", "ttl": 1}, "unknown name 'ttl'"),
        ({"path": "redis://:hunter2@localhost"}, "a Redis URL goes under `redis`"),
        ({"redis": ":hunter2@localhost:6379"}, "must be a URL"),
        ({"redis": "http://:hunter2@localhost"}, "must be a URL"),
        ({"redis": "redis://:hunter2/x@localhost"}, "percent-encoded"),
        ({"redis": "redis://hunter2:1#x@localhost"}, "percent-encoded"),
        ({"redis": "redis://:hunter2@localhost/videos"}, "must be a URL"),
        ({"redis": ["redis://:hunter2@localhost"]}, "must be a URL"),
    ],
)
def test_refuses_without_showing_a_password(fields, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        CatalogConfig.from_mapping(fields)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("redis://me:hunter2@localhost:7000/2", "redis://localhost:7000/2"),
        ("rediss://:x@hunter2@[::1]?ssl_ca_certs=ca.pem", "rediss://[::1]"),
        ("unix:///run/redis.sock?password=hunter2", "unix:///run/redis.sock"),
    ],
)
def test_shows_where_redis_is_without_the_password(url, location):
    config = CatalogConfig.at(url)
    assert (config.redis, config.location) == (url, location)
    assert "hunter2" not in f"{config} {config!r}"


def test_reading_a_config_loads_neither_numba_nor_redis():
    code = "import sys, slatewise.catalog; print({'numba', 'redis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
