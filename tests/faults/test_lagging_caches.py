"""One cache can be behind another. What is removed must not rest on the one that is behind."""

from lab import objects
from tests.faults.front import Front
from tests.faults.stage import admin_binding
from tests.support.consul_agent import Agent
from tests.support.exporting import Source, endpoint_slice
from tests.support.waits import eventually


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
