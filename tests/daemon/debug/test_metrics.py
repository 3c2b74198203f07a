"""/metrics, read with Prometheus's own parsers."""

import json
import re
import time
from datetime import timedelta

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from clustermesh.peers.config_file import read_config
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.host.tools import program
from tests.support.debug_api import until_verdict
from tests.support.paths import ROOT
from tests.support.waits import eventually

MANUAL = ROOT / "docs/operate/monitoring.md"
PREFIX = "clustermesh_sync_"
CILIUMS = """
    remote_clusters endpoints_desired num_endpoint_slices desired_endpoint_slices
    remote_cluster_readiness_status remote_cluster_failures remote_cluster_last_failure_ts
    remote_cluster_cache_revocations remote_cluster_services remote_cluster_service_exports
    remote_cluster_endpoint_slices endpoint_slice_changes endpoint_slice_syncs
    endpoints_added_per_sync_sum endpoints_removed_per_sync_sum endpointslices_changed_per_sync_sum
"""


async def families(daemon):
    found = text_string_to_metric_families((await daemon.get("/metrics"))[1])
    return [family for family in found if family.name.startswith(PREFIX)]


async def test_ciliums_names_are_kept_and_no_label_names_a_service(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1", "::1"])
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1"])
    samples = [sample for family in await families(mesh.daemon) for sample in family.samples]
    assert {PREFIX + name for name in CILIUMS.split()} <= {sample.name for sample in samples}
    assert not [s for s in samples if {"db", db, namespace.name} & set(s.labels.values())]


async def test_the_manual_names_every_metric(mesh):
    documented = set(re.findall(r"`(\w+?)(?:_total)?`", MANUAL.read_text()))
    served = {family.name.removeprefix(PREFIX) for family in await families(mesh.daemon)}
    assert len(served) > 25
    assert served <= documented


async def test_prometheus_scrapes_it_and_takes_the_manuals_queries(mesh, scene):
    job = {"job_name": "sync", "static_configs": [{"targets": [mesh.daemon.http_address]}]}
    config = scene.directory / "prometheus.yaml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"{LOOPBACK}:{free_port()}"
    argv = [
        await program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={scene.directory}/data",
        f"--web.listen-address={address}",
    ]
    server = await scene.follow(Process("prometheus", argv, scene.directory / "prometheus.log"))
    await server.until(lambda: "ready to receive" in server.output(), "it was ready")

    async def values(query):
        url = f"http://{address}/api/v1/query"
        async with aiohttp.request("GET", url, params={"query": query}) as response:
            assert response.status == 200, await response.text()
            return [each["value"][1] for each in (await response.json())["data"]["result"]]

    await eventually(lambda: values(f"rate({PREFIX}endpoint_slice_syncs{{result='error'}}[1m])"))
    assert await values(f"sum({PREFIX}remote_cluster_readiness_status)") == ["4"]
    queries = re.findall(r"\? \| `(.*)` \|", MANUAL.read_text())
    assert queries
    for query in queries:
        await values(query)


async def test_totals_follow_the_slices_up_and_down(mesh, namespace, db):
    wanted = {
        "endpoints_desired": {},
        "desired_endpoint_slices": {},
        "num_endpoint_slices": {},
        "dropped_backends": {"target_cluster": "west", "reason": "ForbiddenAddress"},
        "endpoint_slice_changes": {"operation": "create"},
        "endpoints_added_per_sync_sum": {},
        "endpoints_removed_per_sync_sum": {},
        "change_to_write_seconds_count": {},
    }

    async def read():
        metric = mesh.daemon.metric
        return [await metric(PREFIX + name, **labels) or 0 for name, labels in wanted.items()]

    await namespace.service("db")
    await until_verdict(mesh.daemon, db, "NoRecord")
    await eventually(lambda: mesh.daemon.metric(PREFIX + "queue_depth"), 0)
    before = await read()

    async def growth():
        return [now - then for now, then in zip(await read(), before, strict=True)]

    addresses = [f"10.2.0.{n}" for n in range(1, 151)]
    await mesh.west.put(namespace.name, "db", [*addresses, "127.0.0.1", "fd02::1"])
    await eventually(growth, [150, 2, 2, 1, 2, 150, 0, 1])
    await mesh.west.delete(namespace.name, "db")
    await eventually(growth, [0, 0, 0, 0, 2, 150, 150, 2])


async def test_mcs_exports_are_counted_by_their_derived_services(mesh, namespace):
    def exports():
        return mesh.daemon.metric(PREFIX + "remote_cluster_service_exports", target_cluster="east")

    await mesh.east.put(namespace.name, "derived-gjrfibvhod", [])
    await mesh.east.put(namespace.name, "derived-bsqa4s8pq5", ["10.1.0.1"])
    await eventually(exports, 1)
    await mesh.east.delete(namespace.name, "derived-bsqa4s8pq5")
    await eventually(exports, 0)


async def test_an_unknown_path_names_the_known_ones(mesh):
    assert await mesh.daemon.get("/") == (404, "try /healthz, /readyz or /metrics\n")


async def test_certificate_expiry_follows_the_files(mesh):
    async def days_left():
        name = PREFIX + "remote_cluster_certificate_expiration_timestamp_seconds"
        ends = [
            await mesh.daemon.metric(name, target_cluster="east", certificate=kind)
            for kind in ("client", "ca")
        ]
        return [end and round((end - time.time()) / 86400) for end in ends]

    files = read_config(mesh.config.path / "east")
    client, ca = files.credentials.cert.read_bytes(), files.credentials.ca.read_bytes()
    brief = mesh.east.etcd.authority.issue("brief", expires_in=timedelta(days=3)).cert.read_bytes()
    assert await days_left() == [365, 3650]
    try:
        mesh.config.update(
            {files.credentials.cert.name: client + brief, files.credentials.ca.name: brief + ca}
        )
        assert await days_left() == [3, 3650]
        mesh.config.update(
            {files.credentials.cert.name: b"half a file", files.credentials.ca.name: None}
        )
        assert await days_left() == [None, None]
    finally:
        mesh.config.update({files.credentials.cert.name: client, files.credentials.ca.name: ca})
    assert await days_left() == [365, 3650]
