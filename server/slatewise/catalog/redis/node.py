"""Pipelines to one Redis server, with a timeout that measures the server and not this process.

The calling thread does its own sending and receiving, and gives up only when the socket has had nothing
to read for the timeout. Time that it spends parsing, or waiting for the GIL, therefore never counts:
the replies pile up in the socket meanwhile. Connecting is left to other threads, since a socket's
timeout does not bound a name lookup.
"""

import contextlib
import queue
import ssl
import time
from concurrent.futures import Executor, Future
from typing import Any

import hiredis
from redis import ConnectionPool
from redis.exceptions import InvalidResponse

_BUFFER_BYTES = 2**18
_PROGRESS_BYTES = 2**14
"""The timeout starts again whenever this much has arrived. So a reply that trickles in still times out."""
_SHORTEST_WAIT = 0.001


class RedisSocket:
    """A connection that redis-py has opened and logged in, used without its cost per command."""

    def __init__(self, pool: ConnectionPool, timeout: float) -> None:
        self._connection: Any = pool.connection_class(**pool.connection_kwargs)
        self._connection.connect()
        self._socket = self._connection._sock  # redis-py has no public way to it.
        self._reader: Any = hiredis.Reader()
        self._buffer = bytearray(_BUFFER_BYTES)
        self._timeout, self._deadline = timeout, 0.0

    def is_usable(self) -> bool:
        """False if the server has closed it, as on a restart, or has sent something unasked."""
        self._socket.settimeout(0)
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def send(self, commands: bytes) -> None:
        """Send packed commands. Not with `sendall`, whose timeout would include waits for the GIL."""
        self._socket.settimeout(self._timeout)
        unsent = memoryview(commands)
        while unsent:
            unsent = unsent[self._socket.send(unsent) :]
        self._deadline = time.monotonic() + self._timeout

    def receive(self, count: int) -> list[Any]:
        """The replies to `count` commands. An error from Redis is a `hiredis.ReplyError` among them."""
        replies: list[Any] = []
        received = 0
        while len(replies) < count:
            self._socket.settimeout(max(self._deadline - time.monotonic(), _SHORTEST_WAIT))
            size = self._socket.recv_into(self._buffer)
            if not size:
                raise ConnectionError("Redis closed the connection")
            self._reader.feed(self._buffer, 0, size)
            replies += iter(self._reader.gets, False)
            received += size
            if received >= _PROGRESS_BYTES:
                received, self._deadline = 0, time.monotonic() + self._timeout
        if len(replies) > count:
            raise InvalidResponse("there are more replies than commands")
        return replies

    def close(self) -> None:
        """Disconnect."""
        self._connection.disconnect()


class RedisNode:
    """The sockets to one server. One that `is_down` is asked nothing until `probe` finds it back."""

    def __init__(self, name: str, pool: ConnectionPool, timeout: float) -> None:
        self.name, self.is_down = name, False
        self._pool, self._timeout = pool, timeout
        self._connecting: Future[None] | None = None
        self._sockets: set[RedisSocket] = set()
        self._idle: queue.SimpleQueue[RedisSocket | Exception] = queue.SimpleQueue()

    def acquire(self, threads: Executor) -> RedisSocket:
        """An idle socket, or else the first that is opened or released. Raises if there is none in time."""
        while True:
            if self._idle.empty() and (self._connecting is None or self._connecting.done()):
                self._connecting = threads.submit(self._connect)
            try:
                socket = self._idle.get(timeout=self._timeout)
            except queue.Empty:
                if self.is_down or not self._sockets:
                    raise TimeoutError from None
                continue  # Other calls hold the sockets, and will either release them or find the node down.
            if isinstance(socket, Exception):
                raise socket
            if socket.is_usable():
                return socket
            self.discard(socket)

    def release(self, socket: RedisSocket) -> None:
        """Take back a socket whose replies have all been read."""
        self._idle.put(socket)

    def discard(self, socket: RedisSocket) -> None:
        """Close a socket. Replies that are still on their way would otherwise answer the next call."""
        self._sockets.discard(socket)
        socket.close()

    def probe(self) -> None:
        """If it is down or has no socket, open one. The node is up if that answers within the timeout."""
        if self._sockets and not self.is_down:
            return
        self.close_idle()
        socket = RedisSocket(self._pool, self._timeout)
        with contextlib.ExitStack() as on_error:
            on_error.callback(socket.close)
            socket.send(b"*1\r\n$4\r\nPING\r\n")
            socket.receive(1)  # A refusal, to a user who may not PING, is an answer too.
            on_error.pop_all()
        self._add(socket)
        self.is_down = False

    def close_idle(self) -> None:
        """Close the sockets that no call is using."""
        with contextlib.suppress(queue.Empty):
            while True:
                if isinstance(socket := self._idle.get_nowait(), RedisSocket):
                    self.discard(socket)

    def _connect(self) -> None:
        try:
            self._add(RedisSocket(self._pool, self._timeout))
        except Exception as error:  # redis-py raises all kinds of error at a peer that is not Redis.
            if not self._sockets:
                self._idle.put(error)

    def _add(self, socket: RedisSocket) -> None:
        self._sockets.add(socket)
        self._idle.put(socket)
