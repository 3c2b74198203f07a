"""What Linkerd, Cilium and kube-proxy need of the slices."""

import pytest

from lab.clients.slices import addresses_in
from tests.daemon.features.slices.shapes import annotate, column, writes
from tests.support.steering import FAILOVER, LOCAL, QUALIFY, becomes, run_locally
from tests.support.waits import eventually

ONE, TWO = "10.1.0.1", "10.1.0.2"
ZONE_A = {"forZones": [{"name": "a"}]}


async def test_a_ready_endpoint_with_a_qualified_hostname_has_no_target_ref(mesh, namespace):
    await mesh["east"].put(namespace.name, "db", [ONE], hostnames={ONE: "pg-0"})
    await namespace.service("db", annotations={QUALIFY: "true"})
    await eventually(lambda: column(namespace, "db", "hostname"), {ONE: "pg-0-east"})
    assert await column(namespace, "db", "targetRef") == {ONE: None}


async def test_a_reserve_has_no_hint_until_it_is_ready_again(mesh, namespace, api):
    await run_locally(namespace, "db", LOCAL)
    await mesh["east"].put(namespace.name, "db", [ONE], zones={ONE: "a"}, hints={ONE: ["a"]})
    annotations = {"service.kubernetes.io/topology-mode": "Auto", FAILOVER: "local > *"}
    service = await namespace.service("db", annotations=annotations)
    await becomes(namespace, "db", {ONE: "reserve"})
    assert await column(namespace, "db", "hints") == {ONE: None}
    await annotate(api, service, {FAILOVER: None})
    await eventually(lambda: column(namespace, "db", "hints"), {ONE: ZONE_A})


async def test_prefer_same_node_gives_every_ready_endpoint_a_node_and_a_zone_hint(mesh, namespace):
    await mesh["east"].put(namespace.name, "db", [ONE, TWO], zones={ONE: "a"})
    await namespace.service("db", headless=False, trafficDistribution="PreferSameNode")
    await namespace.wait_for("db", [ONE, TWO])
    nowhere = [{"name": "elsewhere.clustermesh-sync.dev"}]
    assert await column(namespace, "db", "hints") == {
        ONE: ZONE_A | {"forNodes": nowhere},
        TWO: {"forZones": nowhere, "forNodes": nowhere},
    }
    assert await column(namespace, "db", "nodeName") == {ONE: None, TWO: None}


@pytest.mark.parametrize("stays", [[], ["10.1.0.3"]], ids=["from a deleted slice", "from another"])
async def test_the_slice_that_an_endpoint_moved_to_is_written_again_after_the_removal(
    mesh, namespace, watcher, stays
):
    old, new = {"http": 8080}, {"http": 9090}
    await namespace.service("db")
    await mesh["east"].put(namespace.name, "db", {TWO: new} | dict.fromkeys([ONE, *stays], old))
    await namespace.wait_for("db", [ONE, TWO, *stays])
    await mesh["east"].put(namespace.name, "db", {ONE: new, TWO: new} | dict.fromkeys(stays, old))

    await eventually(lambda: len(watcher.events), 5, timeout=10)
    gain, _, again = watcher.events[2:]
    assert addresses_in([gain.slice]) == addresses_in([again.slice]) == [ONE, TWO]
    assert watcher.never_lost("db", ONE)

    await mesh["east"].put(namespace.name, "db", {TWO: new} | dict.fromkeys(stays, old))
    await namespace.wait_for("db", [TWO, *stays])
    await eventually(lambda: len(writes(mesh.daemon, namespace)), 6)  # a removal alone is one write
