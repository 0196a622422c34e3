"""How the process runs: what `slatewise serve` takes as flags, and a reload cannot change."""

from typing import Annotated

from pydantic import BeforeValidator

from slatewise.engine.settings import Settings, Text, number, one_of, setting, whole
from slatewise_client.model.errors import InvalidInput

Port = Annotated[int, whole(0, 65535)]
Seconds = Annotated[float, number(0, 1_000_000)]
LogLevel = Annotated[str, one_of(("debug", "info", "warning", "error")), BeforeValidator(str.lower)]


class ServerOptions(Settings):
    """Every flag of the server but the policy's."""

    config: Text | None = setting(None, "A YAML file of catalogs, policies, experiments and limits.")
    catalog: Text | None = setting(None, "The default policy's catalog: a folder or a Redis URL.")
    host: Text = setting("127.0.0.1", "The address to serve gRPC on; 0.0.0.0 is all, IPv6 too.")
    port: Port = setting(50051, "The gRPC port; 0 picks a free one.")
    admin_host: Text | None = setting(None, "The address of the admin port. Default: --host.")
    admin_port: Port = setting(9464, "Plain HTTP: /metrics, /healthz and /readyz.")
    workers: Annotated[int, whole(1, 256)] = setting(
        4, "Calls that run at once: one on the loop, and the rest on threads."
    )
    max_queue: Annotated[int, whole(0, 100_000)] = setting(1024, "Calls that may wait; any more are refused.")
    receive_timeout: Annotated[float, number(0, 1_000_000, above=True)] = setting(
        10, "Seconds for a client to send a call's message, or to read an answer."
    )
    shutdown_delay: Seconds = setting(0, "Seconds to keep serving, not ready, after SIGTERM.")
    shutdown_grace: Seconds = setting(20, "Seconds after that for accepted calls to finish.")
    max_connection_age: Seconds = setting(300, "Seconds until a client must reconnect; 0 is never.")
    reload_interval: Seconds = setting(2, "Seconds between looks for new files; 0 is on SIGHUP only.")
    tls_cert: Text | None = setting(None, "The server's PEM certificate chain. Turns TLS on.")
    tls_key: Text | None = setting(None, "Its PEM private key.")
    tls_client_ca: Text | None = setting(None, "PEM roots for client certificates. Turns mutual TLS on.")
    decision_log: Text | None = setting(None, "A folder in which to record each slate, with its user's key.")
    decision_log_rate: Annotated[float, number(0, 1)] = setting(1, "The share of users to record.")
    decision_log_candidates: Annotated[float, number(0, 1)] = setting(
        1, "The share of those users whose whole requests are kept, beside their slates."
    )
    decision_log_bytes: Annotated[int, whole(2**20, 2**62)] = setting(
        10 * 2**30, "The most that the folder holds; the oldest whole requests make room first."
    )
    slow_call: Seconds = setting(0.1, "Seconds from which a call is logged as slow.")
    log_level: LogLevel = setting("info", "debug, info, warning or error.")

    @property
    def most_calls(self) -> int:
        """How many calls can be under way. It also bounds slow senders, slow readers and open streams."""
        return self.workers + self.max_queue

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidInput("--tls-cert and --tls-key go together")
        if self.tls_client_ca is not None and self.tls_cert is None:
            raise InvalidInput("--tls-client-ca needs --tls-cert and --tls-key")
