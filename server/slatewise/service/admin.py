"""The admin port: plain HTTP for Prometheus and for probes, whatever the gRPC queue is doing."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class AdminServer(ThreadingTCPServer):
    """/metrics, /healthz (the process is alive) and /readyz (send it traffic)."""

    daemon_threads = True

    def __init__(
        self, bound: socket.socket, registry: CollectorRegistry, is_ready: Callable[[], bool]
    ) -> None:
        super().__init__(bound.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = bound
        self._registry, self._is_ready = registry, is_ready
        bound.listen()
        threading.Thread(target=self.serve_forever, name="admin", daemon=True).start()

    def page(self, path: str) -> tuple[int, bytes]:
        """The status and the body for a path."""
        if path == "/metrics":
            return 200, generate_latest(self._registry)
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
        except ConnectionError:  # the client gave up; not worth a traceback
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
        """Probes and scrapes are not news."""
