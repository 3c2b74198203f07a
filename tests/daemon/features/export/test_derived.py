"""An export's backends are published as `derived-<hash>`, from the exported Service's slices."""

import json
from functools import partial

import pytest
import zstandard

from clustermesh.formats.wire.v1.endpoint_slice_pb2 import ClusterEndpointSlice
from daemon.local.annotations import GLOBAL, MANAGED, MESH_MANAGER
from daemon.local.targets import WITHHELD_PORTS
from kube.mcs import IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL
from lab.clients import objects
from lab.clients.slices import SERVICE_LABEL
from tests.daemon.features.export.test_formats import history
from tests.support.clients import account_with
from tests.support.exporting import EXPORTS, SERVICES, SLICES, endpoint_slice
from tests.support.importing import MCS, Shop
from tests.support.mcs_crds import install_mcs_crds
from tests.support.waits import eventually

WEIGHT = "service.cilium.io/weight"
COPIER = "endpointslice-local-mcsapi-controller.cilium.io"


@pytest.fixture
def shop(east):
    return Shop(east.namespace)


async def slice_records(east, service):
    values = (await east.etcd.admin.get_prefix(SLICES)).values()
    records = [ClusterEndpointSlice.FromString(zstandard.decompress(each)) for each in values]
    return [each for each in records if each.labels[SERVICE_LABEL] == service]


async def publishes(east, service, addresses):
    """Waits until both formats have just these addresses. None stands for no record."""
    __tracebackhide__ = True

    async def probe():
        endpoints = [e for each in await slice_records(east, service) for e in each.endpoints]
        return await east.backends(service), sorted(each.addresses[0] for each in endpoints)

    await eventually(probe, (addresses, addresses or []), timeout=20)


async def released_derived_service(east, shop, addresses, annotations):
    """A global derived Service with a copied slice, as a daemon of 0.1.0 or Cilium keeps it."""
    name = shop.derived_name()
    metadata = {"labels": {IMPORT_NAME_LABEL: "cart"}, "annotations": {GLOBAL: "true"}}
    metadata["annotations"] |= annotations
    spec = {"ports": [{"name": "http", "port": 80}]}
    await east.slice(name, f"{name}-0", addresses, manager=COPIER)
    return await east.api.apply(shop.named("Service", name, metadata=metadata, spec=spec))


async def test_a_peer_imports_from_a_cluster_without_a_daemon_and_follows_its_pods(
    east, shop, scene
):
    async def start_pod(name, address):
        pod = objects.pod(shop.name, name, [address], labels={"app": "cart"}, node="node-a")
        return await east.api.apply(pod)

    west = await scene.control_plane()
    await install_mcs_crds(west)
    importer = Shop(await scene.namespace(west, shop.name))
    await east.api.apply(objects.node("node-a"))
    spec = {"selector": {"app": "cart"}, "ports": [{"name": "http", "port": 80}]}
    await east.api.apply(shop.named("Service", spec=spec))
    old = await start_pod("old", "10.1.0.1")
    export = await shop.export()
    await east.exporter(MCS)
    scene.config.add("east", east.etcd.endpoints, east.etcd.identity("remote"))
    await scene.daemon(MCS, kubeconfig=west.kubeconfig)
    await importer.ready(clusters=["east"])
    await importer.has_backends(["10.1.0.1"])

    await start_pod("new", "10.1.0.2")
    await importer.has_backends(["10.1.0.1", "10.1.0.2"])
    await east.api.delete(old)
    await publishes(east, shop.derived_name(), ["10.1.0.2"])
    await importer.has_backends(["10.1.0.2"])

    await east.api.delete(export)
    await publishes(east, shop.derived_name(), None)
    await importer.gone()


async def test_a_global_service_can_be_exported_too_and_its_export_leaks_nothing(east, shop):
    derived = shop.derived_name()
    service = await east.service("cart", ["10.1.0.1"])
    private = {"labels": {"team": "private"}, "annotations": {"note": "private"}}
    await east.api.patch(service, {"metadata": private})
    slice_ = endpoint_slice(shop.name, "cart", "cart-a", [])
    private["annotations"][WEIGHT] = "5"
    await east.api.patch(slice_, {"metadata": private})
    await east.slice("cart", "cart-mesh", ["10.2.0.1"], manager=MESH_MANAGER)
    importer = "endpointslice-import.clustermesh-sync.dev"
    await east.slice("cart", "cart-alias", ["10.2.0.2"], manager=importer)
    export = await shop.export()
    await east.exporter(MCS)
    for name in ("cart", derived):
        await publishes(east, name, ["10.1.0.1"])

    record = json.loads(await east.etcd.admin.get(east.key(derived)))
    labels = {IMPORT_NAME_LABEL: "cart"}
    assert (record["labels"], record["selector"], record["frontends"]) == (labels, {}, {})
    (published,) = await slice_records(east, derived)
    assert published.labels == labels | {SERVICE_LABEL: derived, SOURCE_CLUSTER_LABEL: "east"}
    assert published.annotations == {WEIGHT: "5"}

    await east.api.patch(slice_, {"metadata": {"annotations": {WEIGHT: "0"}}})
    await east.wait_for(derived, [])
    await east.api.patch(slice_, {"metadata": {"annotations": {WEIGHT: None}}})
    await east.api.delete(export)
    await publishes(east, derived, None)
    await publishes(east, "cart", ["10.1.0.1"])


async def test_backends_are_written_before_their_export_record(east, shop):
    await shop.run(["10.1.0.1"])
    await shop.export()
    await shop.run(["10.1.0.2"], name="web")
    await east.exporter(MCS)
    await shop.export("web")
    await eventually(partial(east.etcd.admin.get, east.key("web", EXPORTS)))

    keys = await history(east.etcd, 0)
    for name in ("cart", "web"):
        before = keys[: keys.index(east.key(name, EXPORTS))]
        for prefix in (SERVICES, SLICES):
            assert any(key.startswith(east.key(shop.derived_name(name), prefix)) for key in before)


async def test_an_export_replaces_a_global_derived_service_without_a_gap(east, shop):
    derived = shop.derived_name()
    await shop.run(["10.1.0.1", "10.1.0.2"])
    export = await shop.export()
    service = await released_derived_service(east, shop, ["10.1.0.1"], {})
    # Without the flag and our mark, it writes the keys that the exporter of 0.1.0 wrote.
    await (await east.exporter()).stop()
    await publishes(east, derived, ["10.1.0.1"])
    await east.api.patch(service, {"metadata": {"annotations": {MANAGED: "true"}}})
    since = (await east.etcd.admin.status()).header.revision

    await east.exporter(MCS)
    await publishes(east, derived, ["10.1.0.1", "10.1.0.2"])
    (new,) = await slice_records(east, derived)
    written = [key for key in await history(east.etcd, since) if derived in key]
    old = f"{derived}-0"
    assert written == [east.key(new.name, SLICES), east.key(derived), east.key(old, SLICES)]

    # The copy has outlasted its export, as it does while the daemon is down.
    await east.api.delete(export)
    await publishes(east, derived, None)


async def test_backends_stay_while_the_exports_cannot_be_listed(east, shop):
    derived = shop.derived_name()
    await shop.run(["10.1.0.1"])
    export = await shop.export()
    await released_derived_service(east, shop, ["10.1.0.9"], {MANAGED: "true"})
    await (await east.exporter(MCS)).stop()
    await east.api.delete(export)

    await east.service("derived-calculation", ["10.1.0.2"])
    _, denied = await account_with(east.plane, {"export"})
    exporter = await east.exporter(MCS, "--kvstore-lease-ttl=10m", kubeconfig=denied)
    await publishes(east, "derived-calculation", ["10.1.0.2"])
    await publishes(east, derived, ["10.1.0.1"])
    assert len({kv.lease for kv in (await east.entries()).values()}) == 1
    await exporter.stop()

    await (await east.exporter(MCS, "--format=services", kubeconfig=denied)).stop()
    await publishes(east, derived, ["10.1.0.1"])

    await east.exporter(MCS)
    await publishes(east, derived, None)


async def test_a_port_that_lost_a_conflict_is_left_out(east, shop):
    async def ports():
        record = json.loads(await east.etcd.admin.get(east.key(shop.derived_name())))
        slices = await slice_records(east, shop.derived_name())
        in_slices = [port.name for each in slices for port in each.ports]
        assert [name for each in record["backends"].values() for name in each] == in_slices
        return in_slices

    async def withhold(listed):
        await east.api.patch(service, {"metadata": {"annotations": {WITHHELD_PORTS: listed}}})

    await shop.run(["10.1.0.1"], {"http": 81, "metrics": 9090})
    await shop.export()
    service = await released_derived_service(east, shop, [], {MANAGED: "true"})
    await withhold("east/http,north/metrics")
    await east.exporter(MCS)
    await eventually(ports, ["metrics"])
    await withhold("east/http,east/metrics")
    await publishes(east, shop.derived_name(), [])
    await withhold(None)
    await eventually(ports, ["http", "metrics"])
