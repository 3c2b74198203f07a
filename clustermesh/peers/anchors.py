"""The CAs of a joined peer, in the form in which gRPC is to trust them.

gRPC shows us no chain, so we cannot check that a peer's CA signed its certificate itself. It also
ignores the path length of a CA that it trusts, but obeys its name constraints. So it gets a
stand-in with the CA's name and key, below which every subject must start as our own leaves' do. An
intermediate fails that, unless the CA itself has given it the name of a leaf.
"""

import errno
from dataclasses import dataclass
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from clustermesh.formats.member import MAX_AUTHORITIES
from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.peers.authority import LEAF_PREFIX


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
    # Constraints do not apply to an intermediate that has its issuer's name. So the stand-in has no
    # key identifier: it is then taken as the issuer of every certificate with that issuer name.
    leaves_only = x509.NameConstraints([x509.DirectoryName(x509.Name([LEAF_PREFIX]))], None)
    builder = x509.CertificateBuilder(
        authority.subject,
        authority.subject,
        authority.public_key(),
        x509.random_serial_number(),
        authority.not_valid_before_utc,
        authority.not_valid_after_utc,
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    builder = builder.add_extension(leaves_only, critical=True)
    # Nothing checks the signature of a certificate that it is told to trust.
    signed = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)
