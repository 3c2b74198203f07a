"""The exporter's probes and metrics."""

import time
from functools import partial

from tests.support.exporting import Source
from tests.support.waits import eventually


def metric(exporter, name, **labels):
    return partial(exporter.metric, f"clustermesh_sync_export_{name}", **labels)


async def test_metrics_follow_the_lock_the_records_and_etcd(control_plane, scene):
    source = await Source.start(scene, control_plane, flags=["--max-request-bytes=20000"])
    await source.service("web", ["10.1.0.1"])
    relay = await scene.relay(source.etcd.port)
    active = await source.exporter(port=relay.port)
    standby = await source.exporter(wait="standing by")
    keys = len(await source.entries())
    for name, value in {"leader": 1, "services": 1, "keys": keys, "writes_total": keys}.items():
        assert await metric(active, name)() == value
        assert await metric(standby, name)() == 0
    assert time.time() - await metric(active, "last_heartbeat_timestamp_seconds")() < 120
    for exporter in (active, standby):
        await exporter.wait_until_ready()
        assert await metric(exporter, "etcd_reachable")() == 1
        assert await metric(exporter, "errors_total")() == 0

    many = [f"10.3.{n // 250}.{n % 250 + 1}" for n in range(1000)]
    large = await source.slice("web", "web-b", many)
    await eventually(metric(active, "records_too_large"), 1)
    await source.api.delete(large)
    await eventually(metric(active, "records_too_large"), 0)
    await eventually(metric(active, "writes_total", operation="delete"), 1)

    await relay.cut()
    await eventually(metric(active, "errors_total"))
    for name in ("etcd_reachable", "leader", "keys"):
        assert await metric(active, name)() == 0
    assert await active.is_ready()
