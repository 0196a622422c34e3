"""A bare HTTP/2 client, for the calls that no gRPC library would make."""

import socket
from contextlib import contextmanager

from tests.service.calls import RERANK

_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING = 0, 1, 3, 4, 6
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_CANCEL = 8


def framed(message, is_compressed=False):
    """A message as gRPC frames it."""
    return bytes([is_compressed]) + len(message).to_bytes(4, "big") + message


class Connection:
    """Makes one call. It knows no flow control, so it may send at most 16 kB at a time and 64 kB in all."""

    def __init__(self, opened):
        self._socket, self._replies = opened, opened.makefile("rb")
        opened.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(_SETTINGS, 0, 0, b"")

    def begin(self, path=RERANK, **more):
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        headers |= {name.replace("_", "-"): value for name, value in more.items()}
        literals = (b"\0" + _literal(name) + _literal(value) for name, value in headers.items())
        self._send(_HEADERS, _END_HEADERS, 1, b"".join(literals))

    def send(self, data, is_last=False):
        self._send(_DATA, _END_STREAM * is_last, 1, data)

    def cancel(self):
        self._send(_RST_STREAM, 0, 1, _CANCEL.to_bytes(4, "big"))

    def settle(self):
        """Wait until the server has read all that was sent."""
        self._send(_PING, 0, 0, bytes(8))
        while self._receive()[:2] != (_PING, _ACK):
            pass

    def status(self):
        """The call's grpc-status. gRPC's core writes that header without compression."""
        while True:
            kind, flags, payload = self._receive()
            if kind == _HEADERS and flags & _END_STREAM:
                after = payload.partition(b"grpc-status")[2]
                return int(after[1 : 1 + after[0]])

    def _send(self, kind, flags, stream, payload):
        head = len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
        self._socket.sendall(head + payload)

    def _receive(self):
        head = self._replies.read(9)
        kind, flags, payload = head[3], head[4], self._replies.read(int.from_bytes(head[:3], "big"))
        if kind in (_SETTINGS, _PING) and not flags & _ACK:
            self._send(kind, _ACK, 0, payload if kind == _PING else b"")
        return kind, flags, payload


def _literal(text):
    return bytes([len(text)]) + text.encode()


@contextmanager
def bare_connection(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as opened:
        try:
            yield Connection(opened)
        finally:
            opened.shutdown(socket.SHUT_RDWR)
