"""Certificates that Go's clients accept: intermediates as the only CA, and rarer types of key."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from clustermesh.peers.config_dir import ConfigDir
from daemon.features.consul.client import Consul
from lab.pki import Authority
from lab.servers.control_plane import ControlPlane
from lab.servers.peer import FakePeer
from tests.kube.credentials.kubeconfigs import Kubeconfigs
from tests.support.consul_agent import Agent
from tests.support.features import check_peers

KEYS = {
    "Ed25519": ed25519.Ed25519PrivateKey.generate(),
    "P-521": ec.generate_private_key(ec.SECP521R1()),
}


def intermediate(directory):
    """Whatever then makes an Authority in `directory`/pki goes on with this one."""
    return Authority(directory / "pki", "intermediate", Authority(directory / "root"))


async def complaints(config_dir):
    _, peers = await check_peers(ConfigDir(config_dir.path, "local"), 20, 120)
    return [finding for finding in peers["east"] if finding.result != "ok"]


async def test_an_intermediate_is_enough_for_the_apiserver(scene, tmp_path, monkeypatch):
    intermediate(tmp_path / "plane")
    plane = await scene.enter_async_context(ControlPlane(tmp_path / "plane", in_memory=True))
    user = await Kubeconfigs(plane, tmp_path, monkeypatch).agreed(plane.kubeconfig)
    assert user["username"] == "admin"


async def test_an_intermediate_is_enough_for_consul(scene, monkeypatch):
    client = intermediate(scene.directory / "consul").issue("client")
    agent = await Agent.within(scene)
    monkeypatch.setenv("CONSUL_CACERT", str(client.ca))
    monkeypatch.setenv("CONSUL_CLIENT_CERT", str(client.cert))
    monkeypatch.setenv("CONSUL_CLIENT_KEY", str(client.key))
    monkeypatch.setenv("CONSUL_TLS_SERVER_NAME", "server.dc1.consul")
    async with Consul(f"https://127.0.0.1:{agent.ports['https']}") as consul:
        assert (await consul.nodes())[0] == {}


async def test_an_intermediate_is_enough_for_doctor(scene, tmp_path, config_dir):
    await scene.peer("east", etcd=await scene.mesh_etcd(authority=intermediate(tmp_path)))
    assert await complaints(config_dir) == []


@pytest.mark.parametrize("end", ["server", "remote"])
async def test_a_rare_type_of_key_works_or_doctor_names_it(scene, config_dir, end):
    etcd = await scene.mesh_etcd()
    await FakePeer("east", etcd).publish()
    for name, key in KEYS.items():
        # etcd reads its certificate again for each client that names a host.
        etcd.authority.issue(end, hosts=["localhost"], key=key)
        config_dir.add("east", [f"https://localhost:{etcd.port}"], etcd.identity())
        for finding in await complaints(config_dir):
            assert (finding.cause, name in finding.detail) == ("UnsupportedKeyType", True)
