"""One exporter, following its cluster and repairing its etcd."""

import json

import pytest
import zstandard

from clustermesh.formats.wire.v1.endpoint_slice_pb2 import ClusterEndpointSlice
from lab.clients import objects
from lab.clients.slices import MANAGER
from tests.support.exporting import CONFIG, HEARTBEAT, MARKERS, SLICES, Source, endpoint_slice
from tests.support.scene import Scene
from tests.support.waits import eventually


@pytest.fixture(scope="module")
async def source(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("changes")) as scene:
        source = await Source.start(scene, control_plane, flags=["--max-request-bytes=32768"])
        await source.service("still", ["10.1.0.1"])
        source.process = await source.exporter("--format=both", "--heartbeat-period=200ms")
        yield source


def changed(before, after):
    return {key for key in before | after if before.get(key) != after.get(key)}


async def test_a_change_writes_its_own_keys_and_an_equal_value_nothing(source):
    service = await source.service("web", ["10.1.1.1"])
    await source.slice("web", "web-b", ["10.1.1.2"])
    await source.wait_for("web", ["10.1.1.1", "10.1.1.2"])
    before = await source.revisions()

    await source.api.patch(service, {"metadata": {"annotations": {"note": "not exported"}}})
    await source.slice("web", "web-b", ["10.1.1.3"])
    await source.wait_for("web", ["10.1.1.1", "10.1.1.3"])

    entries = await source.entries()
    assert changed(before, await source.revisions()) == {
        source.key("web"),
        source.key("web-b", SLICES),
    }
    assert (
        entries[source.key("web")].mod_revision == entries[source.key("web-b", SLICES)].mod_revision
    )


@pytest.mark.parametrize("annotation", [objects.GLOBAL, "service.cilium.io/shared"])
async def test_a_service_that_opts_out_loses_its_records(source, annotation):
    name = annotation.rpartition("/")[2]
    service = await source.service(name, ["10.1.2.1"])
    await source.wait_for(name, ["10.1.2.1"])
    await source.api.patch(service, {"metadata": {"annotations": {annotation: "false"}}})
    await source.wait_for(name, None)
    assert source.key(f"{name}-a", SLICES) not in await source.entries()


async def test_a_deleted_service_loses_its_record(source):
    service = await source.service("brief", ["10.1.3.1"])
    await source.wait_for("brief", ["10.1.3.1"])
    await source.api.delete(service)
    await source.wait_for("brief", None)


async def test_a_namespace_opts_out_and_in_again(source):
    await source.take_part("false")
    await source.wait_for("still", None)
    await source.take_part("true")
    await source.wait_for("still", ["10.1.0.1"])


async def test_an_imported_slice_is_never_exported(source):
    await source.slice("echo", "echo-west", ["10.2.0.1"], manager=MANAGER)
    await source.service("echo", ["10.1.4.1"])
    await source.wait_for("echo", ["10.1.4.1"])
    await source.slice("echo", "echo-a", ["10.1.4.1"], manager=MANAGER)
    await source.wait_for("echo", [])
    assert not [key for key in await source.entries() if key.startswith(source.key("echo", SLICES))]


async def hand_written(source, service, name, metadata=(), **fields):
    slice_ = endpoint_slice(source.namespace.name, service, name, []) | fields
    for key, entries in dict(metadata).items():
        slice_["metadata"][key] = slice_["metadata"].get(key, {}) | entries
    await source.api.apply(slice_)


async def slice_record(source, name):
    value = await source.etcd.admin.get(source.key(name, SLICES))
    return value and ClusterEndpointSlice.FromString(zstandard.decompress(value))


async def test_another_clusters_endpoints_are_not_exported_whoever_imported_them(source):
    manager = "endpointslice-import.clustermesh-sync.dev"
    await source.slice("relay", "relay-ours", ["10.2.0.1"], manager=manager)
    theirs = {"labels": {"multicluster.kubernetes.io/source-cluster": "west"}}
    endpoints = [{"addresses": ["10.2.0.2"]}]
    await hand_written(source, "relay", "relay-theirs", theirs, endpoints=endpoints)
    await source.service("relay", ["10.1.4.2"])
    await source.wait_for("relay", ["10.1.4.2"])
    assert [await slice_record(source, name) for name in ("relay-ours", "relay-theirs")] == [
        None
    ] * 2


async def test_neither_weight_0_nor_an_absent_serving_makes_an_endpoint_serve(source):
    resting = {"annotations": {"service.cilium.io/weight": "0"}}
    ready = [{"addresses": ["10.1.8.2"], "conditions": {"ready": True, "serving": True}}]
    await hand_written(source, "rest", "rest-b", resting, endpoints=ready)
    unready = [{"addresses": ["10.1.8.3"], "conditions": {"ready": False}}]
    await hand_written(source, "rest", "rest-c", endpoints=unready)
    await source.service("rest", ["10.1.8.1"])
    await source.wait_for("rest", ["10.1.8.1"])
    for name in ("rest-b", "rest-c"):
        (endpoint,) = (await slice_record(source, name)).endpoints
        stated = {field.name: value for field, value in endpoint.conditions.ListFields()}
        assert stated == {"ready": False, "serving": False}

    await hand_written(
        source,
        "rest",
        "rest-b",
        {"annotations": {"service.cilium.io/weight": "5"}},
        endpoints=ready,
    )
    await source.wait_for("rest", ["10.1.8.1", "10.1.8.2"])


async def test_hand_written_slices_are_exported_as_kube_proxy_reads_them(source):
    def at(*addresses):
        return [{"addresses": addresses}]

    await hand_written(source, "odd", "odd-b", endpoints=at("10.1.9.2"), ports=None)
    ports = [{"name": "all"}, {"name": "big", "port": 70000}, {"name": "http", "port": 80}]
    await hand_written(source, "odd", "odd-c", endpoints=at("10.1.9.3", "10.1.9.4"), ports=ports)
    await hand_written(source, "odd", "odd-d", endpoints=at("db.example.org"), addressType="FQDN")
    await hand_written(source, "odd", "odd-e", endpoints=None)
    await source.service("odd", [])
    await source.wait_for("odd", ["10.1.9.2", "10.1.9.3"])
    record = json.loads(await source.etcd.admin.get(source.key("odd")))
    assert record["backends"] == {
        "10.1.9.2": {},
        "10.1.9.3": {"http": {"Protocol": "TCP", "Port": 80}},
    }
    several = await slice_record(source, "odd-c")
    assert [port.name for port in several.ports] == ["all", "http"]
    assert several.endpoints[0].addresses == ["10.1.9.3"]


async def test_a_slice_that_moves_to_another_service_keeps_its_key(source):
    await source.service("from", ["10.1.5.1"])
    await source.service("to", [])
    await source.wait_for("from", ["10.1.5.1"])
    await source.slice("to", "from-a", ["10.1.5.1"])
    await source.wait_for("to", ["10.1.5.1"])
    await source.wait_for("from", [])
    assert source.key("from-a", SLICES) in await source.entries()


async def test_a_record_too_large_keeps_its_last_value_and_blocks_no_other(source):
    await source.service("huge", ["10.1.6.1"])
    await source.wait_for("huge", ["10.1.6.1"])
    await source.slice("huge", "huge-b", [f"10.3.{n // 250}.{n % 250 + 1}" for n in range(1000)])
    await source.service("small", ["10.1.6.2"])

    await source.wait_for("small", ["10.1.6.2"])
    await source.process.wait_for_log("too large", key=source.key("huge"), last_good_kept=True)
    assert source.key("huge-b", SLICES) in await source.entries()
    assert await source.backends("huge") == ["10.1.6.1"]

    await source.etcd.admin.delete(source.key("huge"))
    await source.wait_for("huge", ["10.1.6.1"])
    await source.slice("huge", "huge-b", ["10.1.6.3"])
    await source.wait_for("huge", ["10.1.6.1", "10.1.6.3"])


async def test_a_record_too_large_has_part_of_the_current_backends_and_no_dead_one(source):
    old, new = ([f"10.{net}.{n // 250}.{n % 250 + 1}" for n in range(1000)] for net in (4, 5))

    async def has_only_some_of(addresses):
        found = await source.backends("vast")
        return found and set(found) < set(addresses)

    await source.service("vast", old)
    await eventually(lambda: has_only_some_of(old), timeout=20)
    await source.slice("vast", "vast-a", new)
    await eventually(lambda: has_only_some_of(new), timeout=20)
    await source.slice("vast", "vast-a", [])
    await source.wait_for("vast", [])


@pytest.mark.parametrize("key", [CONFIG, MARKERS + "cilium/state/nodes/v1"])
async def test_a_deleted_key_is_restored_and_no_record_rewritten(source, key):
    before = await source.revisions()
    await source.etcd.admin.delete(key)
    await eventually(lambda: source.etcd.admin.get(key))
    assert not [each for each in changed(before, await source.revisions()) if "/east/test-" in each]


async def test_an_edited_record_is_put_right(source):
    await source.etcd.admin.put(source.key("still"), '{"backends": {}}')
    await source.wait_for("still", ["10.1.0.1"])


async def test_every_key_is_on_a_lease_and_the_heartbeat_goes_on(source):
    async def beats():
        return (await source.etcd.admin.entries(HEARTBEAT))[0].version

    async def beat_again():
        return await beats() > first

    first = await beats()
    await eventually(beat_again)
    (lease,) = {kv.lease for kv in await source.etcd.admin.entries("cilium/")}
    assert lease
