"""What a starting daemon does with the slices that it finds."""

from tests.daemon.features.mirror.objects import addresses, endpoints, mirrored, service, subset
from tests.support.waits import eventually

WRITES = "clustermesh_sync_mirror_writes_total"


async def test_a_start_writes_only_what_changed_meanwhile(api, namespace, start_daemon):
    for name, address in (("kept", "10.1.0.1"), ("orphan", "10.1.0.2"), ("renewed", "10.1.0.3")):
        await api.create(service(namespace.name, name))
        await api.create(endpoints(namespace.name, name, subset([address])))
    first = await start_daemon("--mirror-endpoints")
    await eventually(lambda: addresses(namespace), ["10.1.0.1", "10.1.0.2", "10.1.0.3"])
    await first.stop()
    before = await mirrored(namespace)
    await api.delete(endpoints(namespace.name, "orphan"))
    await api.delete(endpoints(namespace.name, "renewed"))
    renewed = await api.create(endpoints(namespace.name, "renewed", subset(["10.1.0.3"])))

    dry = await start_daemon("--mirror-endpoints", "--dry-run")
    await dry.wait_for_log("would delete slice", slice="orphan.0")
    await dry.wait_for_log("would update slice", slice="renewed.0")
    assert await mirrored(namespace) == before

    second = await start_daemon("--mirror-endpoints")
    await eventually(lambda: second.metric(WRITES), 2)
    kept, adopted = await mirrored(namespace)
    assert kept == before[0]
    assert adopted["metadata"]["ownerReferences"][0]["uid"] == renewed["metadata"]["uid"]
