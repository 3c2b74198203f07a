"""What the daemon's slices hold, and for which Services."""

import pytest

from lab.clients.objects import GLOBAL, SYNC_SLICES
from tests.daemon.features.slices.shapes import (
    annotate,
    column,
    endpoints,
    many_addresses,
    sizes,
    writes,
)
from tests.support.mesh.encoded import endpoint, port, slice_value
from tests.support.waits import eventually, stays

ONE, TWO, SIX = "10.1.0.1", "10.1.0.2", "fd00:1::1"
READY = {"ready": True, "serving": True, "terminating": False}


@pytest.mark.parametrize("cluster", ["east", "west"], ids=["direct", "cached"])
async def test_a_record_becomes_a_slice_in_ciliums_shape_and_goes_with_it(mesh, namespace, cluster):
    service = await namespace.service("db", labels={"team": "a"}, annotations={"note": "x"})
    await mesh[cluster].put(
        namespace.name, "db", [ONE, TWO], hostnames={ONE: "db-0"}, zones={ONE: "eu-1a"}
    )
    (made,) = await eventually(lambda: namespace.slices("db"))

    assert made["metadata"]["name"] == f"db.{cluster}.0"
    assert made["metadata"]["labels"] == {
        "team": "a",
        "kubernetes.io/service-name": "db",
        "endpointslice.kubernetes.io/managed-by": "endpointslice-mesh-controller.cilium.io",
        "multicluster.kubernetes.io/source-cluster": cluster,
        "service.kubernetes.io/headless": "",
    }
    assert "note" not in made["metadata"].get("annotations", {})
    owner = {"apiVersion": "v1", "kind": "Service", "name": "db", "uid": service["metadata"]["uid"]}
    flags = {"controller": True, "blockOwnerDeletion": True}
    assert made["metadata"]["ownerReferences"] == [owner | flags]
    assert made["ports"] == [{"name": "http", "port": 8080, "protocol": "TCP"}]
    assert made["endpoints"] == [
        {"addresses": [ONE], "conditions": READY, "hostname": "db-0", "zone": "eu-1a"},
        {"addresses": [TWO], "conditions": READY},
    ]
    await mesh[cluster].delete(namespace.name, "db")
    await eventually(namespace.slices, [])


async def test_only_services_that_opt_in_get_slices(mesh, namespace):
    alias = "io.cilium/global-service"
    refused = {
        "not-global": {"annotations": {GLOBAL: None}},
        "alias-overruled": {"annotations": {GLOBAL: "false", alias: "true"}},
        "cluster-ip": {"headless": False, "annotations": {SYNC_SLICES: None}},
        "sync-off": {"annotations": {SYNC_SLICES: "false"}},
    }
    accepted = {
        "alias": {"annotations": {GLOBAL: None, alias: "True"}},
        "asked": {"headless": False},
        "not-shared-here": {"annotations": {"service.cilium.io/shared": "false"}},
    }
    for name, options in (refused | accepted).items():
        await namespace.service(name, **options)
    await namespace.service("unshared")
    await mesh["east"].put(namespace.name, "unshared", [ONE], shared=False)
    await mesh["local"].put(namespace.name, "alias", [TWO])
    for name in ("no-service", *refused, *accepted):
        await mesh["east"].put(namespace.name, name, [ONE])

    async def names():
        return [each["metadata"]["name"] for each in await namespace.slices()]

    await eventually(names, [f"{name}.east.0" for name in accepted])
    await stays(names, [f"{name}.east.0" for name in accepted], seconds=0.5)
    (asked,) = await namespace.slices("asked")
    assert "service.kubernetes.io/headless" not in asked["metadata"]["labels"]


async def test_slices_go_and_return_as_a_service_or_its_namespace_opts_out_and_in(
    mesh, namespace, api
):
    service = await namespace.service("db")
    await mesh["east"].put(namespace.name, "db", [ONE])
    switches = [(service, GLOBAL), (service, SYNC_SLICES)]
    for obj, key in [*switches, (namespace.object, "clustermesh.cilium.io/global")]:
        await namespace.wait_for("db", [ONE])
        await annotate(api, obj, {key: "false"})
        await eventually(namespace.slices, [])
        await annotate(api, obj, {key: "true"})
    await namespace.wait_for("db", [ONE])
    await api.delete(service)
    await eventually(namespace.slices, [])


async def test_unsharing_a_record_removes_only_that_clusters_slices(mesh, namespace):
    await namespace.service("db")
    await mesh["east"].put(namespace.name, "db", [ONE])
    await mesh["west"].put(namespace.name, "db", [TWO])
    await namespace.wait_for("db", [ONE, TWO])
    await mesh["east"].put(namespace.name, "db", [ONE], shared=False)
    await eventually(lambda: namespace.slices("db", "east"), [])
    assert await namespace.addresses("db") == [TWO]


async def test_supported_ip_families_replace_the_services_own_if_they_parse(mesh, namespace, api):
    key = "clustermesh.cilium.io/supported-ip-families"
    service = await namespace.service("db", annotations={key: "IPv6"})
    await mesh["east"].put(namespace.name, "db", [ONE, SIX])
    await eventually(lambda: sizes(namespace, "db"), [("IPv6", 1)])
    await annotate(api, service, {key: "IPv4, IPv6"})
    await namespace.wait_for("db", [ONE, SIX])
    await annotate(api, service, {key: "IPv6,IPX"})
    await eventually(lambda: sizes(namespace, "db"), [("IPv4", 1)])


async def test_hints_and_labels_follow_the_local_service(mesh, namespace, api):
    def hints():
        return column(namespace, "db", "hints")

    service = await namespace.service("db", headless=False)
    await mesh["east"].put(namespace.name, "db", [ONE, TWO], zones={ONE: "a"}, hints={ONE: ["b"]})
    await eventually(hints, {ONE: None, TWO: None})
    await api.patch(service, {"spec": {"trafficDistribution": "PreferClose"}})
    await eventually(hints, {ONE: {"forZones": [{"name": "a"}]}, TWO: None})
    mode = {"service.kubernetes.io/topology-mode": "Auto"}
    await api.patch(service, {"metadata": {"annotations": mode, "labels": {"team": "b"}}})
    await eventually(hints, {ONE: {"forZones": [{"name": "b"}]}, TWO: None})
    assert (await namespace.slices("db"))[0]["metadata"]["labels"]["team"] == "b"


async def test_a_placeholder_and_its_endpoints_take_turns_in_one_slice(mesh, namespace):
    await namespace.service("db")
    for backends in ([], [ONE], []):
        await mesh["east"].put(namespace.name, "db", backends)
        await eventually(lambda: sizes(namespace, "db"), [("IPv4", len(backends))])
    await eventually(lambda: writes(mesh.daemon, namespace), ["created", "updated", "updated"])


async def test_one_changed_backend_among_5000_is_one_write(mesh, namespace, api):
    backends = many_addresses(5000)
    service = await namespace.service("big")
    await mesh["east"].put(namespace.name, "big", backends)
    await eventually(lambda: writes(mesh.daemon, namespace), ["created"] * 50)
    assert await sizes(namespace, "big") == [("IPv4", 100)] * 50

    backends[2500] = "10.2.0.1"
    await mesh["east"].put(namespace.name, "big", backends)
    await namespace.wait_for("big", backends)
    await mesh.resync(api, service)
    await eventually(lambda: writes(mesh.daemon, namespace)[50:], ["updated"])


async def test_the_slice_format_is_preferred_and_carries_conditions_and_app_protocol(
    mesh, namespace
):
    peer = mesh["next"]

    async def put(name, *parts):
        head = {"cluster": "next", "cluster_id": peer.cluster_id, "namespace": namespace.name}
        value = slice_value(*parts, name=name, service="db", **head)
        await peer.put_raw(peer.key(namespace.name, name, "endpointslices"), value)

    await namespace.service("db", publishNotReadyAddresses=True)
    await peer.put(namespace.name, "db", ["10.9.9.9"])
    grpc = port("grpc", 50051, app_protocol="kubernetes.io/h2c")
    await put("db-a", grpc, endpoint(ONE, hostname="db-0", zone="a"))
    await put("db-b", grpc, endpoint(TWO, ready=False, serving=True, terminating=True))
    await namespace.wait_for("db", [ONE, TWO])

    found = await endpoints(namespace, "db")
    ports = [{"name": "grpc", "port": 50051, "protocol": "TCP", "appProtocol": "kubernetes.io/h2c"}]
    usual = {"addresses": [ONE], "conditions": READY, "ports": ports}
    assert found[ONE] == usual | {"hostname": "db-0", "zone": "a"}
    assert found[TWO]["conditions"] == {"ready": False, "serving": True, "terminating": True}
    await peer.delete(namespace.name, "db-a", "endpointslices")
    await namespace.wait_for("db", [TWO])
    await peer.delete(namespace.name, "db-b", "endpointslices")
    await eventually(namespace.slices, [])
