"""A cluster's own certificate authority (CA), and the short-lived certificates that it issues.

A peer is known by the key of the CA that signed its certificate. The names in a certificate prove
nothing, since each cluster can put any name there.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Every certificate has this name, so that it fits whatever address its cluster is reached at.
SERVER_NAME = "clustermesh-sync"
# Each certificate is backdated by this much, for a peer whose clock is behind.
CLOCK_SKEW = timedelta(hours=1)
# The subject of every certificate but a CA's starts with this. `anchors.py` says why.
LEAF_PREFIX = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, "clustermesh-sync process")

_PEM = serialization.Encoding.PEM
_KEY_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


class KeyPair(NamedTuple):
    """A certificate with its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        """Raises ValueError unless the two are a certificate and its elliptic-curve key."""
        parsed = x509.load_pem_x509_certificate(certificate)
        private = serialization.load_pem_private_key(key, None)
        if not isinstance(private, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is not an elliptic-curve key")
        if parsed.public_key() != private.public_key():
            raise ValueError("the key does not belong to the certificate")
        return cls(parsed, private)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def key_pem(self) -> bytes:
        unencrypted = serialization.NoEncryption()
        return self.key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, unencrypted)


def new_authority(cluster: str, lifetime: timedelta) -> KeyPair:
    """Makes a CA that may sign certificates, but no other CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    # TLS libraries find a CA by its name, so no two may share one.
    name = _name(f"{cluster} CA {x509.random_serial_number():x}"[:52])
    builder = (
        _builder(name, name, key, datetime.now(UTC) + lifetime)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage("key_cert_sign"), critical=True)
    )
    return KeyPair(builder.sign(key, hashes.SHA256()), key)


def issue(
    authority: KeyPair,
    cluster: str,
    lifetime: timedelta,
    key: ec.EllipticCurvePrivateKey | None = None,
) -> KeyPair:
    """Makes a certificate that serves for both ends of a TLS connection, for `key` or a new one."""
    key, issuer = key or ec.generate_private_key(ec.SECP256R1()), authority.certificate.subject
    # The second name is the one that Cilium expects of a peer.
    names = [x509.DNSName(SERVER_NAME), x509.DNSName(f"{cluster}.mesh.cilium.io")]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(
            x509.Name([LEAF_PREFIX, *_name(cluster)]), issuer, key, datetime.now(UTC) + lifetime
        )
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage("digital_signature"), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(signer, critical=False)
    )
    return KeyPair(builder.sign(authority.key, hashes.SHA256()), key)


def fingerprint(certificate: x509.Certificate) -> str:
    """The SHA-256 of the certificate's public key, in hex. It identifies a CA."""
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return sha256(certificate.public_key().public_bytes(*form)).hexdigest()


def is_issued_by(certificate: x509.Certificate, authorities: Iterable[x509.Certificate]) -> bool:
    """Whether one of the CAs signed the certificate itself, with no intermediate between them."""
    for authority in authorities:
        try:
            certificate.verify_directly_issued_by(authority)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            continue
        return True
    return False


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_usage(allowed: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{use: use == allowed for use in _KEY_USES})


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, end: datetime
) -> x509.CertificateBuilder:
    public, start = key.public_key(), datetime.now(UTC) - CLOCK_SKEW
    builder = x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), start, end
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
