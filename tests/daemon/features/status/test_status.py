"""Status objects as an application team sees them. One daemon, with least rights, serves all."""

import asyncio
from types import SimpleNamespace

import pytest

from lab.clients.objects import GLOBAL
from tests.support.admission import SLICE, full_quota
from tests.support.clients import (
    account_with,
    conditions,
    events,
    status_objects,
    status_of,
    status_path,
)
from tests.support.scene import Scene
from tests.support.steering import event_about
from tests.support.waits import eventually

MERGE = "application/merge-patch+json"


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("status")) as scene:
        east, west = await scene.peer("east"), await scene.peer("west", relay=True)
        _, kubeconfig = await account_with(control_plane, ["sync", "status", "events", "steering"])
        daemon = await scene.daemon("--clustermesh-endpoints-per-slice=2", kubeconfig=kubeconfig)
        yield SimpleNamespace(east=east, west=west, daemon=daemon)
        assert not daemon.logs(level="error")


async def wait_for_ready(namespace, **reasons):
    """Waits until just these Services have a status, with these reasons for Ready."""

    async def found():
        objects = await status_objects(namespace)
        return {name: conditions(each["status"])["Ready"][1] for name, each in objects.items()}

    await eventually(found, reasons)


async def test_kubectl_shows_each_cluster_and_waits_for_ready(mesh, namespace, kubectl):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1", "10.1.0.2", "10.1.0.3", "127.0.0.1"])
    await mesh.west.put(namespace.name, "db", ["10.2.0.1"])
    service = await namespace.service("db")
    await namespace.service("local", annotations={GLOBAL: None})

    await kubectl("wait", "--for=create", "syncstatus/db")
    await kubectl("wait", "--for=condition=Ready", "servicesyncstatus/db")
    # It can be ready before the second peer's record has arrived.
    await kubectl("wait", "--for=jsonpath={.status.endpoints}=4/4", "syncstatus/db")
    header, row = (await kubectl("get", "servicesyncstatuses")).splitlines()
    assert dict(zip(header.split()[:-1], row.split(), strict=False)) == {
        "NAME": "db",
        "READY": "True",
        "SYNCED": "True",
        "REASON": "EndpointsReady",
        "ENDPOINTS": "4/4",
        "CLUSTERS": "2/2",
        "DROPPED": "1",
    }

    stored = (await status_objects(namespace))["db"]
    assert [o["uid"] for o in stored["metadata"]["ownerReferences"]] == [service["metadata"]["uid"]]
    assert conditions(stored["status"])["Degraded"] == ("True", "ForbiddenAddress")
    east, west = stored["status"]["clusters"]
    (drop,) = east.pop("drops")
    assert (drop["reason"], drop["count"]) == ("ForbiddenAddress", 1)
    healthy = {"state": "ready", "synced": True, "reason": "Synced"}
    assert east == healthy | {"name": "east", "readyEndpoints": 3, "totalEndpoints": 3, "slices": 2}
    assert west == healthy | {"name": "west", "readyEndpoints": 1, "totalEndpoints": 1, "slices": 1}

    await eventually(lambda: events(namespace))
    described = await kubectl("describe", "service", "db")
    assert "ForbiddenAddress" in described
    assert "east: dropped 127.0.0.1" in described


async def test_no_endpoints_is_told_from_a_broken_sync(mesh, namespace):
    for name in ("both", "eastern", "nowhere", "empty"):
        await namespace.service(name)
    await mesh.east.put(namespace.name, "empty", [])
    await mesh.east.put(namespace.name, "eastern", ["10.1.0.1"])
    await mesh.east.put(namespace.name, "both", ["10.1.0.2"])
    await mesh.west.put(namespace.name, "both", ["10.2.0.1"])
    await namespace.wait_for("both", ["10.1.0.2", "10.2.0.1"])
    ready, none, cut = "EndpointsReady", "NoEndpoints", "Unreachable"
    await wait_for_ready(namespace, both=ready, eastern=ready, nowhere=none, empty=none)
    assert conditions(await status_of(namespace, "nowhere"))["Synced"] == ("True", "Synced")

    await mesh.west.relay.cut()
    try:
        await wait_for_ready(namespace, both=cut, eastern=ready, nowhere=cut, empty=cut)
        status = await status_of(namespace, "both")
    finally:
        await mesh.west.relay.heal()
    assert conditions(status)["Synced"] == ("False", cut)
    assert (status["endpoints"], status["syncedClusters"]) == ("2/2", "1/2")
    assert [cluster["state"] for cluster in status["clusters"]] == ["ready", "stale"]

    await wait_for_ready(namespace, both=ready, eastern=ready, nowhere=none, empty=none)

    async def warned():
        return sorted((e["involvedObject"]["name"], e["reason"]) for e in await events(namespace))

    await eventually(warned, [("both", cut), ("empty", cut), ("nowhere", cut)])


async def test_a_refused_record_or_write_is_a_broken_sync(mesh, namespace, api):
    for name in ("garbled", "starved"):
        await namespace.service(name)
    await mesh.east.put(namespace.name, "garbled", ["10.1.0.1"])
    await namespace.wait_for("garbled", ["10.1.0.1"])
    quota = await full_quota(api, namespace.name, SLICE)
    await mesh.east.put_raw(mesh.east.key(namespace.name, "garbled"), b"\x1b[2J{")
    await mesh.east.put(namespace.name, "starved", ["10.1.0.2"])
    await wait_for_ready(namespace, garbled="RecordRejected", starved="WriteFailed")
    assert "quota" in (await status_of(namespace, "starved"))["clusters"][0]["message"]

    await api.delete(quota)
    await mesh.east.put(namespace.name, "garbled", ["10.1.0.1"])
    await wait_for_ready(namespace, garbled="EndpointsReady", starved="EndpointsReady")


async def test_tampering_is_repaired_and_orphans_are_swept(mesh, namespace, api):
    names = ("edited", "emptied", "disowned", "deleted", "reborn", "removed", "resigned")
    services = {name: await namespace.service(name) for name in names}
    await wait_for_ready(namespace, **dict.fromkeys(names, "NoEndpoints"))

    async def patch(name, changes):
        await api.request("PATCH", status_path(namespace, name), changes, MERGE)

    await patch("edited", {"status": {"readyEndpoints": 9, "clusters": [{"name": "moon"}]}})
    await patch("emptied", {"status": None})
    await patch("disowned", {"metadata": {"ownerReferences": None, "labels": {"team": "a"}}})
    await api.request("DELETE", status_path(namespace, "deleted"))
    orphan = {"apiVersion": "clustermesh-sync.dev/v1alpha1", "kind": "ServiceSyncStatus"}
    await api.request("POST", status_path(namespace), orphan | {"metadata": {"name": "orphan"}})
    await api.delete(services.pop("removed"))
    await api.patch(services.pop("resigned"), {"metadata": {"annotations": {GLOBAL: "false"}}})
    await api.delete(services["reborn"])
    services["reborn"] = await namespace.service("reborn")

    async def found():
        return {
            name: (
                [owner["uid"] for owner in each["metadata"].get("ownerReferences", ())],
                each.get("status", {}).get("readyEndpoints"),
                each.get("status", {}).get("clusters"),
            )
            for name, each in (await status_objects(namespace)).items()
        }

    await eventually(found, {n: ([s["metadata"]["uid"]], 0, None) for n, s in services.items()})
    assert (await status_objects(namespace))["disowned"]["metadata"]["labels"] == {"team": "a"}


async def test_a_second_writer_is_a_broken_sync(mesh, namespace, api):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    for _ in range(5):
        await namespace.wait_for("db", ["10.1.0.1"])
        await api.patch((await namespace.slices("db"))[0], {"endpoints": []})
    await wait_for_ready(namespace, db="SecondWriter")


async def test_a_burst_of_changes_makes_few_writes_and_one_event(mesh, namespace):
    await namespace.service("db")
    loop = asyncio.get_running_loop()
    started = loop.time()
    for count in range(1, 41):
        addresses = [f"10.1.0.{n}" for n in range(1, count + 1)]
        await mesh.east.put(namespace.name, "db", [*addresses, f"127.0.0.{count}"])
        await asyncio.sleep(0.06)

    async def endpoints():
        return (await status_of(namespace, "db"))["endpoints"]

    await eventually(endpoints, "40/40")
    writes = (await status_objects(namespace))["db"]["metadata"]["generation"]
    assert writes <= 1 + (loop.time() - started) / 2
    await event_about(namespace, "ForbiddenAddress")
    assert [(e["type"], e["reason"]) for e in await events(namespace)] == [
        ("Warning", "ForbiddenAddress")
    ]


@pytest.mark.parametrize(
    ("ports", "ready"),
    [({"web": 8080}, ("False", "PortMismatch")), ({"http": 8080}, ("True", "EndpointsReady"))],
    ids=["none matches", "one of two matches"],
)
async def test_ports_that_no_backend_has_are_reported(mesh, namespace, ports, ready):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"], ports=ports)
    own = [{"name": "http", "port": 80}, {"name": "admin", "port": 81}]
    await namespace.service("db", headless=False, ports=own)
    await wait_for_ready(namespace, db=ready[1])
    found = conditions(await status_of(namespace, "db"))
    assert (found["Ready"], found["Available"]) == (ready, ready)
    assert found["Degraded"] == ("True", "PortMismatch")
    assert (
        "no backend has port admin/TCP" in (await event_about(namespace, "PortMismatch"))["message"]
    )


@pytest.mark.parametrize(
    "key",
    [
        GLOBAL,
        "io.cilium/shared-service",
        "service.cilium.io/global-sync-endpoint-slices",
        "service.cilium.io/affinity",
        "clustermesh.cilium.io/supported-ip-families",
        "clustermesh-sync.dev/failover-min-ready",
    ],
)
async def test_an_annotation_that_is_not_understood_is_quoted_in_an_event(mesh, namespace, key):
    await namespace.service("db", annotations={key: "yes\x1b"})
    event = await event_about(namespace, "InvalidAnnotation")
    assert event["message"].startswith(f'{key}: "yes\\x1b" is not understood, because it is')


async def test_so_is_one_on_a_namespace(mesh, namespace, kubectl):
    await kubectl("annotate", "namespace", namespace.name, "clustermesh.cilium.io/global=on")
    await eventually(lambda: _is_described(kubectl, namespace, '"on" is not understood'))


async def _is_described(kubectl, namespace, text):
    selector = f"involvedObject.kind=Namespace,involvedObject.name={namespace.name}"
    return text in await kubectl(
        "get", "events", "--all-namespaces", f"--field-selector={selector}"
    )
