"""A Mesh whose peers come from a source that has no files, on a real etcd."""

from dataclasses import dataclass

from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.source import PeerList
from clustermesh.peers.tls import Credentials
from clustermesh.read import mesh as mesh_module
from clustermesh.read.mesh import Mesh
from clustermesh.read.store.state import State
from lab.waiting import background
from tests.support.waits import eventually, stays


@dataclass(eq=False)
class PemInMemory:
    content: bytes

    def read_bytes(self):
        return self.content


class SourceInMemory:
    location = "memory"
    current = PeerList()

    def list_peers(self):
        return self.current


def mesh_of(source, monkeypatch):
    monkeypatch.setattr(mesh_module, "_POLL_PERIOD", 0.02)
    return Mesh(source, lambda _: True, cache_ttl=0, heartbeat_timeout=120)


async def test_credentials_in_memory_are_read_again_for_each_connection(scene, monkeypatch):
    east, source = await scene.peer("east", configure=False), SourceInMemory()
    await east.put("shop", "cart", ["10.1.0.1"])
    files = east.etcd.identity()
    cert, key = (PemInMemory(path.read_bytes()) for path in (files.cert, files.key))
    ca = PemInMemory(b"not issued yet")
    target = Target("127.0.0.1", east.etcd.port, True, "127.0.0.1")
    source.current = PeerList({"east": EtcdConfig((target,), Credentials(cert, key, ca))})
    mesh = mesh_of(source, monkeypatch)
    async with background(mesh.run(lambda _, part: part())):
        view = await eventually(lambda: mesh.views.get("east"))
        await eventually(lambda: "holds no PEM certificate" in view.problem.message)
        ca.content = files.ca.read_bytes()
        await eventually(lambda: view.state, State.READY)
        assert list(view.table.services) == [("shop", "cart")]


async def test_a_cluster_is_removed_only_once_the_source_calls_its_list_complete(monkeypatch):
    source = SourceInMemory()
    mesh = mesh_of(source, monkeypatch)
    async with background(mesh.run(lambda _, part: part())):
        await stays(lambda: mesh.is_removed("east"), False)
        source.current = PeerList(complete=True, names=frozenset({"ignored"}))
        await eventually(lambda: mesh.is_removed("east"))
        assert not mesh.is_removed("ignored")
