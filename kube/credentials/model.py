"""The credentials that a request to the apiserver needs, whatever their source."""

import math
import ssl
from pathlib import Path
from typing import NamedTuple

import msgspec

from kube.errors import CredentialsError
from kube.tls import BadCaError, BadKeyPairError, client_context

Headers = tuple[tuple[str, str], ...]


class UserCredentials(NamedTuple):
    """A user's Authorization header and client certificate. `expires` is a Unix time."""

    authorization: str | None = None
    cert: str | bytes | None = None
    key: str | bytes | None = None
    expires: float = math.inf


class Credentials(msgspec.Struct, frozen=True):
    """The apiserver's URL, with the TLS settings and the credentials to use for it.

    `ca`, `cert` and `key` are each a file's path, or PEM bytes.
    """

    server: str
    ca: str | bytes | None = None
    cert: str | bytes | None = None
    key: str | bytes | None = None
    authorization: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = None
    namespace: str = "default"
    impersonation: Headers = ()
    expires: float = math.inf

    def __repr__(self) -> str:
        return f"Credentials({self.server!r}, ...)"  # the rest is secret

    @property
    def headers(self) -> Headers:
        if self.authorization:
            return (("Authorization", self.authorization), *self.impersonation)
        return self.impersonation

    def with_files_read(self) -> "Credentials":
        ca, cert, key = self.pems()
        return msgspec.structs.replace(self, ca=ca, cert=cert, key=key)

    def pems(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        return (
            read_pem(self.ca, "certificate-authority"),
            read_pem(self.cert, "client-certificate"),
            read_pem(self.key, "client-key"),
        )

    def tls_context(self) -> ssl.SSLContext:
        try:
            return client_context(*self.pems(), verify=self.verify)
        except BadCaError as error:
            raise CredentialsError(f"the certificate-authority of {self.server} {error}") from error
        except BadKeyPairError as error:
            raise CredentialsError(
                f"cannot use the client-certificate and client-key for {self.server}: {error}"
            ) from error


def read_pem(source: str | bytes | None, field: str) -> bytes | None:
    return read_file(source, field) if isinstance(source, str) else source


def read_file(path: str, field: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise CredentialsError(f"cannot read {field} {path}: {why}") from error


def bearer(token: str, origin: str) -> str:
    """Returns "Bearer TOKEN", with whitespace stripped. `origin` names the token in errors."""
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise CredentialsError(f"{origin} must hold one line with the token, and nothing else")
    return f"Bearer {token}"
