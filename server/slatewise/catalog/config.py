"""Where a catalog is, and how it is read."""

import dataclasses
import os
from typing import Any, Self
from urllib.parse import urlsplit

from slatewise.engine.errors import InvalidInput
from slatewise.engine.fields import Settings, number, setting, text, whole

DEFAULT_PREFIX = "slatewise"


def _path(name: str, value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(path, str) and ("://" in path or "\0" in path):  # not quoted: a URL may hold a password
        raise InvalidInput(f"{name}: must be a folder on this machine; a Redis URL goes under `redis`")
    return text(name, path)


def _redis_url(name: str, value: Any) -> str:
    """The message never quotes the value, which may hold a password."""
    if not isinstance(value, str) or not _is_redis_url(value):
        raise InvalidInput(
            f"{name}: must be a URL such as redis://host:6379/0, rediss://host:6380 or "
            "unix:///run/redis.sock, with any / ? # or @ in the password percent-encoded"
        )
    return value


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    if "@" in parts.path + parts.query + parts.fragment:  # a password was cut short by one of / ? #
        return False
    if parts.scheme == "unix":
        return bool(parts.path)
    database = parts.path.strip("/") or "0"
    return parts.scheme in ("redis", "rediss") and bool(parts.hostname) and port != 0 and database.isdecimal()


@dataclasses.dataclass(frozen=True, repr=False)
class CatalogConfig(Settings):
    """One of `path` and `redis`. The other fields are for Redis, and times are in seconds."""

    path: str | None = setting(_path, None, doc="A folder written by `slatewise catalog build`.")
    redis: str | None = setting(_redis_url, None, doc="The URL of a server, or of any node of a cluster.")
    prefix: str = setting(text, DEFAULT_PREFIX, doc="What the catalog's keys start with.")
    timeout: float = setting(number(0, 60, above=True), 0.05, doc="The longest that a lookup waits.")
    cache_bytes: int = setting(whole(0, 2**38), 64 * 2**20, doc="The most memory that the cache takes.")
    cache_ttl: float = setting(number(0, 1e9), 10.0, doc="How long a fetched item is served.")
    stale_ttl: float = setting(number(0, 1e9), 600.0, doc="How much longer, while fetches fail.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.path is None) == (self.redis is None):
            raise InvalidInput("path: give exactly one of path and redis")
        for field in dataclasses.fields(self):
            if self.path is not None and field.name != "path" and getattr(self, field.name) != field.default:
                raise InvalidInput(f"{field.name}: has no meaning for a file catalog")

    @classmethod
    def at(cls, location: str | os.PathLike[str], **options: Any) -> Self:
        """From what a user types: a folder or a Redis URL."""
        where = os.fspath(location)
        return cls.from_mapping({"redis" if "://" in where else "path": where, **options})

    @property
    def location(self) -> str:
        """The path, or the URL without its credentials and options. Safe to show."""
        if self.redis is None:
            return str(self.path)
        parts = urlsplit(self.redis)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def __repr__(self) -> str:
        return f"CatalogConfig.at({self.location!r})"
