from types import SimpleNamespace

import pytest

from tests.support.debug_api import cli
from tests.support.scene import Scene


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    """One daemon for a module. `north` is behind KVStoreMesh, and `south` publishes slices."""
    async with Scene(tmp_path_factory.mktemp("mesh")) as scene:
        east = await scene.peer("east")
        west = await scene.peer("west", etcd=east.etcd)
        north = await scene.peer("north", etcd=east.etcd, cached=True)
        slices = {"endpointSlicesExportMode": "endpointslices-only"}
        south = await scene.peer("south", etcd=east.etcd, capabilities=slices)
        await south.write_marker("endpointslices")
        daemon = await scene.daemon(
            "--clustermesh-endpoint-updates-batch-period=10ms", kubeconfig=control_plane.kubeconfig
        )
        assert (await cli(daemon, "status", "--wait")).exit_code == 0
        yield SimpleNamespace(
            daemon=daemon, config=scene.config, east=east, west=west, north=north, south=south
        )


@pytest.fixture
def db(namespace):
    return f"{namespace.name}/db"
