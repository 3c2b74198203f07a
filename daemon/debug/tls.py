"""The files of one end of a mutual TLS connection."""

from pathlib import Path
from typing import NamedTuple


class TlsError(Exception):
    """A file is unusable. gRPC would not say which, or why."""


class Pems(NamedTuple):
    cert: bytes
    key: bytes
    ca: bytes


class TlsFiles(NamedTuple):
    cert: Path
    key: Path
    ca: Path

    def read(self) -> Pems:
        import ssl

        try:
            pems = Pems(*(path.read_bytes() for path in self))
        except OSError as error:
            raise TlsError(f"cannot read {error.filename}: {error.strerror}") from error
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(self.ca)
        except OSError as error:
            raise TlsError(f"{self.ca} holds no PEM certificate") from error
        try:
            context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise TlsError(
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            ) from error
        return pems
