"""Fetches that end on time, whatever Redis does.

Socket timeouts bound neither a name lookup nor a reply that trickles in, so the talking is done by
other threads and the caller only waits. A node that fails or stays silent is marked down and asked
nothing more. A watcher thread brings it back, so no call is spent on finding out.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from redis import ConnectionPool
from redis.exceptions import AskError, AuthenticationError, InvalidResponse, NoPermissionError, ResponseError

from slatewise.catalog.config import CatalogConfig
from slatewise.catalog.redis.client import FAILURES, RedisClient, explain
from slatewise.catalog.redis.layout import RedisLayout
from slatewise.engine.errors import InvalidInput

Reply = list[bytes | None] | ResponseError | None
"""The fields of a hash; an error if the key is no hash; None if it was not fetched."""

_LOG = logging.getLogger("slatewise.catalog")
_THREADS = 32
_KEYS_PER_WRITE = 2048
_SOCKET_SECONDS = 1.0
_OPEN_SECONDS = 2.0
_RETRY_SECONDS = 0.2
_POLL_SECONDS = 1.0
_QUIET_SECONDS = 30.0


@dataclass(slots=True)
class _Fetch:
    keys: Sequence[bytes]
    fields: Sequence[Sequence[bytes]]
    replies: list[Reply]
    deadline: float


class RedisConnection:
    """Reads one catalog's keys. `layout` is what its meta hash said when it was last read."""

    def __init__(self, config: CatalogConfig) -> None:
        self.layout: RedisLayout | None = None
        self._config = config
        self._client: RedisClient | None = None
        self._down: set[str] = set()
        self._replied_at: dict[str, float] = {}
        self._warned_at: dict[str, float] = {}
        self._outage_logged = False
        self._refusal: InvalidInput | None = None
        self._checked, self._closed = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(_THREADS, "redis-fetch")
        threading.Thread(target=self._watch, name="redis-watch", daemon=True).start()
        self._checked.wait(max(_OPEN_SECONDS, config.timeout))
        if self._refusal is not None:
            self.close()
            raise self._refusal

    def fetch(self, keys: Sequence[bytes], fields: Sequence[Sequence[bytes]]) -> list[Reply]:
        """Some `fields` of each of the `keys`, in one pipeline a node, within the timeout."""
        started = time.monotonic()
        fetch = _Fetch(keys, fields, [None] * len(keys), started + self._config.timeout)
        if (client := self._client) is None:
            return fetch.replies
        try:
            tasks = {
                self._threads.submit(self._fetch_from, client, node, positions, fetch): node
                for node, positions in client.split(keys).items()
                if node not in self._down
            }
        except RuntimeError:  # The connection has been closed.
            return [None] * len(keys)
        for late in wait(tasks, fetch.deadline - time.monotonic()).not_done:
            problem = f"no answer for {len(keys):,} keys within the timeout of {self._config.timeout:g} s"
            # A node that has answered anything since is busy, perhaps with this very call, but not down.
            if not late.cancel() and self._replied_at.get(tasks[late], -math.inf) < started:
                self._mark_down(tasks[late], problem)
            else:
                self.warn("redis_slow", problem)
        return fetch.replies.copy()

    def warn(self, event: str, problem: str) -> None:
        """Log a problem, unless one of its kind has just been logged."""
        if time.monotonic() - self._warned_at.get(event, -math.inf) > _QUIET_SECONDS:
            self._warned_at[event] = time.monotonic()
            self._outage_logged |= event == "redis_down"
            self._log(logging.WARNING, event, problem)

    def close(self) -> None:
        """Have the threads end and disconnect, without waiting for them."""
        self._closed.set()

    def _log(self, level: int, event: str, message: str) -> None:
        fields = {"event": event, "redis": self._config.location, "message": message}
        _LOG.log(level, "%s: %s", self._config.location, message, extra={"fields": fields})

    def _fetch_from(self, client: RedisClient, node: str, positions: list[int], fetch: _Fetch) -> None:
        try:
            pool = client.nodes()[node]
            for start in range(0, len(positions), _KEYS_PER_WRITE):
                if time.monotonic() < fetch.deadline:
                    moved = self._exchange(node, pool, positions[start : start + _KEYS_PER_WRITE], fetch)
                    _follow(client, moved, fetch)
        except Exception as error:  # redis-py's parsers raise anything at a peer that is not Redis
            self._mark_down(node, explain(error, self._config))

    def _exchange(self, node: str, pool: ConnectionPool, positions: list[int], fetch: _Fetch) -> list[int]:
        """One write and its replies, without a `Pipeline`'s cost a key. Returns the keys that have moved."""
        moved = []
        connection: Any = pool.get_connection()
        try:
            connection.send_packed_command([_commands(fetch, positions)])
            for position in positions:
                try:
                    fetch.replies[position] = _checked(connection.read_response(), fetch.fields[position])
                except AskError:  # MovedError is a subclass.
                    moved.append(position)
                except ResponseError as error:
                    fetch.replies[position] = _wrong_type(error)
                self._replied_at[node] = time.monotonic()
        except BaseException:
            connection.disconnect()  # the replies still on their way would answer the next call's keys
            raise
        finally:
            pool.release(connection)
        return moved

    def _mark_down(self, node: str, problem: str) -> None:
        self._down.add(node)
        where = "" if node == self._config.location else f"node {node}: "
        self.warn("redis_down", f"{where}{problem}; serving what is cached")

    def _watch(self) -> None:
        due = 0.0
        while True:
            if self._down or time.monotonic() >= due:
                due = time.monotonic() + (_POLL_SECONDS if self._check() else 0)
                self._checked.set()
            if self._closed.wait(_RETRY_SECONDS):
                break
        self._threads.shutdown()
        if self._client is not None:
            self._client.redis.close()

    def _check(self) -> bool:
        """Connect, revive what is down, and read the layout. True if there is one."""
        try:
            if self._client is None:
                self._client = RedisClient(self._config, max(_SOCKET_SECONDS, self._config.timeout))
            if self._down:
                self._revive(self._client)
            self.layout = self._client.layout()
        except InvalidInput as error:
            self.layout, self._refusal = None, error
            if self._checked.is_set():
                self.warn("redis_layout", str(error))
            return False
        except Exception as error:  # The watcher must survive any error.
            problem = explain(error, self._config)
            if isinstance(error, AuthenticationError | NoPermissionError) and not self._checked.is_set():
                self._refusal = InvalidInput(
                    f"{self._config.location}: Redis refused the credentials: {problem}"
                )
            else:
                self.warn("redis_down", f"{problem}; serving what is cached")
            return False
        if self._outage_logged and not self._down:
            self._outage_logged = False
            self._log(logging.INFO, "redis_up", "Redis answers again")
        if self.layout is None:
            self.warn("redis_layout", f"there is no key {self._config.prefix}:meta; is the catalog loaded?")
        return self.layout is not None

    def _revive(self, client: RedisClient) -> None:
        client.rediscover()
        nodes = client.nodes()
        for node in list(self._down):
            if node not in nodes or _round_trip(nodes[node]) < self._config.timeout:
                self._down.discard(node)


def _commands(fetch: _Fetch, positions: list[int]) -> bytes:
    """HMGET commands in the Redis protocol, where lengths come first and so no id needs escaping."""
    parts, fields, head, tail = [], None, b"", b""
    for position in positions:
        if fetch.fields[position] is not fields:
            fields = fetch.fields[position]
            head = b"*%d\r\n$5\r\nHMGET\r\n" % (2 + len(fields))
            tail = b"".join(b"$%d\r\n%b\r\n" % (len(field), field) for field in fields)
        key = fetch.keys[position]
        parts.append(b"%b$%d\r\n%b\r\n%b" % (head, len(key), key, tail))
    return b"".join(parts)


def _follow(client: RedisClient, moved: list[int], fetch: _Fetch) -> None:
    """Leave keys that a cluster is moving to redis-py, which follows them and notes where they went."""
    if moved:
        pipeline = client.redis.pipeline()
        for position in moved:
            pipeline.hmget(fetch.keys[position], fetch.fields[position])
        for position, reply in zip(moved, pipeline.execute(raise_on_error=False), strict=True):
            fetch.replies[position] = _wrong_type(reply) if isinstance(reply, Exception) else reply


def _checked(reply: object, fields: Sequence[bytes]) -> list[bytes | None]:
    if not isinstance(reply, list) or len(reply) != len(fields):
        raise InvalidResponse("the reply is not one that Redis gives to HMGET")
    return reply


def _wrong_type(error: Exception) -> ResponseError:
    """Return a WRONGTYPE error, which concerns only its key. Raise any other, which concerns the node."""
    if not (isinstance(error, ResponseError) and str(error).startswith("WRONGTYPE")):
        raise error
    return error


def _round_trip(pool: ConnectionPool) -> float:
    """Seconds that a node takes to answer, once connected."""
    try:
        connection: Any = pool.get_connection()
        try:
            started = time.monotonic()
            connection.send_command("PING")
            with contextlib.suppress(NoPermissionError):  # A refusal is an answer too.
                connection.read_response()
            return time.monotonic() - started
        finally:
            pool.release(connection)
    except FAILURES:
        return math.inf
