"""TLS credentials: read as bytes for each new connection, and checked before gRPC gets them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from clustermesh.formats.validate import escaped

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class TlsError(Exception):
    """A certificate or key is unusable. Unlike gRPC's own error, this says which one and why."""


class Pem(Protocol):
    """A PEM certificate, CA bundle or key whose content can change. A `Path` is one.

    `str()` says where it comes from, for messages. Equality must not depend on the content, or a
    rotation would look like a new config and close a working connection.
    """

    def read_bytes(self) -> bytes:
        """The current content. Raises OSError."""


class Credentials(NamedTuple):
    """Our certificate and key for a TLS connection, and the CAs that we trust at its other end."""

    cert: Pem | None
    key: Pem | None
    ca: Pem | None

    def read(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        """The current CA, key and certificate, in gRPC's order. Raises TlsError."""
        cert, key, ca = (_read(pem) if pem else None for pem in self)
        if ca is not None and not any(certificates_in(ca)):
            raise TlsError(f"{self.ca} holds no PEM certificate")
        if cert is not None and not _is_key_pair(cert, key or b""):
            raise TlsError(
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            )
        return ca, key, cert


def certificates_in(bundle: bytes) -> Iterator["Certificate"]:
    """The certificates in a PEM bundle, skipping any that `cryptography` cannot parse."""
    from cryptography import x509  # imported late, to keep `--help` fast

    for block in _CERTIFICATE.findall(bundle):
        with suppress(ValueError, x509.InvalidVersion):
            yield x509.load_pem_x509_certificate(block)


def _read(pem: Pem) -> bytes:
    try:
        return pem.read_bytes()
    except OSError as error:
        raise TlsError(f"cannot read {escaped(str(pem), 300)}: {error.strerror}") from error


def _is_key_pair(cert: bytes, key: bytes) -> bool:
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        # The key is our own, and validating it would block the event loop at every dial.
        private = load_pem_private_key(key, None, unsafe_skip_rsa_key_validation=True)
        return x509.load_pem_x509_certificate(cert).public_key() == private.public_key()
    except (ValueError, TypeError, x509.InvalidVersion, exceptions.UnsupportedAlgorithm):
        return False
