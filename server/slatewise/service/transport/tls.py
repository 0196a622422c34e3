"""TLS and mutual TLS, with certificates that can be replaced while the server runs."""

import ssl
from pathlib import Path
from typing import NoReturn

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import PublicKeyAlgorithmOID

from slatewise_client.model.errors import InvalidInput


class Certificates:
    """The last good certificate, key and client roots. Each new connection gets the newest."""

    def __init__(self, cert: str, key: str, client_ca: str | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._in_use: list[bytes] = []
        self._fresh: list[grpc.ServerCertificateConfiguration] = []
        if not self.refresh():
            raise InvalidInput(f"{cert}: changed while it was being read")

    def credentials(self) -> grpc.ServerCredentials:
        """What to open the port with."""
        mutual = self._client_ca is not None
        return grpc.dynamic_ssl_server_credentials(self._fresh.pop(), self._fetch, mutual)  # type: ignore[arg-type]

    def refresh(self) -> bool:
        """Take the files into use if they have changed and are sound. False if there is nothing new."""
        contents = self._read()
        if contents == self._in_use:
            return False
        self._check()
        self._check_key_type(contents[0])
        if contents != self._read():  # The files changed during the check. The next reload tries again.
            return False
        chain, key, *roots = self._in_use = contents
        self._fresh[:] = [grpc.ssl_server_certificate_configuration([(key, chain)], *roots)]
        return True

    def _fetch(self) -> grpc.ServerCertificateConfiguration | None:
        """grpcio calls this before each handshake. None tells it to keep its certificates."""
        try:
            return self._fresh.pop()
        except IndexError:
            return None

    def _read(self) -> list[bytes]:
        return [Path(path).read_bytes() for path in (self._cert, self._key, self._client_ca) if path]

    def _check(self) -> None:
        """grpcio would accept bad files silently, so have OpenSSL load them first."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._cert, self._key, self._refuse_password)
        except ssl.SSLError as error:
            reason = (error.reason or "unreadable").lower().replace("_", " ")
            raise InvalidInput(
                f"{self._cert} and {self._key}: not a PEM certificate and its key ({reason})"
            ) from None
        try:
            if self._client_ca is not None:
                context.load_verify_locations(self._client_ca)
        except ssl.SSLError:
            raise InvalidInput(f"{self._client_ca}: not a PEM file of certificates") from None

    def _check_key_type(self, chain: bytes) -> None:
        """OpenSSL loads more kinds of key than grpcio can use in a handshake."""
        try:
            leaf = x509.load_pem_x509_certificate(chain)
            key = leaf.public_key()
        except (ValueError, UnsupportedAlgorithm):
            key = None
        is_rsa = key is not None and leaf.public_key_algorithm_oid == PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5
        is_ecdsa = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in ("secp256r1", "secp384r1")
        if not (is_rsa or is_ecdsa):
            raise InvalidInput(f"{self._cert}: gRPC needs a certificate for RSA, or ECDSA on P-256 or P-384")

    def _refuse_password(self) -> NoReturn:
        raise InvalidInput(f"{self._key}: the key is encrypted; give it without a passphrase")
