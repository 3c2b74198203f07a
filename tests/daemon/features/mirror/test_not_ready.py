"""A not-ready address stays so from the mirror through the exporter and an importer to Consul."""

from tests.daemon.features.mirror.objects import SQL, endpoints, mirrored, subset
from tests.support.consul_agent import Agent
from tests.support.exporting import Source
from tests.support.waits import eventually

READY, NOT_READY = "192.0.2.10", "192.0.2.11"


async def test_a_not_ready_address_is_not_ready_in_any_format(scene, control_plane):
    # One apiserver plays both clusters, so the import is told apart by its manager.
    east, agent = await Source.start(scene, control_plane), await Agent.within(scene)
    namespace = east.namespace
    await namespace.service("db", ports=[SQL])
    await east.api.create(endpoints(namespace.name, "db", subset([READY], [NOT_READY])))
    scene.config.add("east", east.etcd.endpoints, east.etcd.identity("remote"))
    await scene.daemon(
        "--mirror-endpoints",
        f"--consul-address={agent.address}",
        f"--consul-allow-namespaces={namespace.name}",
        kubeconfig=control_plane.kubeconfig,
        env={"CONSUL_HTTP_TOKEN": agent.token},
        ready=False,
    )

    async def imported():
        return {
            each["addresses"][0]: (each["conditions"]["ready"], each["conditions"]["serving"])
            for slice_ in await namespace.slices("db")
            for each in slice_["endpoints"] or ()
        }

    async def checks():
        return {
            (each["Service"]["Meta"]["cluster"], each["Service"]["Address"]): check["Status"]
            for each in await agent.instances(f"db-{namespace.name}")
            for check in each["Checks"]
        }

    statuses = {
        ("local", READY): "passing",
        ("local", NOT_READY): "critical",
        ("east", READY): "passing",
    }
    exporter = await east.exporter("--format=services")
    await eventually(imported, {READY: (True, True)}, timeout=30)
    await eventually(checks, statuses)
    (slice_,) = await mirrored(namespace, "db")  # as Cilium's own exporter needs it
    assert slice_["endpoints"][1]["conditions"] == {"ready": False, "serving": False}
    await exporter.stop()

    await east.exporter()  # the default has both formats, and the reader prefers slices
    await eventually(imported, {READY: (True, True), NOT_READY: (False, False)}, timeout=30)
    await eventually(checks, statuses | {("east", NOT_READY): "critical"})
    assert await east.backends("db") == [READY]
