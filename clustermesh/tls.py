"""The files of one end of a TLS connection, checked before gRPC gets them."""

from pathlib import Path
from typing import NamedTuple

from clustermesh.validate import escaped


class TlsError(Exception):
    """A file is unusable. gRPC would not say which, or why."""


class Pems(NamedTuple):
    """In the order of `grpc.ssl_channel_credentials`."""

    ca: bytes | None
    key: bytes | None
    cert: bytes | None


class TlsFiles(NamedTuple):
    cert: Path | None
    key: Path | None
    ca: Path | None

    def read(self) -> Pems:
        import ssl  # `--help` imports this module

        try:
            cert, key, ca = (path.read_bytes() if path else None for path in self)
        except OSError as error:
            name = escaped(str(error.filename), 300)
            raise TlsError(f"cannot read {name}: {error.strerror}") from error
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except OSError as error:
            raise TlsError(f"{self.ca} holds no PEM certificate") from error
        try:
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise TlsError(
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            ) from error
        return Pems(ca, key, cert)
