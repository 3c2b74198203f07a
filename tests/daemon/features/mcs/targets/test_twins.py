"""Envoy Gateway and Istio, as models of the rule by which each reads slices."""

import pytest

from kube.mcs import IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL
from lab.clients.slices import SERVICE_LABEL, SLICES, addresses_in
from tests.support.cilium_models import CiliumWatcher
from tests.support.importing import MCS
from tests.support.steering import FAILOVER, annotate, states_in
from tests.support.waits import eventually

LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def with_labels(slices, has, lacks=None):
    return [s for s in slices if has in (found := s["metadata"]["labels"]) and lacks not in found]


def as_envoy_gateway_reads(slices):
    conditions = ((e["addresses"][0], e["conditions"]) for s in slices for e in s["endpoints"])
    return {ip: "reserve" if c["terminating"] else "ready" for ip, c in conditions if c["serving"]}


async def serve(api, group):
    version = {"name": "v1", "served": True, "storage": True}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [version | {"schema": {"openAPIV3Schema": {"type": "object"}}}],
    }
    await api.request("POST", CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})


@pytest.mark.parametrize("group", ["gateway.envoyproxy.io", "networking.istio.io"])
async def test_each_reader_gets_its_own_set_and_none_ever_loses_an_endpoint(mesh, shop, group):
    async def seen():
        """What Envoy Gateway finds for the import, and what Istio finds for its Service."""
        slices = await shop.api.items(*SLICES, shop.name)
        own = [s for s in slices if s["metadata"]["labels"].get(SERVICE_LABEL) != "cart"]
        twins = with_labels(own, IMPORT_NAME_LABEL, SERVICE_LABEL)
        assert states_in(twins).get(LOCAL) != "ready"  # or CoreDNS has no PTR record for it
        for_istio = with_labels(own, SERVICE_LABEL, IMPORT_NAME_LABEL)
        return [as_envoy_gateway_reads(twins), states_in(for_istio)]

    async def restart():  # the CRDs are looked for at the start, and then every ten seconds
        await mesh.daemon.kill()
        mesh.daemon.start()

    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await shop.offer(mesh.west, [WEST])
    await shop.has_backends([LOCAL, EAST, WEST])
    # The slices can precede the import's record of its exports, which a restart depends on.
    await shop.ready(clusters=["east", "local", "west"])
    assert await seen() == [{}, {}]
    await mesh.west.relay.cut()
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await serve(shop.api, group)
        try:
            await restart()
            await eventually(seen, [dict.fromkeys([LOCAL, EAST, WEST], "ready")] * 2)
            await annotate(shop.namespace, shop.derived_name(), {FAILOVER: "local > *"})
            await eventually(seen, [{LOCAL: "ready", EAST: "reserve", WEST: "reserve"}] * 2)
        finally:
            await shop.api.request("DELETE", f"{CRDS}/things.{group}")
        await restart()
        await eventually(seen, [{}, {}])
        await watcher.catch_up()
    await mesh.west.relay.heal()
    for moment in watcher.moments:
        for_dns = with_labels(moment.slices.values(), IMPORT_NAME_LABEL)
        assert set(addresses_in(for_dns)) == {LOCAL, EAST, WEST}
        assert LOCAL in moment.balanced(shop.derived_name())


async def test_a_new_leader_deletes_a_twin_whose_slice_and_peer_are_gone(
    mesh, shop, scene, control_plane
):
    await shop.offer(mesh.east, [EAST])
    await shop.has_backends([EAST])
    (slice_,) = await shop.slices()
    await mesh.daemon.kill()
    meta = slice_["metadata"]
    labels = meta["labels"] | {"clustermesh-sync.dev/twin": "true", SOURCE_CLUSTER_LABEL: "west"}
    del labels[SERVICE_LABEL]
    meta = {key: meta[key] for key in ("namespace", "annotations", "ownerReferences")}
    twin = {"metadata": meta | {"name": "left-over", "labels": labels}}
    kind = {"apiVersion": SLICES[0], "kind": SLICES[1]}
    await shop.api.create(slice_ | kind | twin | {"endpoints": [{"addresses": [WEST]}]})

    # As a standby, it lists the twin before its term starts.
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": shop.name, "name": "clustermesh-sync"},
        "spec": {"holderIdentity": "the-last-leader", "leaseDurationSeconds": 2},
    }
    await shop.api.apply(lease)
    try:
        options = {"kubeconfig": control_plane.kubeconfig, "lease_namespace": shop.name}
        await scene.daemon(MCS, config=mesh.config, **options)
        await shop.has_backends([EAST])
    finally:
        mesh.daemon.start()
