"""A certificate authority that keeps its files in a directory."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from lab.host.files import write_atomically

Key = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

_PEM = serialization.Encoding.PEM
_YEAR = timedelta(days=365)
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Identity:
    """The three files that one end of a mutual TLS connection needs."""

    ca: Path
    cert: Path
    key: Path


class Authority:
    """A certificate authority. It creates its CA in `directory`, or reuses the one there.

    With a `parent` it is an intermediate CA, and `ca.crt` does not hold the root.
    """

    def __init__(
        self, directory: Path, name: str = "clustermesh-lab", parent: "Authority | None" = None
    ) -> None:
        self._parent = parent
        self.directory = directory
        self.name = name
        self.ca = directory / "ca.crt"
        self._key = directory / "ca.key"
        if not self.ca.exists():
            self.rotate()

    def rotate(self, *, trust_old: bool = False) -> None:
        """Signs with a new CA from now on. With `trust_old`, `ca.crt` holds the old one too."""
        old = self.ca.read_bytes() if trust_old else b""
        key = write_key(self._key)
        subject = _name(f"{self.name} CA {x509.random_serial_number() % 16**8:08x}")
        now = datetime.now(UTC)
        draft = _draft(subject, key, now - _YEAR, now + 10 * _YEAR, authority=True)
        signer = self._parent._signer() if self._parent else (subject, key)
        write_atomically(self.ca, _sign(draft, *signer) + old, 0o644)

    def identity(self, stem: str) -> Identity:
        """The paths of the certificate and key named `stem`, which `issue` writes."""
        return Identity(self.ca, self.directory / f"{stem}.crt", self.directory / f"{stem}.key")

    def issue(
        self,
        user: str,
        *,
        hosts: Iterable[str] = (),
        groups: Iterable[str] = (),
        starts_in: timedelta | None = None,
        expires_in: timedelta = _YEAR,
        stem: str = "",
        key: Key | None = None,
    ) -> Identity:
        """Issues a certificate, and writes it and its key to `<stem or user>.crt` and `.key`.

        A negative `expires_in` gives an expired certificate.
        """
        identity = self.identity(stem or user)
        now = datetime.now(UTC)
        end = now + expires_in
        start = min(now, end) - _HOUR if starts_in is None else now + starts_in
        key = write_key(identity.key, key)
        draft = _draft(_name(user, groups), key, start, end, authority=False)
        # etcd's server certificate also serves as a client's, so each gets both uses.
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        draft = draft.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        if names := [_alternative_name(host) for host in hosts]:
            draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
        write_atomically(identity.cert, _sign(draft, *self._signer()), 0o644)
        return identity

    def _signer(self) -> tuple[x509.Name, Key]:
        key = serialization.load_pem_private_key(self._key.read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return x509.load_pem_x509_certificates(self.ca.read_bytes())[0].subject, key


def write_key(path: Path, key: Key | None = None) -> Key:
    """Writes `key`, or else a new P-256 key, to a PEM file, and returns the key."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    layout = serialization.PrivateFormat.TraditionalOpenSSL
    if isinstance(key, ed25519.Ed25519PrivateKey):  # has no traditional OpenSSL format
        layout = serialization.PrivateFormat.PKCS8
    write_atomically(path, key.private_bytes(_PEM, layout, serialization.NoEncryption()))
    return key


def _name(common_name: str, groups: Iterable[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name,
    key: Key,
    start: datetime,
    end: datetime,
    *,
    authority: bool,
) -> x509.CertificateBuilder:
    # Strict verification, the default from Python 3.13, wants key usage and key identifiers.
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _sign(draft: x509.CertificateBuilder, issuer: x509.Name, key: Key) -> bytes:
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    draft = draft.issuer_name(issuer).add_extension(identifier, critical=False)
    return draft.sign(key, hashes.SHA256()).public_bytes(_PEM)
