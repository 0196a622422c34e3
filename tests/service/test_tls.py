"""TLS and mutual TLS, with certificates made by OpenSSL."""

import shutil
import signal

import grpc
import pytest

from slatewise.service.transport.tls import Certificates
from slatewise_client.model.errors import InvalidInput
from tests.service.calls import TIMEOUT, connected, request, under_load
from tests.support.certificates import make_certificate
from tests.support.server import eventually, running_server


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A folder of self-signed NAME.crt and NAME.key. Each certificate is its own root."""
    folder = tmp_path_factory.mktemp("pems")
    for name in ("server", "renewed", "client", "stranger", "locked"):
        make_certificate(folder, name, password="secret" if name == "locked" else None)
    return folder


def credentials(pems, trusts, identity=None):
    own = [(pems / f"{identity}.{part}").read_bytes() for part in ("key", "crt")] if identity else []
    return grpc.ssl_channel_credentials((pems / f"{trusts}.crt").read_bytes(), *own)


def is_served(server, client_credentials):
    with connected(server, client_credentials) as stub:
        future = stub.Rerank.future(request(k=1), timeout=TIMEOUT)
        assert future.code() in (grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE)
        return future.code() == grpc.StatusCode.OK and future.result().ids == ["a"]


def install(source, target):
    shutil.copy(source, target.with_suffix(".draft")).replace(target)


def test_mutual_tls_serves_only_known_clients_and_takes_new_roots(pems, tmp_path):
    roots = tmp_path / "roots.crt"
    install(pems / "client.crt", roots)
    flags = ["--tls-cert", pems / "server.crt", "--tls-key", pems / "server.key", "--tls-client-ca", roots]
    with running_server(None, *flags, "--reload-interval", 0.02) as server:
        assert is_served(server, credentials(pems, "server", "client"))
        assert not is_served(server, credentials(pems, "server"))
        assert not is_served(server, credentials(pems, "server", "stranger"))
        assert not is_served(server, None)
        assert server.metrics()("grpc_server_started_total") == 1

        install(pems / "stranger.crt", roots)
        eventually(lambda: server.logs("reloaded"))
        assert is_served(server, credentials(pems, "server", "stranger"))
        assert not is_served(server, credentials(pems, "server", "client"))
        assert not is_served(server, credentials(pems, "server"))


def test_certificates_rotate_under_load_and_a_mismatched_pair_waits(pems, tmp_path):
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    install(pems / "server.crt", cert)
    install(pems / "server.key", key)
    old, new = credentials(pems, "server"), credentials(pems, "renewed")
    with (
        running_server(None, "--tls-cert", cert, "--tls-key", key, "--reload-interval", 0.02) as server,
        connected(server, old) as stub,
    ):
        with under_load(lambda: stub.Rerank(request(k=1), timeout=TIMEOUT).ids[0], threads=2) as outcomes:
            eventually(lambda: outcomes)
            install(pems / "renewed.crt", cert)
            eventually(lambda: server.metrics()("slatewise_last_reload_successful", kind="tls") == 0)
            assert "key values mismatch" in server.logs("reload_failed")[0]["error"]
            assert is_served(server, old)

            install(pems / "renewed.key", key)
            eventually(lambda: server.metrics()("slatewise_reloads_total", kind="tls") == 1)
            assert is_served(server, new)
            assert not is_served(server, old)
        assert outcomes.keys() == {"a"}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (("server.crt", "client.key", None), "key values mismatch"),
        (("server.key", "server.key", None), "not a PEM certificate"),
        (("locked.crt", "locked.key", None), "locked.key: the key is encrypted"),
        (("server.crt", "server.key", "client.key"), "client.key: not a PEM file of certificates"),
    ],
)
def test_bad_files_are_refused_by_name(pems, files, named):
    with pytest.raises(InvalidInput, match=named):
        Certificates(*(name and str(pems / name) for name in files))


def test_a_key_that_grpc_cannot_use_leaves_the_last_good_one(tmp_path):
    cert, key = make_certificate(tmp_path, "live")
    curves = {curve: f"ec -pkeyopt ec_paramgen_curve:{curve}" for curve in ("P-256", "P-384", "P-521")}
    with running_server(None, "--tls-cert", cert, "--tls-key", key, "--reload-interval", 0) as server:

        def rotate(name, algorithm, event):
            before = len(server.logs(event))
            for new, live in zip(
                make_certificate(tmp_path, name, algorithm=algorithm), (cert, key), strict=True
            ):
                install(new, live)
            server.process.send_signal(signal.SIGHUP)
            return eventually(lambda: server.logs(event)[before:])[0]

        for good, bad in [("P-256", "ed25519"), ("P-384", "rsa-pss"), ("P-256", curves["P-521"])]:
            rotate("good", curves[good], "reloaded")
            assert "gRPC needs a certificate for" in rotate("bad", bad, "reload_failed")["error"]
            assert is_served(server, credentials(tmp_path, "good"))
