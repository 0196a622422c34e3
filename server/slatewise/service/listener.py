"""The gRPC server and its port."""

import socket

import grpc

from slatewise.engine.limits import Limits
from slatewise.service.admin import address_family
from slatewise.service.options import Options
from slatewise.service.tls import Certificates
from slatewise.service.workers import Workers

BYTES_A_QUEUED_CALL = 2**19
CONNECTION_GRACE_MS = 60_000
_PENDING_CALLS = 20_000


def grpc_server(workers: Workers, options: Options, limits: Limits) -> grpc.Server:
    """A server with no services and no port yet."""
    settings = {
        "grpc.so_reuseport": 0,  # or a second server would share a busy port without a word
        "grpc.max_receive_message_length": limits.max_message_bytes,
        # Left to tune its own windows, gRPC takes in the whole message of every call in the queue.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": BYTES_A_QUEUED_CALL,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
        # gRPC's core cancels a burst of over 1,000 calls at random, before they can be queued or counted.
        "grpc.server.max_pending_requests": _PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": _PENDING_CALLS,
    }
    if options.max_connection_age:
        settings["grpc.max_connection_age_ms"] = max(1, round(options.max_connection_age * 1000))
        settings["grpc.max_connection_age_grace_ms"] = CONNECTION_GRACE_MS
    return grpc.server(workers, options=list(settings.items()))


def listen(server: grpc.Server, host: str, port: int, certificates: Certificates | None) -> int:
    """Bind the port, and tell which it is."""
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    # grpcio does not say why it cannot bind, and settles for any one of a name's addresses.
    socket.create_server((host, port), family=address_family(host)).close()
    try:
        if certificates is None:
            return server.add_insecure_port(address)
        return server.add_secure_port(address, certificates.credentials())
    except RuntimeError:
        raise OSError(
            "gRPC refused the address or the certificates; GRPC_VERBOSITY=error tells why"
        ) from None
