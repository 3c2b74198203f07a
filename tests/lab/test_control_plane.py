import pytest

from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError
from lab.clients.slices import CLUSTER_LABEL, MANAGER, MANAGER_LABEL, SERVICE_LABEL


def mesh_slice(namespace, name, *addresses):
    labels = {MANAGER_LABEL: MANAGER, SERVICE_LABEL: "db", CLUSTER_LABEL: "east"}
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"namespace": namespace.name, "name": name, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]} for address in addresses],
    }


async def test_services_are_dual_stack(namespace):
    service = await namespace.service("web", headless=False, families=["IPv4", "IPv6"])
    assert [":" in address for address in service["spec"]["clusterIPs"]] == [False, True]


async def test_a_token_through_a_relay_is_known_and_has_no_rights(
    control_plane, namespace, start_relay
):
    relay = await start_relay(control_plane.port)
    token = await control_plane.token(namespace.name, "nobody")
    kubeconfig = control_plane.kubeconfig_for(token, port=relay.port)
    async with Client(kubeconfig_credentials(kubeconfig)) as client:
        with pytest.raises(ApiError, match=f"403.*serviceaccount:{namespace.name}:nobody"):
            await client.request("GET", "/api/v1/services")
    assert relay.total_connections == 1


async def test_the_watcher_tells_a_move_from_a_loss(api, namespace, watcher):
    moved, lost = "10.1.0.1", "10.1.0.2"
    await api.apply(mesh_slice(namespace, "a", moved, lost))
    await api.apply(mesh_slice(namespace, "b", moved))
    await api.delete(mesh_slice(namespace, "a"))
    await api.apply(mesh_slice(namespace, "b", moved, lost))
    await watcher.catch_up()

    assert [event.type for event in watcher.events] == ["ADDED", "ADDED", "DELETED", "MODIFIED"]
    assert watcher.writes == 4
    assert watcher.never_lost("db", moved)
    assert not watcher.never_lost("db", lost)
    assert not watcher.never_lost("db", "10.9.9.9")


async def test_the_watcher_outlasts_a_restart_of_the_apiserver(scene):
    plane = await scene.control_plane()
    namespace = await scene.namespace(plane)
    await plane.api.apply(mesh_slice(namespace, "a", "10.1.0.1"))
    watcher = await scene.watcher(namespace)

    await plane.restart()
    await plane.api.apply(mesh_slice(namespace, "b", "10.1.0.2"))
    await watcher.catch_up()

    assert watcher.history("db") == [{"10.1.0.1"}, {"10.1.0.1", "10.1.0.2"}]
    assert watcher.writes == 1
