"""A server's life: load, bind, warm up, serve, drain."""

import contextlib
import gc
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from queue import Empty, SimpleQueue
from typing import Any

from grpc import StatusCode
from prometheus_client import CollectorRegistry

import slatewise
from slatewise.engine import pipeline
from slatewise.jit.kernel import stop_compiler_leak
from slatewise.service.admin import AdminServer
from slatewise.service.calls import framed
from slatewise.service.exposition import registry_of
from slatewise.service.heap import reuse_freed_memory
from slatewise.service.listener import grpc_server, listen, reserve
from slatewise.service.logs import log, start_logging
from slatewise.service.metrics import Metrics
from slatewise.service.options import Options
from slatewise.service.reload import Reloader, prepare_policies
from slatewise.service.servicer import SERVICE
from slatewise.service.standard import StandardServices
from slatewise.service.workers import Workers

RECONNECT_SECONDS = 2
LULL_SECONDS = 0.5
"""Stopping gRPC cancels the calls that its core has not handed over yet, so a burst may finish arriving."""


class Server:
    """Bad flags, bad files and busy ports are raised on construction, before anything is logged."""

    def __init__(self, options: Options, policy_fields: Mapping[str, Any]) -> None:
        reuse_freed_memory()
        start_logging(options.log_level)
        self._options = options
        self._ready = False
        # Signal handlers may interrupt a thread that holds any lock, and only a SimpleQueue allows for that.
        self._stops: SimpleQueue[int] = SimpleQueue()
        self._reloads: SimpleQueue[int] = SimpleQueue()
        self._metrics = metrics = Metrics()
        self._reloader = Reloader(options, policy_fields, metrics)
        servicer = self._reloader.servicer
        self._workers = workers = Workers(options.workers, options.max_queue, options.receive_timeout)
        self._grpc = grpc_server(workers, options, servicer.routes.config.limits)
        handlers = {name: framed(name, answer, workers, metrics) for name, answer in servicer.methods.items()}
        self._grpc.add_registered_method_handlers(SERVICE, handlers)
        self._standard = StandardServices(SERVICE, options.receive_timeout)
        self._standard.add_to(self._grpc)
        self._bind(registry_of(metrics, lambda: servicer.routes, lambda: workers.in_flight))

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT. Must be called on the main thread."""
        signal.signal(signal.SIGHUP, lambda number, _: self._reloads.put(number))
        log("starting", version=slatewise.__version__, **self._addresses)
        began, thresholds = time.monotonic(), gc.get_threshold()
        gc.set_threshold(20_000)  # the compiler makes millions of objects
        stop_compiler_leak()
        pipeline.warm_up()
        prepare_policies(self._reloader.servicer.routes.config)
        gc.set_threshold(*thresholds)
        gc.freeze()  # or each full collection would stall a call while it walks all of Numba
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda number, _: self._stops.put(number))
        self._start_serving()
        threading.Thread(target=self._keep_reloading, name="reloader", daemon=True).start()
        self._ready = True
        log("ready", warm_up_seconds=round(time.monotonic() - began, 3), **self._addresses)
        self._drain(signal.Signals(_next_signal(self._stops, math.inf) or signal.SIGTERM))

    def _bind(self, registry: CollectorRegistry) -> None:
        options = self._options
        host, admin_host = options.host.strip("[]"), (options.admin_host or options.host).strip("[]")
        with _binding("--port", host, options.port):
            self._reserved = reserve(host, options.port)
            # Linux lets sockets that allow reuse share a port until one of them listens.
            self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        with _binding("--admin-port", admin_host, options.admin_port):
            admin = AdminServer(reserve(admin_host, options.admin_port), registry, lambda: self._ready)
        self._addresses: dict[str, Any] = {
            "host": host,
            "port": self._reserved.getsockname()[1],
            "admin_port": admin.socket.getsockname()[1],
            "tls": "mutual" if options.tls_client_ca else "on" if options.tls_cert else "off",
        }

    def _start_serving(self) -> None:
        """Only now does the port accept connections. Before, a caller would have waited out its deadline."""
        host, port = self._addresses["host"], self._addresses["port"]
        self._reserved.close()
        with _binding("--port", host, port):
            listen(self._grpc, host, port, self._reloader.certificates)
        self._grpc.start()

    def _keep_reloading(self) -> None:
        interval = self._options.reload_interval
        while True:
            if _next_signal(self._reloads, interval or RECONNECT_SECONDS) or interval:
                self._reloader.reload()
            else:
                self._reloader.reconnect()

    def _drain(self, cause: signal.Signals) -> None:
        self._ready = False
        self._standard.stop_serving()
        log("draining", signal=cause.name)
        _next_signal(self._stops, self._options.shutdown_delay)  # a second signal cuts the delay short
        self._workers.wait_for_lull(LULL_SECONDS)
        stopped = self._grpc.stop(self._options.shutdown_grace)
        while not stopped.is_set():
            self._standard.end_streams()
            stopped.wait(0.05)
        log("stopped", answered=sum(rpc.handled[StatusCode.OK].fold() for rpc in self._metrics.rpcs.values()))


def _next_signal(signals: SimpleQueue[int], seconds: float) -> int | None:
    """Wait in short steps: a signal that another thread took is handled only when the main one wakes."""
    give_up = time.monotonic() + seconds
    while True:
        try:
            return signals.get(timeout=min(max(give_up - time.monotonic(), 0), 0.5))
        except Empty:
            if time.monotonic() >= give_up:
                return None


@contextlib.contextmanager
def _binding(flag: str, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError) as error:  # a socket raises TypeError for a name that it cannot encode
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else error
        raise OSError(f"cannot listen on {host}:{port} ({flag}): {reason}") from None
