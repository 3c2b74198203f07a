"""A peer that publishes records without end is held to its budget, and loses nothing in use."""

import json

import pytest

from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import SLICES_MODE, A, B, C
from tests.support.clients import command
from tests.support.waits import eventually

SERVICES, SLICES = "services", "endpointslices"
LIMIT = 256 * 1024
BUDGET = f"--max-peer-bytes={LIMIT}"
SHARED_FLAGS = [BUDGET]
MANY = [f"10.2.{n >> 8}.{n & 255}" for n in range(2000)]


class Flooder:
    """A peer that has `db` and `web`, in one format."""

    async def start(self, stage, kind):
        mode = {SLICES_MODE: "services-and-endpointslices"} if kind == SLICES else {}
        self.stage, self.kind = stage, kind
        self.remote = await stage.remote(configure=False, capabilities=mode)
        await self.put("db", A)
        await self.put("web", B)
        await self.remote.peer.write_marker(kind)
        self.remote.peer.configure(stage.config)
        return self, self.remote

    async def put(self, service, *addresses, key=""):
        if self.kind == SLICES:
            await self.remote.put_slice(key or service, service, *addresses)
        else:
            await self.remote.put(service, *addresses)

    async def flood(self):
        """Its keys sort before those of `db` and `web`."""
        for number in range(200):
            await self.put(f"a-{number}", C)

    async def end_flood(self):
        await self.remote.etcd.admin.delete(self.remote.key("a-", self.kind), prefix=True)

    def metric(self, name):
        series = f"clustermesh_sync_remote_cluster_{name}"
        return self.stage.daemons[-1].metric(series, target_cluster=self.remote.name)

    async def is_over_budget(self, expected=True):
        await eventually(lambda: self.metric("over_budget"), expected, period=0.25)
        assert await self.metric("held_bytes") <= LIMIT


@pytest.mark.parametrize("kind", [SERVICES, SLICES])
@scenario
async def test_what_is_in_place_follows_its_peer_through_a_flood_and_our_restart(stage, kind):
    flooder, east = await Flooder().start(stage, kind)
    west = await stage.remote()
    daemon = await stage.start(BUDGET)
    await east.synced()
    await flooder.flood()
    await flooder.is_over_budget()
    await flooder.put("db", B, C)
    await west.put("db", C)
    await east.shows([B, C], [B])
    await west.shows([C], [B])

    await daemon.stop()
    await flooder.put("db", C)
    await stage.start(BUDGET)
    await east.shows([C], [B])
    await flooder.is_over_budget()
    assert stage.watch.never_lost("web", B, east.name)
    await east.delete("web", kind)
    await east.shows([C], [])

    await stage.local.service("a-99")  # the last of the flood, and so left out
    await stage.local.wait_for("a-99", [C])
    await flooder.end_flood()
    await flooder.is_over_budget(False)
    await stage.local.wait_for("a-99", [])


@pytest.mark.parametrize("kind", [SERVICES, SLICES])
@scenario
async def test_a_record_that_outgrows_the_budget_is_not_taken_for_deleted(stage, kind):
    flooder, east = await Flooder().start(stage, kind)
    daemon = await stage.start(BUDGET)
    await east.synced()
    await flooder.put("db", *MANY, A, key="db-2")
    await east.delete("db", SLICES)
    await flooder.is_over_budget()
    await daemon.stop()
    await east.delete("web", kind)
    await stage.start(BUDGET)
    await east.shows([A], [])
    await east.keeps(web=[])
    await flooder.put("db", C, key="db-2")
    await east.shows([C], [])
    await flooder.is_over_budget(False)


@scenario
async def test_wanted_records_wait_behind_those_in_place_and_come_in_when_room_is_freed(stage):
    flooder, east = await Flooder().start(stage, SLICES)
    await flooder.put("web", *MANY[:350])
    daemon = await stage.start(BUDGET)
    await east.shows([A], sorted(MANY[:350]))
    await flooder.put("cart", *MANY[:350])
    await stage.local.service("cart")
    await flooder.is_over_budget()
    await daemon.stop()
    await flooder.put("web", *MANY[1:351])

    # Slowly, so that the peer is listed before the local Services are.
    relay = await stage.relay(daemon.front.port)
    await relay.delay(0.1)
    kubeconfig = stage.plane.kubeconfig_for(stage.token, port=relay.port)
    stage.daemons.append(daemon := await stage.daemon(BUDGET, kubeconfig=kubeconfig))
    await east.shows([A], sorted(MANY[1:351]))

    async def answer(*args):
        ran = await command(*args, f"--debug-address={daemon.debug_address}", "-o", "json")
        assert ran.out, ran.err
        return json.loads(ran.out)

    async def verdict():
        explained = await answer("explain", f"{east.namespace}/cart", f"--cluster={east.name}")
        return explained["verdict"]["reason"]

    await eventually(verdict, "OverBudget")
    findings = (await answer("status"))["findings"]
    assert (east.name, "OverBudget") in [(f.get("cluster"), f["reason"]) for f in findings]
    assert (await command("diff", f"--debug-address={daemon.debug_address}")).status == 3
    assert not await stage.local.addresses("cart")
    await flooder.put("web", B)
    await stage.local.wait_for("cart", MANY[:350])
    await flooder.is_over_budget(False)


@pytest.mark.parametrize(
    ("key", "value"),
    [("a-{}", b""), ("Bad-{}", b"?"), ("a-{}-" + "x" * 5000, b""), ("a-{}", None)],
    ids=["empty", "bad keys", "long keys", "large"],
)
@scenario
async def test_any_kind_of_key_counts_against_the_budget(shared, key, value):
    flooder, east = await Flooder().start(shared, SERVICES)
    await east.synced()

    def large(name):
        return json.dumps(east.peer.record(east.namespace, name, labels={"a": "x" * 5000}))

    names = [key.format(number) for number in range(200)]
    await east.etcd.admin.put_many(
        {east.key(name): large(name) if value is None else value for name in names}
    )
    await flooder.is_over_budget()
    assert await flooder.metric("rejected_records") < 150
    await east.put("db", C)
    await east.shows([C], [B])
