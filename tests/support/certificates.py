"""Certificates made by OpenSSL."""

import subprocess

from tests.support.programs import require


def make_certificate(folder, name, *, host="IP:127.0.0.1", password=None, algorithm="rsa:2048"):
    """The paths of a self-signed NAME.crt, which is also its own authority, and of NAME.key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    protection = ["-passout", f"pass:{password}"] if password else ["-nodes"]
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={host}"]
    files = ["-out", cert, "-keyout", key]
    command = [require("openssl"), "req", "-x509", "-days", "2", "-newkey", *algorithm.split()]
    subprocess.run([*command, *protection, *subject, *files], check=True, capture_output=True)
    return cert, key
