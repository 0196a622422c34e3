"""The two ports: gRPC for calls, and plain HTTP for Prometheus and probes."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import grpc

from slatewise.engine.limits import Limits
from slatewise.service.options import ServerOptions
from slatewise.service.transport.core import Core

BYTES_PER_QUEUED_CALL = 2**19
CONNECTION_GRACE_MS = 60_000
_PENDING_CALLS = 20_000
_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def grpc_core(options: ServerOptions, limits: Limits) -> Core:
    """A server with no services and no port yet."""
    settings = {
        "grpc.so_reuseport": 0,  # Otherwise a second server would silently share a busy port.
        "grpc.max_receive_message_length": limits.max_message_bytes,
        # With self-tuning flow control, gRPC would buffer the whole message of every queued call.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": BYTES_PER_QUEUED_CALL,
        # Clients ping every 10 s, even when idle, to find a hung replica. By default gRPC would hang up.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
        # gRPC's core cancels a burst of over 1,000 calls at random, before they can be queued or counted.
        "grpc.server.max_pending_requests": _PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": _PENDING_CALLS,
    }
    if options.max_connection_age:
        settings["grpc.max_connection_age_ms"] = max(1, round(options.max_connection_age * 1000))
        settings["grpc.max_connection_age_grace_ms"] = CONNECTION_GRACE_MS
    return Core(settings)


class GrpcPort:
    """Reserved from the start, so that a busy port fails early. It refuses connections until `open`."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host.strip("[]")
        self._reserved = _bind("--port", self.host, port)
        # Linux lets sockets that allow reuse share a port until one of them listens.
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        self.port = self._reserved.getsockname()[1]

    def open(self, core: Core, credentials: grpc.ServerCredentials | None) -> None:
        """Hand the port to gRPC, which also takes 0.0.0.0 to mean both IP families."""
        address = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        self._reserved.close()
        if not core.listen(address, credentials):
            raise OSError(f"gRPC refused {address} or the certificates; GRPC_VERBOSITY=error tells why")


class AdminServer(ThreadingTCPServer):
    """Serves /metrics, /healthz and /readyz on its own threads, so that it answers under overload."""

    daemon_threads = True

    def __init__(
        self, host: str, port: int, scrape: Callable[[], bytes], is_ready: Callable[[], bool]
    ) -> None:
        super().__init__((host, port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = _bind("--admin-port", host.strip("[]"), port)
        self.socket.listen()
        self.port = self.socket.getsockname()[1]
        self._scrape, self._is_ready = scrape, is_ready
        threading.Thread(target=self.serve_forever, name="admin", daemon=True).start()

    def page(self, path: str) -> tuple[int, bytes]:
        """The status and the body for a path."""
        if path == "/metrics":
            return 200, self._scrape()
        if path == "/healthz":
            return 200, b"ok\n"
        if path == "/readyz":
            return (200, b"ready\n") if self._is_ready() else (503, b"not ready\n")
        return 404, b"The pages are /metrics, /healthz and /readyz.\n"


class _Handler(BaseHTTPRequestHandler):
    server: AdminServer
    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # The client hung up, which is not worth a traceback.
            self.close_connection = True

    def do_GET(self) -> None:
        status, body = self.server.page(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", _TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Do not log probes and scrapes."""


def _bind(flag: str, host: str, port: int) -> socket.socket:
    """A socket that does not listen yet. 0.0.0.0 and :: both mean every address of both IP families."""
    everywhere = host in ("0.0.0.0", "::")
    dual_stack = everywhere and socket.has_dualstack_ipv6()
    address = ("::" if dual_stack else "0.0.0.0") if everywhere else host
    try:
        bound = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        if dual_stack:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        # This lets a restarted server bind while its old connections are still closing.
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        bound.bind((address, port))
    except (OSError, TypeError) as error:  # A name that cannot be encoded raises TypeError.
        reason = getattr(error, "strerror", error)
        raise OSError(f"cannot listen on {host}:{port} ({flag}): {reason}") from None
    return bound
