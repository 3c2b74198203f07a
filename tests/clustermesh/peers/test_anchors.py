"""Which certificates gRPC accepts from a joined peer, on a real etcd."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from clustermesh.etcd import EtcdError, connect
from clustermesh.peers.anchors import Anchors
from clustermesh.peers.authority import SERVER_NAME, KeyPair, issue
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials
from lab.host.ports import LOOPBACK
from lab.pki import Authority
from lab.servers.etcd import Etcd

DAY = timedelta(days=1)


def authority(name, parent=None):
    """A CA with no limit on its path length, as a peer may make one by hand."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer, signer = (parent.certificate.subject, parent.key) if parent else (subject, key)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - DAY, now + DAY
    )
    for extension in (
        x509.BasicConstraints(ca=True, path_length=None),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    return KeyPair(builder.sign(signer, hashes.SHA256()), key)


async def test_only_a_certificate_that_the_peers_ca_signed_itself_is_accepted(scene):
    files = Authority(scene.directory / "pki")
    server, client = files.issue("server", hosts=[LOOPBACK]), files.issue("client")
    etcd = await scene.enter_async_context(Etcd(scene.directory, server, client, in_memory=True))
    root, plain = authority("west"), scene.directory / "west.crt"
    plain.write_bytes(root.certificate_pem)
    anchors = Anchors("west", (authority("old west").certificate, root.certificate))

    def present(signer):
        """etcd reads its certificate again for each connection."""
        leaf = issue(signer, "west", DAY)
        server.cert.write_bytes(leaf.certificate_pem + signer.certificate_pem)
        server.key.write_bytes(leaf.key_pem)

    async def dial(trusted):
        target = Target(SERVER_NAME, etcd.port, True, LOOPBACK)
        async with connect(EtcdConfig((target,), Credentials(client.cert, client.key, trusted))):
            pass

    present(root)
    await dial(anchors)
    for name in ("intermediate", "west"):
        present(authority(name, root))
        await dial(plain)  # the CA itself would allow it
        with pytest.raises(EtcdError, match="SSL_ERROR_SSL"):
            await dial(anchors)
    present(authority("west"))  # another cluster, whose CA has taken the name
    with pytest.raises(EtcdError, match="SSL_ERROR_SSL"):
        await dial(anchors)
