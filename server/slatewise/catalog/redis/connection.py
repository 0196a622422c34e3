"""Fetches that end on time, whatever Redis does.

A node that fails or stays silent is marked down and asked nothing more. A watcher thread brings it
back, so no call is spent on finding out.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from hiredis import ReplyError
from redis.exceptions import AuthenticationError, InvalidResponse, NoPermissionError, ResponseError

from slatewise.catalog.config import CatalogConfig
from slatewise.catalog.redis.client import RedisClient, explain
from slatewise.catalog.redis.layout import META_FIELDS, RedisLayout, meta_key, read_meta
from slatewise.catalog.redis.node import RedisNode, RedisSocket
from slatewise_client.model.errors import InvalidInput

Reply = list[bytes | None] | Exception | None
"""The fields of a hash; an error if the key is no hash; None if it was not fetched."""

_LOG = logging.getLogger("slatewise.catalog")
_THREADS = 8
_KEYS_PER_PIPELINE = 512
"""Redis is silent to other calls while it answers a pipeline, and a long one would use up their timeout."""
_SOCKET_SECONDS = 1.0
_OPEN_SECONDS = 2.0
_RETRY_SECONDS = 0.2
_POLL_SECONDS = 1.0
_QUIET_SECONDS = 30.0


class _HashReads(NamedTuple):
    """One fetch: by position, each hash's key, the fields wanted of it, its HMGET command and its reply."""

    keys: list[bytes]
    fields: list[Sequence[bytes]]
    commands: list[bytes]
    replies: list[Reply]


class RedisConnection:
    """Reads one catalog's keys. `layout` is what its meta hash said when it was last read."""

    def __init__(self, config: CatalogConfig) -> None:
        self.layout: RedisLayout | None = None
        self._config = config
        self._client: RedisClient | None = None
        self._nodes: dict[str, RedisNode] = {}
        self._warned_at: dict[str, float] = {}
        self._outage_logged = False
        self._refusal: InvalidInput | None = None
        self._checked, self._closed = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(_THREADS, "redis-connect")
        threading.Thread(target=self._watch, name="redis-watch", daemon=True).start()
        self._checked.wait(max(_OPEN_SECONDS, config.timeout))
        if self._refusal is not None:
            self.close()
            raise self._refusal

    def fetch(self, item_keys: list[bytes], layout: RedisLayout) -> list[Reply]:
        """The fields that `layout` names, of each item. None are returned if Redis holds another layout.

        The meta hash is read along with the items, to tell an emptied Redis from ids that are unknown.
        """
        nothing: list[Reply] = [None] * len(item_keys)
        if (client := self._client) is None or self._closed.is_set() or not self._holds(layout, None):
            return nothing
        meta = meta_key(self._config.prefix)
        reads = _HashReads(
            [meta, *item_keys],
            [META_FIELDS] + [layout.fields] * len(item_keys),
            _hmget_commands([meta], META_FIELDS) + _hmget_commands(item_keys, layout.fields),
            [None, *nothing],
        )
        parts = client.split(reads.keys)
        for start in range(0, max(map(len, parts.values()), default=0), _KEYS_PER_PIPELINE):
            pipelines = {name: part[start : start + _KEYS_PER_PIPELINE] for name, part in parts.items()}
            self._exchange(client, pipelines, reads)
        return reads.replies[1:] if self._holds(layout, reads.replies[0]) else nothing

    def warn(self, event: str, problem: str) -> None:
        """Log a problem, unless one of its kind has just been logged."""
        if time.monotonic() - self._warned_at.get(event, -math.inf) > _QUIET_SECONDS:
            self._warned_at[event] = time.monotonic()
            self._outage_logged |= event == "redis_down"
            self._log(logging.WARNING, event, problem)

    def close(self) -> None:
        """Have the threads end and disconnect, without waiting for them."""
        self._closed.set()

    def _holds(self, layout: RedisLayout, meta: Reply) -> bool:
        """Whether Redis holds what `layout` expects, by a `meta` reply or else the watcher's last look."""
        try:
            stored = read_meta(tuple(meta)) if isinstance(meta, list) else self.layout
        except InvalidInput:  # The watcher logs the cause.
            return False
        return stored is not None and layout.can_read(stored)

    def _exchange(self, client: RedisClient, pipelines: dict[str, list[int]], reads: _HashReads) -> None:
        """Send each node the commands at its positions, and then read the replies, so that nodes overlap."""
        sent: dict[RedisNode, RedisSocket] = {}
        moved: list[int] = []
        try:
            # In a fixed order, so that two calls never each wait for a socket that the other holds.
            for name, positions in sorted(pipelines.items()):
                node = self._node(client, name)
                if node is None or node.is_down or not positions:
                    continue
                try:
                    sent[node] = node.acquire(self._threads)
                    sent[node].send(b"".join([reads.commands[position] for position in positions]))
                except Exception as error:
                    self._mark_down(node, error)
                    if node in sent:
                        node.discard(sent.pop(node))
            for node, socket in list(sent.items()):
                positions = pipelines[node.name]
                try:
                    moved += _store(socket.receive(len(positions)), positions, reads)
                    node.release(sent.pop(node))
                except Exception as error:
                    self._mark_down(node, error)
        finally:
            for node, socket in sent.items():
                node.discard(socket)
        if moved:
            self._follow(client, moved, reads)

    def _follow(self, client: RedisClient, moved: list[int], reads: _HashReads) -> None:
        """Leave keys that a cluster is moving to redis-py, which follows them and notes where they went."""
        pipeline = client.redis.pipeline()
        for position in moved:
            pipeline.hmget(reads.keys[position], reads.fields[position])
        try:
            replies = self._threads.submit(pipeline.execute, raise_on_error=False).result(
                self._config.timeout
            )
            _store(replies, moved, reads)
        except Exception as error:
            self.warn("redis_slow", f"{len(moved):,} keys are moving between nodes: {self._explain(error)}")

    def _node(self, client: RedisClient, name: str) -> RedisNode | None:
        if name not in self._nodes and (pool := client.nodes().get(name)):
            self._nodes.setdefault(name, RedisNode(name, pool, self._config.timeout))
        return self._nodes.get(name)

    def _mark_down(self, node: RedisNode, error: Exception) -> None:
        node.is_down = True
        where = "" if node.name == self._config.location else f"node {node.name}: "
        self.warn("redis_down", f"{where}{self._explain(error)}; serving what is cached")

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer within the timeout of {self._config.timeout:g} s"
        return explain(error, self._config)

    def _log(self, level: int, event: str, message: str) -> None:
        fields = {"event": event, "redis": self._config.location, "message": message}
        _LOG.log(level, "%s: %s", self._config.location, message, extra={"fields": fields})

    def _any_down(self) -> bool:
        return any(node.is_down for node in list(self._nodes.values()))

    def _watch(self) -> None:
        due = 0.0
        while True:
            if self._any_down() or time.monotonic() >= due:
                due = time.monotonic() + (_POLL_SECONDS if self._check() else 0)
                self._checked.set()
            if self._closed.wait(_RETRY_SECONDS):
                break
        self._threads.shutdown()
        for node in list(self._nodes.values()):
            node.close_idle()
        if self._client is not None:
            self._client.redis.close()

    def _check(self) -> bool:
        """Connect, revive what is down, and read the layout. True if there is one."""
        try:
            if self._client is None:
                self._client = RedisClient(self._config, max(_SOCKET_SECONDS, self._config.timeout))
            self._probe_nodes(self._client)
            self.layout = self._client.layout()
        except InvalidInput as error:
            self.layout, self._refusal = None, error
            if self._checked.is_set():
                self.warn("redis_layout", str(error))
            return False
        except Exception as error:  # The watcher must survive any error.
            problem = self._explain(error)
            if isinstance(error, AuthenticationError | NoPermissionError) and not self._checked.is_set():
                self._refusal = InvalidInput(
                    f"{self._config.location}: Redis refused the credentials: {problem}"
                )
            else:
                self.warn("redis_down", f"{problem}; serving what is cached")
            return False
        if self._outage_logged and not self._any_down():
            self._outage_logged = False
            self._log(logging.INFO, "redis_up", "Redis answers again")
        if self.layout is None:
            self.warn("redis_layout", f"there is no key {self._config.prefix}:meta; is the catalog loaded?")
        return self.layout is not None

    def _probe_nodes(self, client: RedisClient) -> None:
        """Forget the nodes that have left a cluster, and see that each of the others has a socket ready."""
        if self._any_down():
            client.rediscover()
        names = client.nodes().keys()
        for gone in list(self._nodes.keys() - names):
            self._nodes.pop(gone).close_idle()
        for name in names:
            if node := self._node(client, name):
                with contextlib.suppress(Exception):  # It stays as it is until the next check.
                    node.probe()


def _hmget_commands(keys: list[bytes], fields: Sequence[bytes]) -> list[bytes]:
    """HMGET commands in the Redis protocol, where lengths come first and so no id needs escaping."""
    head = b"*%d\r\n$5\r\nHMGET\r\n" % (2 + len(fields))
    tail = b"".join(b"$%d\r\n%b\r\n" % (len(field), field) for field in fields)
    return [b"%b$%d\r\n%b\r\n%b" % (head, len(key), key, tail) for key in keys]


def _store(replies: list[Any], positions: list[int], reads: _HashReads) -> list[int]:
    """Store a node's replies, and return the positions of keys that have moved to another node.

    WRONGTYPE concerns only its key. Any other error concerns the node, and is raised.
    """
    moved, stored, fields = [], reads.replies, reads.fields
    for position, reply in zip(positions, replies, strict=True):
        if type(reply) is list and len(reply) == len(fields[position]):
            stored[position] = reply
        elif not isinstance(reply, ReplyError | ResponseError):
            raise InvalidResponse("the reply is not one that Redis gives to HMGET")
        elif str(reply).startswith("WRONGTYPE"):
            stored[position] = reply
        elif str(reply).startswith(("MOVED ", "ASK ")):
            moved.append(position)
        else:
            raise reply
    return moved
