"""A headless Service is a DNS name with an address for each replica."""

import socket
import socketserver
import struct
import sys
import threading

import pytest

from slatewise_client import Client
from tests.support.server import eventually, running_server


class AddressRecords(socketserver.BaseRequestHandler):
    """Answers an A query with the server's `addresses`, and any other with nothing (RFC 1035, 4.1)."""

    def handle(self):
        query, udp = self.request
        question = query[12 : query.index(0, 12) + 5]
        addresses = list(self.server.addresses) if question.endswith(b"\0\1\0\1") else []
        header = query[:2] + struct.pack(">5H", 0x8580, 1, len(addresses), 0, 0)
        records = [struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(each) for each in addresses]
        udp.sendto(b"".join([header, question, *records]), self.client_address)


@pytest.fixture
def dns():
    with socketserver.UDPServer(("127.0.0.1", 0), AddressRecords) as server:
        server.addresses = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_a_replica_that_joins_the_name_gets_traffic(dns):
    with (
        running_server(None, "--max-connection-age", 1) as old,
        running_server(None, "--host", "127.0.0.2", "--admin-host", "127.0.0.1", "--port", old.port) as new,
        Client(f"dns://127.0.0.1:{dns.server_address[1]}/slatewise.test.:{old.port}", timeout=60) as client,
    ):

        def calls_reaching(replica):
            before = replica.metrics()("slatewise_slates_total")
            for _ in range(20):
                client.rerank([1, 2], relevance_weight=1)
            return replica.metrics()("slatewise_slates_total") - before

        dns.addresses.append("127.0.0.1")
        assert calls_reaching(old) == 20
        dns.addresses.append("127.0.0.2")
        eventually(lambda: calls_reaching(new) == 10)
