"""Imports from a cluster that has a Peer."""

from kube.mcs import derived_name
from tests.support.debug_api import data
from tests.support.mesh.remote_members import Home, named
from tests.support.waits import eventually


async def test_deleting_the_last_peer_removes_its_imports(scene, control_plane):
    home = await Home.create(scene, control_plane)
    shop, west = home.namespace.name, await home.remote("west", 2, exports=True)
    await west.export(shop, "cart")
    await west.put(shop, derived_name(shop, "cart"), ["10.2.0.1"])
    await home.apply(west)
    daemon = await home.daemon("--clustermesh-enable-mcs-api")

    async def counts():
        imports = await home.api.items("multicluster.x-k8s.io/v1beta1", "ServiceImport", shop)
        return len(imports), len(await home.api.items("discovery.k8s.io/v1", "EndpointSlice", shop))

    await eventually(counts, (1, 1))
    await home.api.delete(named("west"))
    await eventually(counts, (0, 0))
    assert "its Peer has been deleted" in str((await data(daemon, "status"))["findings"])
