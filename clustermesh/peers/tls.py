"""The files of one end of a TLS connection, checked before gRPC gets them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from clustermesh.formats.validate import escaped

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class TlsError(Exception):
    """A TLS file is unusable. Unlike gRPC's own error, it says which and why."""


class TlsFiles(NamedTuple):
    cert: Path | None
    key: Path | None
    ca: Path | None

    def read(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        """The CA, key and certificate: the order of `grpc.ssl_channel_credentials`."""
        try:
            cert, key, ca = (path.read_bytes() if path else None for path in self)
        except OSError as error:
            name = escaped(str(error.filename), 300)
            raise TlsError(f"cannot read {name}: {error.strerror}") from error
        if ca is not None and not any(certificates_in(ca)):
            raise TlsError(f"{self.ca} holds no PEM certificate")
        if cert is not None and not _is_key_pair(cert, key or b""):
            raise TlsError(
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            )
        return ca, key, cert


def certificates_in(bundle: bytes) -> Iterator["Certificate"]:
    """Those that parse. A bundle may hold some that only laxer parsers accept."""
    from cryptography import x509  # `--help` imports this module

    for block in _CERTIFICATE.findall(bundle):
        with suppress(ValueError, x509.InvalidVersion):
            yield x509.load_pem_x509_certificate(block)


def _is_key_pair(cert: bytes, key: bytes) -> bool:
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        # The key is our own, and validating it would hold up the loop at every dial.
        private = load_pem_private_key(key, None, unsafe_skip_rsa_key_validation=True)
        return x509.load_pem_x509_certificate(cert).public_key() == private.public_key()
    except (ValueError, TypeError, x509.InvalidVersion, exceptions.UnsupportedAlgorithm):
        return False
