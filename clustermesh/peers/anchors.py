"""The CAs of a joined peer, in the form in which gRPC is to trust them.

gRPC shows us no chain, so we cannot check that a peer's CA signed its certificate itself. Instead
gRPC gets a stand-in for each CA, which has the CA's name and key but allows no intermediate. TLS
libraries do not check the signature of a certificate that they are told to trust.
"""

import errno
from dataclasses import dataclass
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from clustermesh.formats.member import MAX_AUTHORITIES
from clustermesh.formats.records import MAX_CLUSTERS


@dataclass(frozen=True)
class Anchors:
    """A `Pem` with a peer's CAs.

    Unlike a file's, its equality depends on the content: a connection that was verified against a
    CA must not outlast our trust in that CA.
    """

    cluster: str
    authorities: tuple[x509.Certificate, ...]

    def read_bytes(self) -> bytes:
        try:
            return b"".join(map(_anchor, self.authorities))
        except (ValueError, TypeError) as error:
            raise OSError(errno.EINVAL, f"it cannot serve as a CA ({error})") from error

    def __str__(self) -> str:
        return f"spec.ca of the Peer {self.cluster}"


@lru_cache(maxsize=MAX_AUTHORITIES * MAX_CLUSTERS)
def _anchor(authority: x509.Certificate) -> bytes:
    # A path length does not count an intermediate that has its issuer's name. So the stand-in has
    # no key identifier: it is then taken as the issuer of every certificate with that issuer name.
    builder = x509.CertificateBuilder(
        authority.subject,
        authority.subject,
        authority.public_key(),
        x509.random_serial_number(),
        authority.not_valid_before_utc,
        authority.not_valid_after_utc,
    ).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    signed = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)
