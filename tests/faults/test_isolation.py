"""A peer that is huge or noisy takes no more than its share."""

from functools import cache

import pytest

from tests.support.debug_api import data, start_watch, until_verdict
from tests.support.mesh.encoded import endpoint, port, slice_value
from tests.support.waits import eventually

SLICES = "endpointslices"
DROPPED = "dropped part of a record"


@cache
def many(count, network=1):
    addresses = (f"10.{network}.{n >> 8}.{n & 255}" for n in range(count))
    return b"".join(endpoint(address, zone="a", hints=["a"]) for address in addresses)


class SlicePeer:
    """A peer that publishes slices, in one namespace."""

    def __init__(self, peer, namespace):
        self.peer, self.admin, self._namespace = peer, peer.etcd.admin, namespace.name

    def key(self, name):
        return self.peer.key(self._namespace, name, SLICES)

    def value(self, name, *parts, **head):
        """The slice `db-1` belongs to the Service `db`."""
        head |= {"cluster_id": self.peer.cluster_id, "namespace": self._namespace, "name": name}
        return slice_value(port(), *parts, service=name.partition("-")[0], **head)

    async def put(self, name, *parts, **head):
        await self.admin.put(self.key(name), self.value(name, *parts, **head))


@pytest.fixture
async def east(start_peer, namespace):
    mode = {"endpointSlicesExportMode": "endpointslices-only"}
    peer = await start_peer("east", capabilities=mode, relay=True)
    await peer.write_marker(SLICES)
    return SlicePeer(peer, namespace)


async def backends(daemon, namespace):
    answer = await data(daemon, "services", "-n", namespace.name)
    return {each["name"]: each["backends"] for each in answer["services"]}


def of_east(daemon, metric):
    return daemon.metric(f"clustermesh_sync_remote_cluster_{metric}", target_cluster="east")


async def until_ready(daemon):
    await daemon.wait_for_log("cluster is ready", cluster="east")


async def test_only_wanted_records_stay_decoded(east, namespace, start_daemon):
    await east.put("listed-1", many(50_000))
    await east.put("db-1", endpoint("10.9.0.1"))
    daemon = await start_daemon()
    await until_ready(daemon)
    await east.put("watched-1", many(50_000))
    expected = {"db": 1, "listed": 50_000, "watched": 50_000}
    await eventually(lambda: backends(daemon, namespace), expected)
    assert (await data(daemon, "status"))["clusters"][0]["backends"] == 100_001
    answer = await until_verdict(daemon, f"{namespace.name}/listed", "NoLocalService")
    assert "50,000 backends" in str(answer) or "50000 backends" in str(answer)
    assert await of_east(daemon, "decoded_backends") == 0

    # Its last good value is decoded when a Service asks, with no help from the peer.
    await east.admin.put(east.key("db-1"), b"?")
    await eventually(lambda: of_east(daemon, "rejected_records"), 1)
    await east.peer.relay.cut()
    service = await namespace.service("db")
    await namespace.wait_for("db", ["10.9.0.1"])
    assert await of_east(daemon, "decoded_backends") == 1
    await namespace.api.delete(service)
    await eventually(lambda: of_east(daemon, "decoded_backends"), 0)


async def test_watch_tells_what_changed_in_an_unwanted_record(east, scene, start_daemon):
    await east.put("db-1", endpoint("10.9.0.1"), endpoint("10.9.0.2"))
    daemon = await start_daemon()
    await until_ready(daemon)
    watch = await start_watch(scene, daemon)
    await east.put("db-1", endpoint("10.9.0.2"), endpoint("10.9.0.3"))
    await eventually(lambda: "10.9.0.3" in watch.output())
    assert ("10.9.0.1" in watch.output(), "10.9.0.2" in watch.output()) == (True, False)
    assert await of_east(daemon, "decoded_backends") == 0


async def test_a_flooded_key_is_not_decoded_version_by_version_nor_ahead_of_other_peers(
    east, namespace, start_peer, start_daemon
):
    west = await start_peer("west")
    await namespace.service("db")
    daemon = await start_daemon()
    await until_ready(daemon)
    await daemon.wait_for_log("cluster is ready", cluster="west")
    # Each version has a bad address of its own, and so logs a line when it has been decoded.
    daemon.freeze()
    for version in range(20):
        await east.put("noisy-1", many(49_999), endpoint(f"127.0.0.{version}"))
    await west.put(namespace.name, "db", ["10.9.0.1", "127.0.1.1"])
    daemon.thaw()
    await daemon.wait_for_log(DROPPED, address="127.0.0.19")
    await namespace.wait_for("db", ["10.9.0.1"])
    decoded = [line["cluster"] for line in daemon.logs(DROPPED)]
    assert decoded.count("east") <= 5
    assert decoded[0] == "west"


async def test_a_backend_that_moves_between_joined_keys_is_never_absent(
    east, namespace, watcher, start_daemon
):
    await east.put("db-1", endpoint("10.9.0.1"), endpoint("10.9.0.2"))
    await namespace.service("db")
    daemon = await start_daemon("--clustermesh-endpoint-updates-batch-period=0s")
    await namespace.wait_for("db", ["10.9.0.1", "10.9.0.2"])
    daemon.freeze()
    await east.put("busy1-1", many(50_000))
    await east.put("db-2", endpoint("10.9.0.1"))
    await east.put("db-1", endpoint("10.9.0.2"))
    await east.put("busy2-1", many(50_000))
    await east.put("db-2", endpoint("10.9.0.1"), endpoint("10.9.0.3"))
    daemon.thaw()
    await namespace.wait_for("db", ["10.9.0.1", "10.9.0.2", "10.9.0.3"])
    await watcher.catch_up()
    assert watcher.never_lost("db", "10.9.0.1")


async def test_a_peer_whose_changes_overflow_is_listed_again(
    east, namespace, watcher, start_daemon
):
    await east.put("db-1", endpoint("10.9.0.1"))
    await east.put("db-2", endpoint("10.9.0.2"))
    await namespace.service("db")
    daemon = await start_daemon()
    await namespace.wait_for("db", ["10.9.0.1", "10.9.0.2"])
    daemon.freeze()
    # The rest arrives while these are being decoded.
    names = [f"busy{n}-1" for n in range(3)]
    await east.admin.put_many({east.key(name): east.value(name, many(50_000)) for name in names})
    await east.admin.put_many({east.key(f"Junk{n}"): b"" for n in range(15_000)})
    await east.admin.delete(east.key("db-2"))
    daemon.thaw()
    await namespace.wait_for("db", ["10.9.0.1"])
    assert len(daemon.logs("fell behind a cluster's changes; listing again")) == 1
    assert await of_east(daemon, "rejected_records") == 15_000
    assert len(daemon.logs("rejected a record")) <= 2000
    await watcher.catch_up()
    assert watcher.never_lost("db", "10.9.0.1")


async def test_an_fqdn_slice_is_skipped_and_holds_back_no_removal(east, namespace, start_daemon):
    await east.put("mail-1", endpoint("mail.example"), family="FQDN")
    await east.put("db-1", endpoint("10.9.0.1"), endpoint("10.9.0.2"))
    await namespace.service("db")
    daemon = await start_daemon()
    await namespace.wait_for("db", ["10.9.0.1", "10.9.0.2"])
    assert await of_east(daemon, "rejected_records") == 0
    await east.put("db-1", endpoint("10.9.0.1"))
    await namespace.wait_for("db", ["10.9.0.1"])


async def test_a_stale_peer_cannot_add_past_the_limit(east, namespace, start_daemon):
    await east.put("big-1", many(30_000))
    daemon = await start_daemon()
    await until_ready(daemon)
    await east.admin.delete(east.peer.marker_key(SLICES))
    await daemon.wait_for_log("cluster is not ready", cause="NoSyncMarker")
    await east.put("big-1", many(30_000, network=2))
    await east.put("last-1", endpoint("10.9.0.1"))
    await eventually(lambda: backends(daemon, namespace), {"big": 50_000, "last": 1}, timeout=20)


async def test_slices_that_pass_the_limit_together_change_nothing_until_they_fit(
    east, namespace, watcher, start_daemon
):
    await east.put("db-1", endpoint("10.9.0.1"))
    await namespace.service("db")
    daemon = await start_daemon()
    await namespace.wait_for("db", ["10.9.0.1"])
    await east.put("db-2", many(50_000))
    await eventually(lambda: of_east(daemon, "rejected_records"), 1, timeout=20)
    answer = await until_verdict(daemon, f"{namespace.name}/db", "RecordUnreadable")
    assert "more than 50,000 endpoints" in answer["verdict"]["detail"]
    await east.put("db-2", endpoint("10.9.0.2"))
    await namespace.wait_for("db", ["10.9.0.1", "10.9.0.2"])
    await watcher.catch_up()
    assert watcher.history("db")[-2:] == [{"10.9.0.1"}, {"10.9.0.1", "10.9.0.2"}]
