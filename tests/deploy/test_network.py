"""What the manifests assume of a cluster's network: its DNS, and its IP family."""

import socket
import socketserver
import struct
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import grpc
import pytest

from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.deploy.support import KUBERNETES, free_ports, literal_env, pod_and_container, read_yaml, run
from tests.service.calls import TIMEOUT, request, under_load
from tests.support.programs import ROOT, require
from tests.support.server import eventually, running_server

ENV = literal_env(pod_and_container(read_yaml(KUBERNETES / "base/deployment.yaml"))[1])
SPEED_UP = 10
LOOKUP_INTERVAL = 30 / SPEED_UP  # the least that gRPC's clients wait between lookups
DNS_CACHE = 30 / SPEED_UP  # as kubeadm sets up CoreDNS
POD_START = 10 / SPEED_UP


class StaleAnswers(socketserver.BaseRequestHandler):
    """Answers any question for IPv4 addresses with those of `DNS_CACHE` seconds ago (RFC 1035, 4.1)."""

    def handle(self):
        query, reply_to = self.request
        question = query[12 : query.index(0, 12) + 5]
        then = time.monotonic() - DNS_CACHE
        addresses = [each for since, each in self.server.history if since <= then][-1]
        records = [
            struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
            for address in addresses
            if question.endswith(b"\0\1\0\1")
        ]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0)
        reply_to.sendto(header + question + b"".join(records), self.client_address)


@contextmanager
def headless_service(addresses):
    """Gives a DNS server's port, and a function that changes its addresses."""
    with socketserver.UDPServer(("127.0.0.1", 0), StaleAnswers) as dns:
        dns.history = [(float("-inf"), addresses)]
        threading.Thread(target=dns.serve_forever, daemon=True).start()
        try:
            yield dns.server_address[1], lambda *new: dns.history.append((time.monotonic(), new))
        finally:
            dns.shutdown()


def outcomes_of_a_drain(shutdown_delay):
    """Evict two replicas in turn, the second once the first one's successor is ready."""
    (port,) = free_ports(1)
    hosts = first, second, successor = "127.0.0.2", "127.0.0.3", "127.0.0.4"
    flags = ["--port", port, "--shutdown-delay", shutdown_delay / SPEED_UP]
    flags += ["--max-connection-age", float(ENV["SLATEWISE_MAX_CONNECTION_AGE"]) / SPEED_UP]
    options = {
        "grpc.service_config": (ROOT / "examples/grpc-service-config.json").read_text(),
        "grpc.dns_min_time_between_resolutions_ms": round(1000 * LOOKUP_INTERVAL),
        "grpc.enable_http_proxy": 0,
    }
    with ExitStack() as stack:
        pods = {host: stack.enter_context(running_server(None, "--host", host, *flags)) for host in hosts}
        dns_port, publish = stack.enter_context(headless_service([first, second]))
        target = f"dns://127.0.0.1:{dns_port}/slatewise.test.:{port}"
        stub = RerankServiceStub(stack.enter_context(grpc.insecure_channel(target, list(options.items()))))

        def call():
            time.sleep(0.005)
            return stub.Rerank(request(k=1), timeout=TIMEOUT).ids[0]

        with under_load(call, threads=1) as outcomes:
            eventually(lambda: outcomes)
            publish(second)
            pods[first].process.terminate()
            time.sleep(POD_START)
            publish(successor)
            pods[second].process.terminate()
            assert [pods[host].process.wait(TIMEOUT) for host in (first, second)] == [0, 0]
            answered = outcomes["a"]
            eventually(lambda: outcomes["a"] > answered + 10)
    return outcomes


def test_a_node_drain_loses_no_call():
    assert outcomes_of_a_drain(float(ENV["SLATEWISE_SHUTDOWN_DELAY"])).keys() == {"a"}


def test_a_short_shutdown_delay_would_lose_calls():
    assert outcomes_of_a_drain(5)[grpc.StatusCode.UNAVAILABLE] > 0


BOTH_FAMILIES = """
import sys
from tests.service.calls import connected, request
from tests.support.server import running_server

with running_server(None, "--host", sys.argv[1]) as server:
    for host in ("127.0.0.1", "[::1]"):
        server.address, server.admin_url = f"{host}:{server.port}", f"http://{host}:{server.admin_port}"
        with connected(server) as stub:
            print(server.get("/readyz")[0], *stub.Rerank(request(k=1)).ids)
"""


@pytest.mark.parametrize("host", [ENV["SLATEWISE_HOST"], "::"])
def test_every_address_means_both_ip_families_on_both_ports(host):
    """The server runs in a private network that has nothing but loopback."""
    private = [require("bwrap"), "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    assert run(*private, sys.executable, "-c", BOTH_FAMILIES, host, cwd=ROOT) == "200 a\n200 a\n"
