"""A reader loses no endpoint while the exporter changes format or moves it between slices."""

import json

from aetcd import rpc

from lab.clients.etcd_admin import prefix_end
from tests.support.exporting import CONFIG, MARKERS, SERVICES, SLICES
from tests.support.waits import eventually

SLICES_MARKER = MARKERS + "cilium/state/endpointslices/v1"


async def history(etcd, since):
    """The keys written or deleted after a revision, in order."""
    until = await etcd.admin.put("cilium/end-of-history", "")
    create = rpc.WatchCreateRequest(
        key=b"cilium/", range_end=prefix_end("cilium/"), start_revision=since + 1
    )
    call = rpc.WatchStub(etcd.admin.channel).Watch()
    await call.write(rpc.WatchRequest(create_request=create))
    events = []
    while not events or events[-1].kv.mod_revision < until:
        events += (await call.read()).events
    call.cancel()
    return [event.kv.key.decode() for event in events]


async def test_a_daemon_loses_no_endpoint_through_every_change_of_format(source, scene):
    # One apiserver plays both clusters, so the import is told apart by its manager.
    await source.service("db", ["10.1.0.1"])
    watcher = await scene.watcher(source.namespace)
    scene.config.add("east", source.etcd.endpoints, source.etcd.identity("remote"))
    daemon = await scene.daemon(kubeconfig=source.plane.kubeconfig)
    both = "services-and-endpointslices"
    steps = [
        ("services", None, {SERVICES}),
        ("both", both, {SERVICES, SLICES}),
        ("endpointslices", "endpointslices-only", {SLICES}),
        ("services", None, {SERVICES}),
    ]
    for number, (name, mode, prefixes) in enumerate(steps, start=2):
        exporter = await source.exporter(f"--format={name}")
        await source.slice("db", "db-b", [f"10.1.0.{number}"])
        await source.namespace.wait_for("db", ["10.1.0.1", f"10.1.0.{number}"])
        entries = await source.entries()
        assert (
            json.loads(entries[CONFIG].value)["capabilities"].get("endpointSlicesExportMode")
            == mode
        )
        assert {p for p in (SERVICES, SLICES) for key in entries if key.startswith(p)} == prefixes
        assert (SLICES_MARKER in entries) == (SLICES in prefixes)
        read = "endpointslices" if mode else "services"
        await eventually(lambda: daemon.logs("cluster is ready")[-1]["format"], read)
        await exporter.stop()

    await watcher.catch_up()
    assert watcher.never_lost("db", "10.1.0.1")


async def test_gains_go_before_losses_and_a_retired_format_goes_last(source):
    await source.service("db", ["10.1.0.1", "10.1.0.2"])
    await source.slice("db", "db-b", ["10.1.0.3"])
    await source.slice("db", "db-c", ["10.1.0.4"])
    emptied = await source.slice("db", "db-0", ["10.1.0.5"])
    await (await source.exporter("--format=both")).stop()
    since = (await source.etcd.admin.status()).header.revision

    await source.api.delete(emptied)
    await source.slice("db", "db-a", ["10.1.0.1"])
    await source.slice("db", "db-b", ["10.1.0.2"])
    await source.slice("db", "db-c", ["10.1.0.3", "10.1.0.4", "10.1.0.5"])
    await source.exporter("--format=endpointslices")

    keys = await history(source.etcd, since)
    assert keys[:5] == [*(source.key(f"db-{n}", SLICES) for n in "cba0"), CONFIG]
    assert keys.index(CONFIG) < keys.index(SLICES_MARKER) < keys.index(source.key("db"))
