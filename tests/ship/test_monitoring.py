"""The alerts and the dashboard, in a real Prometheus that scrapes a real daemon."""

import json
import re
from datetime import timedelta

import aiohttp
import pytest

from lab.host import tools
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from tests.ship.commands import EXPORTER
from tests.support.clients import CRDS, account_with, install_crd
from tests.support.exporting import Source
from tests.support.mcs_crds import install_mcs_crds
from tests.support.paths import ROOT
from tests.support.steering import FAILOVER, annotate, run_locally, set_policy
from tests.support.waits import eventually

DAY = timedelta(days=1)


async def ask(address, path, **params):
    try:
        async with aiohttp.request(
            "GET", f"http://{address}/api/v1/{path}", params=params
        ) as reply:
            assert reply.status == 200, await reply.text()
            return (await reply.json())["data"]
    except aiohttp.ClientError as error:
        raise AssertionError(error) from error


async def start_prometheus(scene, rules, target):
    """It refuses to start on a rule whose expression or template is invalid."""
    (scene.directory / "rules.json").write_text(json.dumps(rules))
    config = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": ["rules.json"],
        "scrape_configs": [{"job_name": "sync", "static_configs": [{"targets": [target]}]}],
    }
    (scene.directory / "prometheus.json").write_text(json.dumps(config))
    address = f"{LOOPBACK}:{free_port()}"
    argv = [
        await tools.program("prometheus"),
        f"--config.file={scene.directory}/prometheus.json",
        f"--storage.tsdb.path={scene.directory}/tsdb",
        f"--web.listen-address={address}",
    ]
    await scene.enter_async_context(Process("prometheus", argv, scene.directory / "prometheus.log"))
    return address


@pytest.fixture
def monitoring(offline):
    rendered = offline.render(alerts={"enabled": True}, dashboard={"enabled": True})
    (text,) = rendered["ConfigMap", "clustermesh-sync-dashboard"]["data"].values()
    return rendered["PrometheusRule", "clustermesh-sync"]["spec"], json.loads(text)


async def test_alerts_and_panels_use_only_what_the_daemon_serves(monitoring, scene, start_peer):
    rules, dashboard = monitoring
    plane = await scene.control_plane()
    await install_crd(plane, CRDS)
    await install_mcs_crds(plane)
    namespace = await scene.namespace(plane, "shop")
    east = await start_peer("east", exports=True)
    await east.export(namespace.name, "cart")
    await start_peer("north", etcd=east.etcd, publish=False)
    await east.put(namespace.name, "db", ["10.1.0.1", "127.0.0.1"])
    # Both have a day left, which is overdue for a year's certificate but not for two days'.
    for name, age in (("east", 364), ("north", 1)):
        life = {"starts_in": -age * DAY, "expires_in": DAY}
        user = east.etcd.authority.issue(f"admin-{east.etcd.cluster}", stem=name, **life)
        scene.config.add(name, east.etcd.endpoints, user)
    cached = await start_peer("cached", etcd=east.etcd, cached=True)
    await cached.put_node("node-1")
    large = await start_peer("large", etcd=east.etcd)
    await large.put(namespace.name, "large", labels={"text": "x" * 2**20})
    await start_peer("dead", etcd=east.etcd, publish=False)
    await set_policy(plane.api, "dead", mode="Blocked")
    await namespace.service("db")
    await annotate(namespace, "db", {FAILOVER: "local > *"})
    await namespace.service("web")
    await annotate(namespace, "web", {"clustermesh-sync.dev/share": "east=25%"})
    await run_locally(namespace, "web", "10.9.0.1", "10.9.0.2", "10.9.0.3")
    await east.put(namespace.name, "web", ["10.1.1.1", "10.1.1.2"])
    await east.export(namespace.name, "waits")
    await set_policy(plane.api, "east", maxImports=1)
    flags = "--clustermesh-enable-mcs-api", "--max-peer-bytes=1Mi"
    # For the probes' metrics. No peer here has an address to probe.
    daemon = await scene.daemon(*flags, "--probe-peers", kubeconfig=plane.kubeconfig)
    await namespace.wait_for("db", ["10.1.0.1"])
    await east.put(namespace.name, "db", ["10.1.0.2", "127.0.0.1"])
    await daemon.wait_for_log("cluster is ready", cluster="cached")
    await cached.delete_all("nodes")
    prometheus = await start_prometheus(scene, rules, daemon.http_address)

    queries = [
        target["expr"].replace("$job", "sync").replace("$__rate_interval", "1m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]
    for query in queries:
        if "round_trip" in query:  # only a probe gives it, and no peer here has an address
            await eventually(lambda query=query: ask(prometheus, "query", query=query))
        else:
            await eventually(lambda query=query: has_data(prometheus, query))
    assert await daemon.metric("clustermesh_sync_share_reached_ratio", asked="25%") == 0.25
    used = "clustermesh_sync_remote_cluster_budget_used_ratio"
    assert 0 < await daemon.metric(used, target_cluster="east") < 0.1

    _, served = await daemon.get("/metrics")
    names = set(re.findall(r"clustermesh_sync_\w+", json.dumps(monitoring)))
    declared = set(re.findall(r"^(?:# TYPE )?(\w+)", served, re.MULTILINE))
    assert len(names) > 10
    assert names - declared == set()

    async def raised():
        (group,) = (await ask(prometheus, "rules"))["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        alerts = [alert for rule in group["rules"] for alert in rule["alerts"]]
        return {alert["annotations"]["summary"].partition(" (")[0] for alert in alerts}

    expected = {"The endpoints of north may be out of date.", "Backends of east are left out"}
    expected.add("The client certificate for east needs renewal")
    expected.add("The endpoints of cached may be out of date.")
    expected.add("large publishes more than its budget, so some records wait.")
    expected.add("shop/db has failed over to tier 2.")
    await eventually(raised, expected)
    manual = (ROOT / "docs/operate/monitoring.md").read_text()
    (nobody_writes,) = re.findall(r"Is nobody writing\? \| `(.*)`", manual)

    async def is_nobody_writing():
        return bool((await ask(prometheus, "query", query=nobody_writes))["result"])

    # A scrape that takes over 250 ms fails, and until the next one the daemon looks dead.
    await eventually(is_nobody_writing, False)
    await daemon.kill()
    await eventually(raised, {"No replica is writing, so remote endpoints no longer change here."})
    await eventually(is_nobody_writing)

    _, kubeconfig = await account_with(plane, ["sync"])
    await scene.daemon(f"--http-address={daemon.http_address}", kubeconfig=kubeconfig, ready=False)

    async def unreadable():
        summary = "The daemon is not allowed to read PeerPolicies, so no remote endpoint is added."
        return summary in await raised()

    await eventually(unreadable)


async def has_data(prometheus, query):
    assert (await ask(prometheus, "query", query=query))["result"], query
    return True


async def test_the_exporters_alerts_follow_its_records_its_etcd_and_its_end(
    offline, scene, control_plane
):
    async def raised():
        alerts = (await ask(prometheus, "alerts"))["alerts"]
        return {alert["labels"]["alertname"].removeprefix("ClusterMeshSync") for alert in alerts}

    rendered = offline.render(mode="exporter", exporter=EXPORTER, alerts={"enabled": True})
    source = await Source.start(scene, control_plane, flags=["--max-request-bytes=20000"])
    await source.service("huge", [f"10.3.{n // 250}.{n % 250 + 1}" for n in range(1000)])
    exporter = await source.exporter()
    rules = rendered["PrometheusRule", "clustermesh-sync"]["spec"]
    prometheus = await start_prometheus(scene, rules, exporter.http_address)
    await eventually(raised, {"ExportRecordTooLarge"})
    await source.etcd.stop()
    await eventually(raised, {"ExportEtcdFailing", "NobodyExports"})
    await exporter.kill()
    await eventually(lambda: has_data(prometheus, "absent(clustermesh_sync_export_leader)"))
    assert "NobodyExports" in await raised()
