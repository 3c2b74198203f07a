"""One cache can be behind another. What is removed must not rest on the one that is behind."""

from daemon.local.annotations import MESH_MANAGER
from lab.clients import objects
from lab.clients.slices import CLUSTER_LABEL
from tests.faults.harness.front import Front
from tests.faults.harness.stage import admin_binding
from tests.support.consul_agent import Agent
from tests.support.debug_api import until_verdict
from tests.support.exporting import Source, endpoint_slice
from tests.support.waits import eventually, stays


async def test_the_slice_of_a_service_that_our_cache_has_yet_to_see_is_not_a_leftover(
    scene, control_plane, api
):
    source, agent = await Source.start(scene, control_plane), await Agent.within(scene)
    space = source.namespace.name
    await api.create(admin_binding(space))
    front = await scene.enter_async_context(Front(control_plane, space).serving())
    kubeconfig = control_plane.kubeconfig_for(
        await control_plane.token(space, "a"), port=front.port
    )
    consul = {"env": {"CONSUL_HTTP_TOKEN": agent.token}, "kubeconfig": kubeconfig}
    await scene.daemon(f"--consul-address={agent.address}", **consul)
    await source.exporter(kubeconfig=kubeconfig)

    async def published():
        return await source.backends("db"), await agent.addresses(f"db-{space}")

    old = await source.service("db", ["10.1.0.1"])
    await eventually(published, (["10.1.0.1"],) * 2)

    front.watch_lag, front.lagging = 3600, "services"
    await api.delete(old)
    owner = (await api.create(objects.global_service(space, "db")))["metadata"]
    moved = endpoint_slice(space, "db", "db-a", ["10.1.0.2"])
    reference = {"apiVersion": "v1", "kind": "Service", "name": "db", "uid": owner["uid"]}
    moved["metadata"]["ownerReferences"] = [reference]
    await api.apply(moved)
    await eventually(published, (["10.1.0.2"],) * 2, timeout=20)


async def test_a_namespace_that_our_cache_has_yet_to_see_adds_and_removes_nothing(
    scene, control_plane, namespace, api
):
    east, space = await scene.peer("east"), f"{namespace.name}-late"
    await api.create(admin_binding(namespace.name))
    front = await scene.enter_async_context(Front(control_plane, space).serving())
    token = await control_plane.token(namespace.name, "a")
    daemon = await scene.daemon(kubeconfig=control_plane.kubeconfig_for(token, port=front.port))
    front.watch_lag, front.lagging = 3600, "namespaces"

    late = await scene.namespace(control_plane, space)
    watcher = await scene.watcher(late)
    opt_out = {"metadata": {"annotations": {"clustermesh.cilium.io/global": "false"}}}
    await api.patch(late.object, opt_out)
    await east.put(space, "db", ["10.1.0.1"])
    await late.service("db")
    await until_verdict(daemon, f"{space}/db", "NamespaceNotSeen")
    await stays(lambda: watcher.writes, 0, seconds=0.5)

    # As if another replica had seen the Namespace opt in, and written a slice.
    await api.patch(late.object, {"metadata": {"annotations": None}})
    written = endpoint_slice(space, "db", "db.east.0", ["10.1.0.1"], MESH_MANAGER)
    written["metadata"]["labels"][CLUSTER_LABEL] = "east"
    await api.create(written)
    await until_verdict(daemon, f"{space}/db", "Synced")
    await watcher.catch_up()
    assert watcher.never_lost("db", "10.1.0.1")
