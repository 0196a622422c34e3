"""The gRPC server and its port."""

import socket

import grpc

from slatewise.engine.limits import Limits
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


def reserve(host: str, port: int) -> socket.socket:
    """Bind a port without listening, so that connections to it are refused. 0.0.0.0 is both IP families."""
    everywhere = host in ("0.0.0.0", "::")
    if everywhere:
        host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if everywhere and bound.family == socket.AF_INET6:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    # This lets a restarted server bind while its old connections are still closing.
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    bound.bind((host, port))
    return bound


def listen(server: grpc.Server, host: str, port: int, certificates: Certificates | None) -> None:
    """Have gRPC accept connections. It takes 0.0.0.0 for both IP families by itself."""
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        if certificates is None:
            server.add_insecure_port(address)
        else:
            server.add_secure_port(address, certificates.credentials())
    except RuntimeError:
        raise OSError(
            "gRPC refused the address or the certificates; GRPC_VERBOSITY=error tells why"
        ) from None
