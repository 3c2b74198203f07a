"""One daemon and its peers, shared by a module's tests. Each test has its own namespace."""

import pytest

from tests.daemon.features.slices.shapes import LONG_CLUSTER, Mesh
from tests.support.scene import Scene


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    """`east` is read directly as `remote`. The others share one KVStoreMesh, read as `local`."""
    async with Scene(tmp_path_factory.mktemp("mesh")) as scene:
        peers = {"east": await scene.peer("east")}
        cache = await scene.mesh_etcd("local")
        for name in ("west", "c", "b-c", "eu", "eu2", "local", LONG_CLUSTER):
            peers[name] = await scene.peer(name, etcd=cache, cached=True)
        both = {"endpointSlicesExportMode": "services-and-endpointslices"}
        peers["next"] = await scene.peer("next", etcd=cache, cached=True, capabilities=both)
        await peers["next"].write_marker("endpointslices")
        daemon = await scene.daemon(
            "--clustermesh-endpoint-updates-batch-period=0s", kubeconfig=control_plane.kubeconfig
        )
        mesh = Mesh(daemon, peers)
        await mesh.wait_for_peers()
        yield mesh
        assert daemon.logs(level="error") == []
