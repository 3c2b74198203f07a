"""Who gets a connection to the listener, and who loses it."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from clustermesh.etcd import EtcdError, Span, connect
from clustermesh.listener import limits
from clustermesh.listener.stats import Reason
from clustermesh.peers.authority import SERVER_NAME, KeyPair, issue, new_authority
from tests.clustermesh.listener.wire import GREETING
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

DAY = timedelta(days=1)


def unrestricted_authority(name, parent=None):
    """A CA that, unlike ours, may sign other CAs."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer = parent.certificate.subject if parent else subject
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - DAY, now + DAY)
    builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
    return KeyPair(builder.sign(parent.key if parent else key, hashes.SHA256()), key)


async def until_closed(reader):
    """All that arrives before the listener closes the connection."""
    async with asyncio.timeout(30):
        with suppress(ConnectionError):
            return await reader.read()
    return b""


async def test_a_certificate_from_no_peers_ca_gets_only_an_alert_that_says_so(site):
    reader, _ = await site.tls(issue(new_authority("west", DAY), "west", DAY))
    with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
        await reader.read()
    assert site.refusals() == {Reason.UNKNOWN_CA: 1}


async def test_an_expired_certificate_gets_only_an_alert_that_says_so(site):
    reader, _ = await site.tls(site.certificate("west", -timedelta(minutes=1)))
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_EXPIRED"):
        await reader.read()
    assert site.refusals() == {Reason.CERTIFICATE_DATES: 1}


async def test_a_client_without_a_certificate_or_without_tls_gets_nothing(site):
    context = ssl.create_default_context(cadata=site.cas["east"].certificate_pem.decode())
    reader, _ = await site.tcp(ssl=context, server_hostname=SERVER_NAME)
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        await reader.read()
    reader, writer = await site.tcp()
    writer.write(GREETING)
    await until_closed(reader)
    assert site.refusals() == {Reason.BAD_HANDSHAKE: 2}


async def test_an_intermediate_of_a_peers_ca_is_not_that_peer(site):
    site.cas["west"] = unrestricted_authority("root")
    site.trust("west")
    middle = unrestricted_authority("middle", site.cas["west"])
    reader, _ = await site.tls(issue(middle, "west", DAY), middle.certificate_pem)
    assert await until_closed(reader) == b""
    assert site.refusals() == {Reason.UNKNOWN_CA: 1}
    await site.reader()


async def test_a_peer_is_known_by_its_ca_whatever_name_it_gives(site):
    await site.reader(issue(site.cas["north"], "west", DAY))
    assert site.stats.connections == {"west": 0, "north": 1}


async def test_a_removed_peer_is_closed_with_no_session_to_resume_and_others_stay(site):
    north = await site.reader(site.certificate("north"))
    reader, writer = await site.tls()
    assert await reader.read(1)
    assert not writer.get_extra_info("ssl_object").session.has_ticket
    site.trust("north")
    assert site.stats.connections == {"north": 1}
    await until_closed(reader)
    with pytest.raises(EtcdError):
        await site.reader()
    await north.probe()
    assert site.refusals() == {Reason.PEER_REMOVED: 1, Reason.UNKNOWN_CA: 1}


async def test_a_peer_that_is_removed_during_its_handshake_gets_nothing(site):
    files = site.config().credentials
    context = ssl.create_default_context(cafile=files.ca)
    context.load_cert_chain(files.cert, files.key)
    reader, writer = await site.tcp()
    await eventually(lambda: site.listener._context)
    site.trust("north")
    await writer.start_tls(context, server_hostname=SERVER_NAME)
    assert await until_closed(reader) == b""
    assert site.refusals() == {Reason.UNKNOWN_CA: 1}


async def test_a_new_ca_is_admitted_at_once_and_dropping_the_old_closes_only_its_own(site):
    old, new = site.cas["west"].certificate, new_authority("west", DAY)
    before, _ = await site.tls()
    assert await before.read(1)
    site.listener.set_peers({"west": [old, new.certificate]})
    after = await site.reader(issue(new, "west", DAY))
    assert site.stats.connections == {"west": 2}
    site.listener.set_peers({"west": [new.certificate]})
    assert site.stats.connections == {"west": 1}
    await until_closed(before)
    await after.probe()


async def test_our_renewed_certificate_serves_new_connections_and_closes_none(site):
    await site.reader()
    site.cas["east"] = new_authority("east", DAY)
    site.own = site.certificate("east")
    await site.reader()  # it trusts only the new CA
    assert site.stats.connections["west"] == 2


async def test_while_not_serving_every_connection_is_closed(site):
    reader, _ = await site.tls()
    assert await reader.read(1)
    site.listener.set_serving(False)
    await until_closed(reader)
    with pytest.raises(EtcdError):
        await site.reader()
    assert site.refusals() == {Reason.NOT_SERVING: 1}
    site.listener.set_serving(True)
    await site.reader()


async def test_idle_strangers_do_not_lock_a_peer_out(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HANDSHAKES", 4)
    strangers = [(await site.tcp())[0] for _ in range(8)]
    assert await (await site.reader()).count(Span.key("none")) == 0
    assert await until_closed(strangers[0]) == b""
    assert site.refusals() == {Reason.TOO_MANY_HANDSHAKES: 5}


async def test_a_slow_handshake_is_closed(site, monkeypatch):
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 0.05)
    reader, _ = await site.tcp()
    await until_closed(reader)
    assert site.refusals() == {Reason.SLOW_HANDSHAKE: 1}


async def test_a_peer_at_its_limit_of_connections_leaves_room_for_others(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS_PER_PEER", 1)
    async with connect(site.config()):
        with pytest.raises(EtcdError):
            await site.reader()
        await site.reader(site.certificate("north"))
    assert site.refusals() == {Reason.TOO_MANY_CONNECTIONS: 1}
    await eventually(lambda: site.stats.connections, {"west": 0, "north": 1})
    await site.reader()


async def test_without_etcd_a_peer_is_closed_and_the_cause_is_counted(site, tmp_path):
    site.listener._etcd_socket = tmp_path / "none"
    with pytest.raises(EtcdError):
        await site.reader()
    assert site.refusals() == {Reason.ETCD_UNAVAILABLE: 1}
