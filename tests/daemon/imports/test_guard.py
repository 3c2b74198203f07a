"""The ServiceCIDR guard, as seen in the slices, in `explain` and in the status."""

import asyncio

from daemon.cli.options.doctor import DoctorOptions
from lab.clients.objects import GLOBAL
from tests.support.clients import account_with, command, events, install_crd, status_of
from tests.support.features import check_local
from tests.support.waits import eventually

NETWORKING = "networking.k8s.io/v1"
OUTSIDE = "10.1.0.1"
HELD, IN_RANGE = "HeldByLocalService", "InServiceCIDR"
APISERVER = "10.96.0.1"  # the `kubernetes` Service's


async def wait_for_clashes(namespace, drops, warnings):
    async def found():
        clusters = (await status_of(namespace, "db")).get("clusters", ())
        return [
            {tally["reason"]: tally["count"] for tally in cluster.get(key, ())}
            for cluster in clusters
            for key in ("drops", "warnings")
        ]

    await eventually(found, [drops, warnings])


async def explain(daemon, namespace):
    return await command(
        "explain", f"{namespace.name}/db", f"--debug-address={daemon.debug_address}"
    )


async def test_an_address_is_withheld_while_a_local_service_holds_it(
    namespace, api, start_peer, start_daemon
):
    east = await start_peer("east")
    clashing = ["10.96.0.77", "fd00:96::77"]
    await east.put(namespace.name, "db", [OUTSIDE, "10.96.0.77", "FD00:96:0::77"])
    families = ("IPv4", "IPv6")
    await namespace.service("db", families=families)
    daemon = await start_daemon()
    await namespace.wait_for("db", [OUTSIDE, *clashing])
    await wait_for_clashes(namespace, {}, {IN_RANGE: 2})

    holder = await namespace.service(
        "holder",
        headless=False,
        families=families,
        clusterIPs=clashing,
        clusterIP=clashing[0],
        annotations={GLOBAL: None},
    )
    await namespace.wait_for("db", [OUTSIDE])
    explained = await explain(daemon, namespace)
    assert explained.status == 1
    assert f"10.96.0.77 (local Service {namespace.name}/holder has this address)" in explained.out
    await wait_for_clashes(namespace, {HELD: 2}, {})

    await api.delete(holder)
    await namespace.wait_for("db", [OUTSIDE, *clashing])
    explained = await explain(daemon, namespace)
    assert "/holder" not in explained.out
    assert "10.96.0.77 (it lies in ServiceCIDR kubernetes (10.96.0.0/16))" in explained.out
    await wait_for_clashes(namespace, {}, {IN_RANGE: 2})
    assert {event["reason"] for event in await events(namespace)} == {HELD, IN_RANGE}


async def test_withhold_follows_ranges_as_they_come_and_go(
    namespace, api, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", [OUTSIDE, "10.200.0.5"])
    await namespace.service("db")
    daemon = await start_daemon("--on-cidr-overlap=withhold")
    await namespace.wait_for("db", [OUTSIDE, "10.200.0.5"])

    extra = {"metadata": {"name": "extra"}, "spec": {"cidrs": ["10.200.0.0/24"]}}
    extra = await api.create({"apiVersion": NETWORKING, "kind": "ServiceCIDR", **extra})
    try:
        await namespace.wait_for("db", [OUTSIDE])
        assert "10.200.0.5 (it lies in ServiceCIDR extra" in (await explain(daemon, namespace)).out
        await wait_for_clashes(namespace, {IN_RANGE: 1}, {})
    finally:
        await api.delete(extra)
    await namespace.wait_for("db", [OUTSIDE, "10.200.0.5"])
    assert (await explain(daemon, namespace)).status == 0
    await wait_for_clashes(namespace, {}, {})


async def test_without_the_permissions_each_feature_is_off_with_one_line(
    control_plane, namespace, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", [OUTSIDE, APISERVER])
    await namespace.service("db")
    _, kubeconfig = await account_with(control_plane, ["sync", "steering"])
    daemon = await start_daemon(kubeconfig=kubeconfig)
    await namespace.wait_for("db", [OUTSIDE])
    await daemon.wait_for_log("status objects are off")
    assert len(daemon.logs("guard is off")) == len(daemon.logs("status objects are off")) == 1
    assert not daemon.logs(resource="servicecidrs") + daemon.logs(resource="ipaddresses")
    assert await daemon.metric("clustermesh_sync_apiserver_watch_failing") == 0
    assert (await command("status", f"--debug-address={daemon.debug_address}")).status == 0


async def test_without_the_apis_each_is_off_with_one_line_until_the_crd_comes(scene):
    plane, east = await asyncio.gather(
        scene.control_plane(flags=["--emulated-version=1.32"]), scene.peer("east")
    )
    namespace = await scene.namespace(plane)
    await east.put(namespace.name, "db", [OUTSIDE, APISERVER, "10.96.0.77", "127.0.0.1"])
    await namespace.service("db")
    daemon = await scene.daemon(kubeconfig=plane.kubeconfig)
    await namespace.wait_for("db", [OUTSIDE, "10.96.0.77"])
    await namespace.service("holder", headless=False, clusterIP="10.96.0.77")
    await namespace.wait_for("db", [OUTSIDE])
    findings = await check_local(DoctorOptions(kubeconfig=str(plane.kubeconfig), timeout=30))
    assert [f.check for f in findings if f.cause == "ApiNotServed"] == [
        "api: guard",
        "api: steering",
        "api: status",
    ]

    await install_crd(plane)
    await wait_for_clashes(namespace, {"ForbiddenAddress": 1, HELD: 2}, {})
    assert len(daemon.logs("guard is off")) == len(daemon.logs("status objects are off")) == 1
    warnings = {"dropped part of a record", "backends clash with local Service addresses"}
    assert {line["event"] for line in daemon.logs(level="warning")} == warnings
    assert {event["reason"] for event in await events(namespace)} == {"ForbiddenAddress", HELD}
