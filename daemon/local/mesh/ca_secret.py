"""The Secret that holds this cluster's CA, and its format. No I/O.

| Entries                | What they are                                                |
|------------------------|--------------------------------------------------------------|
| `ca.crt`, `ca.key`     | The CA that signs                                            |
| `next.crt`, `next.key` | During a rotation: the new CA, until every peer trusts it    |
| `previous.crt`         | During a rotation: the old CA, for a short while after that  |
"""

from collections.abc import Mapping
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding

from clustermesh.peers.authority import KeyPair
from kube.types import Object, Resource

ENTRIES = ("ca.crt", "ca.key", "next.crt", "next.key", "previous.crt")
_UNPARSABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


class Secret(Object, frozen=True):
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.metadata.name!r}, ...)"  # the data must never reach a log


SECRETS = Resource("v1", "secrets", Secret)


class DamagedError(Exception):
    """The Secret's entries are unusable. The message names an entry, and never quotes one."""


class Keys(NamedTuple):
    """This cluster's CAs."""

    signing: KeyPair
    next: KeyPair | None = None
    previous: x509.Certificate | None = None

    @property
    def authorities(self) -> tuple[x509.Certificate, ...]:
        """The CAs that peers are to trust, oldest first, so that a new signer changes no Peer."""
        listed = self.previous, self.signing.certificate, self.next and self.next.certificate
        return tuple(filter(None, listed))

    @property
    def bundle(self) -> str:
        return b"".join(each.public_bytes(Encoding.PEM) for each in self.authorities).decode()


def encode_keys(keys: Keys) -> dict[str, bytes]:
    data = {"ca.crt": keys.signing.certificate_pem, "ca.key": keys.signing.key_pem}
    if keys.next:
        data |= {"next.crt": keys.next.certificate_pem, "next.key": keys.next.key_pem}
    if keys.previous:
        data["previous.crt"] = keys.previous.public_bytes(Encoding.PEM)
    return data


def decode_keys(data: Mapping[str, bytes]) -> Keys | None:
    """The CAs in a Secret's data, or None if it has none of our entries. Raises DamagedError."""
    present = {entry for entry in ENTRIES if data.get(entry, b"").strip()}
    if not present:
        return None
    return Keys(
        _key_pair(data, "ca"),
        _key_pair(data, "next") if present & {"next.crt", "next.key"} else None,
        _certificate(data, "previous.crt") if "previous.crt" in present else None,
    )


def _certificate(data: Mapping[str, bytes], entry: str) -> x509.Certificate:
    try:
        certificate = x509.load_pem_x509_certificate(data.get(entry, b""))
        is_ca = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        certificate.public_key()
    except (*_UNPARSABLE, x509.ExtensionNotFound, x509.DuplicateExtension):
        is_ca = False
    if not is_ca:
        raise DamagedError(f"{entry} is not a CA's certificate in PEM")
    return certificate


def _key_pair(data: Mapping[str, bytes], name: str) -> KeyPair:
    _certificate(data, f"{name}.crt")
    try:
        return KeyPair.from_pem(data[f"{name}.crt"], data.get(f"{name}.key", b""))
    except _UNPARSABLE:
        message = f"{name}.key is not the unencrypted elliptic-curve key of {name}.crt"
        raise DamagedError(message) from None
