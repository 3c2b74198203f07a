"""One exporter, following its cluster and repairing its etcd."""

import pytest

from lab import objects
from lab.slices import MANAGER
from tests.support.exporting import CONFIG, HEARTBEAT, MARKERS, SLICES, Source
from tests.support.scene import Scene
from tests.support.waits import eventually

pytestmark = pytest.mark.xdist_group("export-changes")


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
