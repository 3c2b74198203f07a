"""Each cause that `doctor` can name for a peer, produced on a real etcd."""

import asyncio
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from clustermesh.peers.config_dir import ConfigDir
from lab.host.ports import free_port
from lab.pki import Authority, Identity
from lab.servers.etcd import Etcd
from lab.servers.peer import HEARTBEAT_KEY, FakePeer
from tests.support.features import check_peers
from tests.support.scene import Scene
from tests.support.waits import eventually

DAY = timedelta(days=1)
STEPS = ["file", "certificates", "tcp", "tls"]
STEPS += ["permissions", "cluster config", "marker", "heartbeat"]


@pytest.fixture(scope="module")
async def etcd(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("doctor")) as scene:
        yield await scene.mesh_etcd("east", heartbeat=False)


@pytest.fixture
async def east(etcd, config_dir):
    await etcd.admin.delete("cilium/", prefix=True)
    peer = FakePeer("east", etcd)
    await peer.put("shop", "db", ["10.1.0.1"])
    await peer.publish()
    peer.configure(config_dir)
    return peer


@pytest.fixture
def examine(config_dir):
    async def run(cluster="east", timeout=20):
        _, peers = await check_peers(ConfigDir(config_dir.path, "local"), timeout, 120)
        return peers[cluster] if cluster else peers

    return run


def complaints(findings):
    found = [f for f in findings if f.result != "ok"]
    assert all(f.fix for f in found)
    return [(f.check, f.result, f.cause) for f in found]


def failure_in(findings, check, cause):
    """The detail of the one complaint, which also ended the examination."""
    assert complaints(findings) == complaints(findings[-1:]) == [(check, "failed", cause)]
    return findings[-1].detail


async def test_a_healthy_peer_passes_every_step(east, examine):
    findings = await examine()
    assert [(f.check, f.result) for f in findings] == [(step, "ok") for step in STEPS]
    assert "CN=remote" in findings[1].detail
    assert "records: 1" in findings[4].detail


async def test_peers_behind_kvstoremesh_are_judged_apart(east, etcd, config_dir, examine):
    for name in ("west", "north"):
        peer = FakePeer(name, etcd, cached=True)
        await peer.publish(marker=name == "west")
        peer.configure(config_dir)
    (config_dir.path / "north").write_text((config_dir.path / "west").read_text())
    peers = await examine(None)
    assert not complaints(peers["west"])
    assert "KVStoreMesh" in peers["west"][5].detail
    failure_in(peers["north"], "marker", "NoSyncMarker")


@pytest.mark.parametrize("subdirectory", [".", "missing"])
async def test_a_directory_without_peers_fails(tmp_path, subdirectory):
    findings, peers = await check_peers(ConfigDir(tmp_path / subdirectory, "local"), 5, 120)
    failure_in(findings, "directory", "NoPeersConfigured")
    assert "--clustermesh-config" in findings[0].fix
    assert not peers


async def test_a_misnamed_file_is_a_warning(east, config_dir):
    config_dir.update({"West.yaml": b"endpoints: [127.0.0.1:1]"})
    findings, peers = await check_peers(ConfigDir(config_dir.path, "local"), 20, 120)
    assert complaints(findings) == [("directory", "warning", "FileIgnored")]
    assert "West.yaml" in findings[1].detail
    assert list(peers) == ["east"]


async def test_a_bad_file_fails_alone(east, config_dir, examine):
    config_dir.update({"west": b"endpoints: [oops"})
    peers = await examine(None)
    assert "invalid YAML" in failure_in(peers["west"], "file", "BadConfigFile")
    assert not complaints(peers["east"])


@pytest.mark.parametrize("file", ["-ca.crt", ".crt", ".key"])
@pytest.mark.parametrize("content", [None, b"-----BEGIN nonsense"])
async def test_an_unusable_certificate_file_is_named(east, config_dir, examine, file, content):
    config_dir.update({f"east.etcd-client{file}": content})
    detail = failure_in(await examine(), "certificates", "BadCertificateFile")
    assert f"east.etcd-client{file}" in detail


async def test_another_certificates_key_is_named(east, etcd, config_dir, examine):
    config_dir.update({"east.etcd-client.key": etcd.identity("local").key.read_bytes()})
    assert "is not the" in failure_in(await examine(), "certificates", "BadCertificateFile")


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        ({"expires_in": -DAY}, [("certificates", "failed", "CertificateExpired")]),
        ({"starts_in": DAY}, [("certificates", "failed", "CertificateNotYetValid")]),
        (
            {"starts_in": -300 * DAY, "expires_in": 5 * DAY},
            [("certificates", "warning", "CertificateExpiresSoon")],
        ),
        ({"expires_in": DAY}, []),
    ],
)
async def test_our_certificates_dates_are_judged(etcd, east, config_dir, examine, dates, expected):
    config_dir.add("east", etcd.endpoints, etcd.authority.issue("remote", stem="dated", **dates))
    assert complaints(await examine()) == expected


async def test_a_name_that_does_not_resolve_fails(east, config_dir, examine):
    # No resolver is asked about a label this long.
    east.configure(config_dir, endpoints=[f"https://{'x' * 64}.invalid:2379"])
    failure_in(await examine(), "name", "NameNotResolved")


@pytest.mark.parametrize("host", ["localhost", "east.mesh.cilium.io"])
async def test_a_name_is_resolved_or_taken_from_an_alias(east, etcd, config_dir, examine, host):
    aliases = {"east.mesh.cilium.io": ["127.0.0.1"]}
    east.configure(config_dir, endpoints=[f"https://{host}:{etcd.port}"], aliases=aliases)
    findings = await examine()
    assert not complaints(findings)
    assert findings[2].check == "name"
    assert "127.0.0.1" in findings[2].detail


async def test_a_closed_port_fails_unless_another_endpoint_works(east, etcd, config_dir, examine):
    closed = f"https://127.0.0.1:{free_port()}"
    east.configure(config_dir, endpoints=[closed])
    assert "connection refused" in failure_in(await examine(), "tcp", "NoConnection")

    east.configure(config_dir, endpoints=[closed, *etcd.endpoints])
    findings = await examine()
    assert complaints(findings) == [("tcp", "warning", "NoConnection")]
    assert findings[-1].check == "heartbeat"


async def test_silent_peers_are_waited_for_together(etcd, config_dir, start_relay, examine):
    relay = await start_relay(etcd.port)
    await relay.silence()
    for number in range(20):
        config_dir.add(f"c{number}", [f"https://127.0.0.1:{relay.port}"], etcd.identity())
    async with asyncio.TaskGroup() as group:
        # All 20 must get as far as the handshake within this time, even after a stall.
        examination = group.create_task(examine(None, timeout=6))
        await eventually(lambda: relay.open_connections >= 20, timeout=15)
    assert len(examination.result()) == 20
    for findings in examination.result().values():
        assert "no answer in time" in failure_in(findings, "tls", "NoHandshake")


async def test_a_wrong_name_shows_the_right_ones(east, etcd, config_dir, examine):
    endpoints = [f"https://east.example:{etcd.port}"]
    east.configure(config_dir, endpoints=endpoints, aliases={"east.example": ["127.0.0.1"]})
    assert "*.mesh.cilium.io" in failure_in(await examine(), "tls", "ServerNameMismatch")


async def test_the_wrong_ca_shows_the_servers_issuer(east, config_dir, tmp_path, examine):
    config_dir.update({"east.etcd-client-ca.crt": Authority(tmp_path / "other").ca.read_bytes()})
    assert "east mesh CA" in failure_in(await examine(), "tls", "ServerNotTrusted")


async def test_a_client_of_another_ca_is_rejected(east, etcd, config_dir, tmp_path, examine):
    stranger = Authority(tmp_path / "other").issue("remote")
    config_dir.add("east", etcd.endpoints, Identity(etcd.authority.ca, stranger.cert, stranger.key))
    failure_in(await examine(), "tls", "ClientCertificateRejected")


async def test_a_missing_client_certificate_is_rejected(etcd, config_dir, examine):
    text = f"endpoints: ['{etcd.endpoints[0]}']\ntrusted-ca-file: {etcd.authority.ca}"
    config_dir.update({"east": text.encode()})
    assert "without a" in failure_in(await examine(), "tls", "ClientCertificateRejected")


async def test_a_rejection_within_a_tls_1_2_handshake_is_seen(etcd, config_dir, tmp_path, examine):
    # The lab's etcd speaks TLS 1.3, which rejects a client only after the handshake.
    context = ssl.create_default_context(
        ssl.Purpose.CLIENT_AUTH, cafile=Authority(tmp_path / "other").ca
    )
    context.maximum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    identity = etcd.authority.identity("server")
    context.load_cert_chain(identity.cert, identity.key)

    def reject(listener):
        with pytest.raises(ssl.SSLError):
            context.wrap_socket(listener.accept()[0], server_side=True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        config_dir.add("east", [f"https://127.0.0.1:{listener.getsockname()[1]}"], etcd.identity())
        # The first connection is the TCP step's.
        serving = asyncio.to_thread(lambda: (listener.accept()[0].close(), reject(listener)))
        findings, _ = await asyncio.gather(examine(), serving)
    assert "unknown ca" in failure_in(findings, "tls", "ClientCertificateRejected")


async def test_the_servers_dates_are_judged(scene, config_dir, tmp_path, examine):
    authority = Authority(tmp_path / "pki")
    client = authority.issue("remote")
    server = authority.issue("etcd", hosts=["127.0.0.1"], starts_in=-300 * DAY, expires_in=5 * DAY)
    etcd = await scene.enter_async_context(Etcd(tmp_path, server, client, in_memory=True))
    await FakePeer("east", etcd).publish()
    config_dir.add("east", etcd.endpoints, client)
    assert complaints(await examine()) == [("tls", "warning", "CertificateExpiresSoon")]

    # etcd reads its certificate again for each client that names a host.
    authority.issue("etcd", hosts=["localhost"], expires_in=-DAY)
    config_dir.add("east", [f"https://localhost:{etcd.port}"], client)
    failure_in(await examine(), "tls", "CertificateExpired")


async def test_plain_http_to_a_tls_port_does_not_reach_etcd(east, etcd, config_dir, examine):
    east.configure(config_dir, endpoints=[f"http://127.0.0.1:{etcd.port}"])
    failure_in(await examine(), "etcd", "Unreachable")


async def test_a_file_with_another_clusters_name_is_denied(etcd, config_dir, examine):
    config_dir.add("eats", etcd.endpoints, etcd.identity())
    detail = failure_in(await examine("eats"), "permissions", "PermissionDenied")
    assert "cilium/cluster-config/eats" in detail


async def test_a_role_that_lacks_only_the_records_is_denied(east, config_dir, examine):
    east.configure(config_dir, role="local")
    detail = failure_in(await examine(), "permissions", "PermissionDenied")
    assert "cilium/state/services/v1/east/" in detail


async def test_a_missing_or_bad_cluster_config_fails(east, etcd, examine):
    await etcd.admin.put(east.config_key, "{")
    failure_in(await examine(), "cluster config", "BadClusterConfig")
    await etcd.admin.delete(east.config_key)
    failure_in(await examine(), "cluster config", "NoClusterConfig")


async def test_a_marker_is_needed_only_if_advertised(east, etcd, examine):
    await etcd.admin.delete(east.marker_key())
    failure_in(await examine(), "marker", "NoSyncMarker")
    east.capabilities["syncedCanaries"] = False
    await east.write_config()
    assert not complaints(await examine())


async def test_an_old_heartbeat_fails(east, etcd, examine):
    await etcd.admin.put(HEARTBEAT_KEY, (datetime.now(UTC) - timedelta(minutes=10)).isoformat())
    failure_in(await examine(), "heartbeat", "HeartbeatStopped")


@pytest.mark.parametrize("value", [None, b"\xff", b"2020-01-01"])
async def test_a_heartbeat_of_unknown_age_is_a_warning(east, etcd, examine, value):
    await (etcd.admin.put(HEARTBEAT_KEY, value) if value else etcd.admin.delete(HEARTBEAT_KEY))
    assert complaints(await examine()) == [("heartbeat", "warning", "HeartbeatUnknown")]


async def test_a_writer_that_stopped_renewing_fails(east, etcd, examine):
    await etcd.admin.put(east.marker_key(), "x", await etcd.admin.grant(7))

    async def found():
        return complaints(await examine())

    await eventually(found, [("heartbeat", "failed", "LeasesExpiring")], timeout=15, period=0.2)
