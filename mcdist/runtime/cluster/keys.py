"""Ephemeral keys for mutual TLS.

A cluster's keys are one PEM text: a private key and its self-signed certificate. Every process in
the cluster presents that certificate and trusts no other.
"""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from distributed import Security


def generate_keys() -> str:
    # Security.temporary() takes longer (RSA), and a node whose clock lags would reject it.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=mcdist")
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=2),
        not_valid_after=now + timedelta(days=3650),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + secret).decode()


def write_keys(path: Path, keys: str) -> None:
    """Write `keys` to a new file that only its owner can read."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(keys)


def build_security(cert: str, key: str | None = None, authority: str | None = None) -> Security:
    """Return TLS settings from paths or PEM texts. `key` and `authority` default to `cert`."""
    roles = {
        f"tls_{role}_{part}": value
        for role in ("client", "scheduler", "worker")
        for part, value in (("cert", cert), ("key", key))
    }
    return Security(require_encryption=True, tls_ca_file=authority or cert, **roles)
