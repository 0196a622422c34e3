"""How the process runs: what `slatewise serve` takes as flags, and a reload cannot change."""

from dataclasses import dataclass
from typing import Any

from slatewise.engine.errors import InvalidInput
from slatewise.engine.fields import Settings, number, one_of, setting, text, whole

_PORT = whole(0, 65535)
_SECONDS = number(0, 1_000_000)
_LOG_LEVEL = one_of(("debug", "info", "warning", "error"))


def _log_level(name: str, value: Any) -> Any:
    return _LOG_LEVEL(name, str(value).lower())


@dataclass(frozen=True)
class Options(Settings):
    """Every flag of the server but the policy's."""

    config: str | None = setting(text, None, doc="A YAML file of catalogs, policies, experiments and limits.")
    catalog: str | None = setting(text, None, doc="The default policy's catalog: a folder or a Redis URL.")
    host: str = setting(text, "127.0.0.1", doc="The address to serve gRPC on; 0.0.0.0 is all of them.")
    port: int = setting(_PORT, 50051, doc="The gRPC port; 0 picks a free one.")
    admin_host: str | None = setting(text, None, doc="The address of the admin port. Default: --host.")
    admin_port: int = setting(_PORT, 9464, doc="Plain HTTP: /metrics, /healthz and /readyz.")
    workers: int = setting(whole(1, 256), 4, doc="Calls that run at once.")
    max_queue: int = setting(whole(0, 100_000), 1024, doc="Calls that may wait; any more are refused.")
    receive_timeout: float = setting(
        number(0, 1_000_000, above=True), 10, doc="Seconds for a client to send a call's message."
    )
    shutdown_delay: float = setting(_SECONDS, 0, doc="Seconds to keep serving, not ready, after SIGTERM.")
    shutdown_grace: float = setting(_SECONDS, 20, doc="Seconds after that for accepted calls to finish.")
    max_connection_age: float = setting(
        _SECONDS, 300, doc="Seconds until a client must reconnect; 0 is never."
    )
    reload_interval: float = setting(
        _SECONDS, 2, doc="Seconds between looks for new files; 0 is on SIGHUP only."
    )
    tls_cert: str | None = setting(text, None, doc="The server's PEM certificate chain. Turns TLS on.")
    tls_key: str | None = setting(text, None, doc="Its PEM private key.")
    tls_client_ca: str | None = setting(
        text, None, doc="PEM roots for client certificates. Turns mutual TLS on."
    )
    log_level: str = setting(_log_level, "info", doc="debug, info, warning or error.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidInput("--tls-cert and --tls-key go together")
        if self.tls_client_ca is not None and self.tls_cert is None:
            raise InvalidInput("--tls-client-ca needs --tls-cert and --tls-key")
