"""A server's life: load, bind, warm up, serve, drain."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Mapping
from queue import Empty, SimpleQueue
from typing import Any

from grpc import StatusCode
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

import slatewise
from slatewise.engine.loading import warm_up
from slatewise.jit.kernel import stop_compiler_leak
from slatewise.service.heap import keep_returning_freed_memory, reuse_freed_memory
from slatewise.service.options import ServerOptions
from slatewise.service.reload import Reloader, prepare_policies
from slatewise.service.servicer import SERVICE
from slatewise.service.telemetry.logs import log, start_logging
from slatewise.service.telemetry.metrics import Metrics, RpcMetrics
from slatewise.service.telemetry.tracing import Tracing
from slatewise.service.transport.calls import Method
from slatewise.service.transport.dispatcher import Dispatcher
from slatewise.service.transport.loop import Loop
from slatewise.service.transport.ports import AdminServer, GrpcPort, grpc_core

RECONNECT_SECONDS = 2
_SWITCH_SECONDS = 0.001
"""How long the loop waits for the GIL, several times per call, while a reload or a long batch runs Python."""


class Server:
    """Bad flags, bad files and busy ports are raised on construction, before anything is logged."""

    def __init__(self, options: ServerOptions, policy_fields: Mapping[str, Any]) -> None:
        reuse_freed_memory()
        start_logging(options.log_level)
        self._options = options
        self._ready = False
        # A signal handler can interrupt code that holds a lock. SimpleQueue.put is safe even then.
        self._stops: SimpleQueue[int] = SimpleQueue()
        self._reloads: SimpleQueue[int] = SimpleQueue()
        metrics = Metrics()
        self._reloader = Reloader(options, policy_fields, metrics)
        servicer = self._reloader.servicer
        if options.decision_log is not None:
            from slatewise.service.decision_log.recorder import DecisionLog  # This loads Arrow.

            servicer.decision_log = DecisionLog(options, metrics.registry)
        self._dispatcher = dispatcher = Dispatcher(
            options, lambda: servicer.routes.config.limits.max_memory_bytes
        )
        self._core = grpc_core(options, servicer.routes.config.limits)
        self._rpcs = {name: RpcMetrics(metrics.registry, SERVICE, name) for name in servicer.methods}
        self._tracing = Tracing(options.slow_call)
        methods = {
            name: Method(name, answer, self._rpcs[name], metrics, self._tracing)
            for name, answer in servicer.methods.items()
        }
        self._loop = Loop(self._core, dispatcher, SERVICE, methods, options)
        self._port = GrpcPort(options.host, options.port)
        self._registry = self._collectors(metrics)
        admin = AdminServer(
            options.admin_host or options.host, options.admin_port, self._scrape, lambda: self._ready
        )
        self._addresses: dict[str, Any] = {
            "host": self._port.host,
            "port": self._port.port,
            "admin_port": admin.port,
            "tls": "mutual" if options.tls_client_ca else "on" if options.tls_cert else "off",
        }

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT. Must be called on the main thread."""
        signal.signal(signal.SIGHUP, lambda number, _: self._reloads.put(number))
        log("starting", version=slatewise.__version__, **self._addresses)
        began = time.monotonic()
        self._warm_up()
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda number, _: self._stops.put(number))
        certificates = self._reloader.certificates
        self._port.open(self._core, certificates.credentials() if certificates else None)
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._loop.start()
        threading.Thread(target=self._keep_reloading, name="reloader", daemon=True).start()
        threading.Thread(target=keep_returning_freed_memory, name="heap", daemon=True).start()
        self._ready = True
        log("ready", warm_up_seconds=round(time.monotonic() - began, 3), **self._addresses)
        self._loop.run(until=self._is_told_to_stop)
        self._drain(signal.Signals(self._stops.get()))

    def _is_told_to_stop(self) -> bool:
        return not self._stops.empty()

    def _scrape(self) -> bytes:
        self._dispatcher.wait_for_counts()
        return generate_latest(self._registry)

    def _collectors(self, metrics: Metrics) -> CollectorRegistry:
        """What /metrics shows."""
        metrics.registry.gauge(
            "slatewise_in_flight", "Calls queued or running.", lambda: len(self._dispatcher.in_flight)
        )
        registry = CollectorRegistry()
        for collector in (ProcessCollector(registry=None), metrics.registry, self._reloader):
            registry.register(collector)
        return registry

    def _warm_up(self) -> None:
        """Compile or load every kernel, so that no call has to wait for one."""
        thresholds = gc.get_threshold()
        gc.set_threshold(20_000)  # Collect less often while the compiler makes its millions of objects.
        stop_compiler_leak()
        warm_up()
        prepare_policies(self._reloader.servicer.routes.config)
        gc.set_threshold(*thresholds)
        gc.freeze()  # Otherwise each full collection would stall a call while it walks Numba's objects.

    def _keep_reloading(self) -> None:
        interval = self._options.reload_interval
        while True:
            asked = _next_signal(self._reloads, interval or RECONNECT_SECONDS)
            if asked or interval:
                self._reloader.reload()
            else:
                self._reloader.reconnect()

    def _drain(self, cause: signal.Signals) -> None:
        self._ready = False
        self._loop.health.stop_serving()
        log("draining", signal=cause.name)
        self._loop.run(self._is_told_to_stop, self._options.shutdown_delay)  # A second signal ends the delay.
        self._loop.drain()
        if decision_log := self._reloader.servicer.decision_log:
            decision_log.close()
        self._tracing.close()
        log("stopped", answered=sum(rpc.handled[StatusCode.OK].flush() for rpc in self._rpcs.values()))


def _next_signal(signals: SimpleQueue[int], seconds: float) -> int | None:
    try:
        return signals.get(timeout=seconds)
    except Empty:
        return None
