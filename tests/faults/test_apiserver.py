"""Faults of the local apiserver and on the way to it, and others who write to it."""

import asyncio
import itertools
import json

import yaml

from lab.clients.slices import addresses_in
from lab.host.files import write_atomically
from lab.host.ports import LOOPBACK
from lab.pki import Authority
from lab.servers.kubeconfig import write_kubeconfig
from lab.waiting import background, together
from tests.faults.harness.bounds import RENEWAL_PAUSE, within
from tests.faults.harness.priority_level import OneSeat
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import A, B, C, Stage
from tests.faults.harness.webhook import Webhook
from tests.support.clients import command
from tests.support.waits import eventually, stays

STRAY = "10.9.9.9"


async def synced(stage, *flags, **options):
    east = await stage.remote()
    daemon = await stage.start(*flags, **options)
    await east.synced()
    return east, daemon


async def says(daemon, event, error):
    await eventually(lambda: any(error in line["error"] for line in daemon.logs(event)), period=0.2)


async def tamper(stage, slice_):
    target = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", **slice_}
    await stage.plane.api.patch(target, {"endpoints": [{"addresses": [STRAY]}]})


async def allow_the_lease(stage):
    """Keeps the renewals going, to be counted, when all else is denied."""
    head = {
        "apiVersion": stage.binding["apiVersion"],
        "metadata": {"namespace": stage.local.name, "name": "lease"},
    }
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}
    await stage.plane.api.create({**head, "kind": "Role", "rules": [rule]})
    role = {**stage.binding["roleRef"], "kind": "Role", "name": "lease"}
    await stage.plane.api.create(
        {**head, "kind": "RoleBinding", "roleRef": role, "subjects": stage.binding["subjects"]}
    )


@scenario
async def test_we_outlast_an_apiserver_restart_and_its_410(stage):
    plane = await stage.control_plane()
    async with Stage(stage.directory / "own", plane) as own:
        east, daemon = await synced(await own.open(), elect=True, direct=True)
        await plane.stop()
        await east.put("db", A, C)
        await says(daemon, "sync failed", "cannot reach the apiserver")
        await daemon.wait_for_log("lost the Lease")
        assert (await daemon.get("/healthz"))[0] == 200

        renewed_at = set()

        async def renewals():  # This daemon has no front to count them.
            (lease,) = await plane.api.items("coordination.k8s.io/v1", "Lease", own.local.name)
            renewed_at.add(lease["spec"]["renewTime"])
            return len(renewed_at)

        await plane.start()
        await within(10, renewals, east.shown, ([A, C], [B]))
        assert east.changes() == 3
        assert not daemon.logs(level="error")
        await daemon.stop()

        # An apiserver has no history from before its start, so now a watch can be too old.
        daemon = await own.start()
        await east.becomes("ready")
        await asyncio.sleep(1)
        daemon.front.age_next_watch = True
        daemon.front.end_watches()
        await says(daemon, "cannot watch", "HTTP 410")
        await tamper(own, east.slices("web")[0])
        await eventually(east.changes, 5)
        await east.shows([A, C], [B])
        await stays(east.writes, 1)


@scenario
async def test_a_silent_link_is_replaced_for_writes_and_for_watches(stage):
    east, daemon = await synced(stage, relay=True, elect=True)
    await east.put("late", C)
    # The worst moment: the watches have just begun.
    daemon.front.end_watches()
    await asyncio.sleep(0.5)
    # The Lease's connection is spared, since its renewals are what is counted.
    spared = daemon.front.writes("leases")[-1].port
    for link in daemon.relay.links:
        if link.writers[-1].get_extra_info("sockname")[1] != spared:
            link.faults.swallow_requests = link.faults.swallow_replies = True
    await stage.local.service("late")
    await east.put("db", A, C)
    await together(
        stage.within(20, east.shown, ([A, C], [B])),
        stage.within(45, lambda: len(east.slices("late")), 1),
    )
    assert east.changes() == 4


@scenario
async def test_403_is_explained_and_outlasted(stage):
    east, daemon = await synced(stage, elect=True)
    await allow_the_lease(stage)
    await stage.revoke()
    daemon.front.end_watches()
    await says(daemon, "cannot watch", "HTTP 403")
    await east.put("db", A, C)
    await says(daemon, "sync failed", "cannot update resource")
    await east.keeps(seconds=8)
    assert len(daemon.front.writes()) < 15

    await stage.grant()
    await stage.within(10, east.shown, ([A, C], [B]))
    assert east.changes() == 3


@scenario
async def test_429_is_heeded_and_outlasted(stage):
    east, daemon = await synced(stage, elect=True)
    seat = OneSeat(stage.plane, stage.local.name, stage.token.read_text())
    await stage.enter_async_context(seat.in_force(groups=["", "discovery.k8s.io"]))

    def refusals():
        return [each.time for each in daemon.front.writes() if each.status == 429]

    async with seat.taken():
        await east.put("db", A, C)
        await says(daemon, "sync failed", "HTTP 429")
        await eventually(lambda: len(refusals()) >= 3)
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(refusals()))
    await stage.within(10, east.shown, ([A, C], [B]))
    assert east.lost_nothing()


@scenario
async def test_keys_that_fail_slowly_are_retried_for_ever_and_starve_no_other(stage):
    names = [f"bad-{number}" for number in range(12)]
    webhook = await Webhook(names, delay=1).install(stage)
    east, daemon = await synced(
        stage, "--clustermesh-concurrent-service-endpoint-syncs=8", elect=True
    )
    for name in names:
        await stage.local.service(name)
        await east.put(name, C)
    await says(daemon, "sync failed", "HTTP 500")
    await eventually(lambda: min(webhook.refusals[name] for name in names) >= 8, timeout=90)

    # Once every failing key is due and none gets an answer, a good one still finds a worker.
    webhook.answering.clear()
    await asyncio.sleep(5)  # the longest backoff
    await east.put("db", A, C)
    await east.shows([A, C], [B])
    assert not webhook.abandoned
    webhook.failing.clear()
    webhook.answering.set()
    await stage.within(10, lambda: all(map(east.slices, names)), True)


@scenario
async def test_a_rotated_token_file_and_ca_are_taken_up_with_no_slice_write(stage):
    east, daemon = await synced(stage, relay=True)
    api, namespace = stage.plane.api, stage.local.name
    token = await stage.plane.token(namespace, "successor")
    write_atomically(stage.token, f"{token}\n".encode())
    metadata = {"namespace": namespace, "name": "sync"}
    await api.delete({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    await eventually(lambda: daemon.front.exchanges[-1].token, token, timeout=90)

    authority = Authority(stage.directory / "new-ca")
    server = authority.issue("server", hosts=[LOOPBACK])
    daemon.front.tls.load_cert_chain(server.cert, server.key)
    for link in daemon.relay.links:
        link.reset()
    await says(daemon, "cannot watch", "certificate verify failed")

    url = yaml.safe_load(daemon.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    write_kubeconfig(daemon.kubeconfig, url, authority.ca, stage.token)
    await east.put("db", A, C)
    await east.shows([A, C], [B])
    await eventually(east.writes, 3)
    await stays(east.writes, 3, seconds=3)


@scenario
async def test_a_lagging_watch_and_a_lost_answer_leave_exactly_one_slice(stage):
    east, daemon = await synced(stage)
    await stage.local.service("late")
    await east.put("late", A)
    await eventually(lambda: east.slices("late"))
    await east.delete("late")
    await eventually(lambda: east.slices("late"), [])
    start = len(stage.watch.events)

    daemon.front.watch_lag, daemon.front.lose_next_create_answer = 5, True
    for addresses in ([A], [A, B], [A, B, C], [A, C]):
        await east.put("late", *addresses)
        await eventually(lambda: addresses_in(east.slices("late")), addresses)
    await says(daemon, "sync failed", "cannot reach the apiserver")
    await stays(lambda: len(stage.watch.events), start + 4, seconds=7)
    assert [event.type for event in stage.watch.events[start:]] == ["ADDED", *["MODIFIED"] * 3]
    assert len(daemon.front.writes()) == start + 4


@scenario
async def test_lost_answers_are_not_taken_for_a_second_writer(stage):
    east, daemon = await synced(stage, "--clustermesh-endpoint-updates-batch-period=0s")
    await stage.local.service("late")
    for _ in range(8):
        daemon.front.lose_next_create_answer = True
        await east.put("late", A)
        await eventually(lambda: daemon.front.lose_next_create_answer, False, period=0.002)
        await east.delete("late")  # so that the retry has a write to make
        await eventually(lambda: daemon.front.writes()[-1].method, "DELETE")
        await eventually(lambda: east.slices("late"), [])
    assert daemon.logs("sync failed")
    assert not daemon.logs("backing off")


@scenario
async def test_an_edited_or_deleted_slice_is_repaired_and_null_endpoints_are_read(shared):
    east = await shared.synced_remote()
    api = shared.plane.api
    for harm in (
        lambda slice_: tamper(shared, slice_),
        lambda slice_: api.patch(slice_, {"endpoints": None, "ports": None}),
        api.delete,
    ):
        before = east.changes()
        await harm((await shared.local.slices("db", east.name))[0])
        await eventually(east.changes, before + 2)
        await east.synced()
    await eventually(east.writes, 5)
    await stays(east.writes, 5)


@scenario
async def test_watch_events_of_over_a_mebibyte_are_read(shared):
    east = await shared.synced_remote()
    await east.put("late", C)
    # 250 KiB of annotation is allowed, and JSON spends six bytes on each of these characters.
    service = await shared.local.service("late", annotations={"note": "<" * 250_000})
    assert len(json.dumps(service).replace("<", r"\u003c")) > 1 << 20
    await eventually(lambda: addresses_in(east.slices("late")), [C])
    assert not shared.daemons[0].logs("cannot watch")


@scenario
async def test_a_service_created_anew_owns_its_slices_even_while_the_peer_is_unreachable(stage):
    east = await stage.remote(relay=True)
    daemon = await stage.start()
    await east.synced()

    def owners():
        return [each["metadata"]["ownerReferences"][0]["uid"] for each in east.slices("db")]

    await stage.plane.api.delete(stage.services["db"])
    service = await stage.local.service("db")
    await eventually(owners, [service["metadata"]["uid"]])

    await daemon.stop()
    await east.relay.cut()
    await stage.plane.api.delete(service)
    service = await stage.local.service("db")
    await stage.start()
    await eventually(owners, [service["metadata"]["uid"]])
    await east.synced()


@scenario
async def test_a_terminating_service_or_namespace_draws_no_create_loop(stage):
    east, daemon = await synced(stage)
    api, front = stage.plane.api, daemon.front
    await api.patch(stage.services["db"], {"metadata": {"finalizers": ["example.com/hold"]}})
    await api.delete(stage.services["db"])

    async def verdict():
        address = f"--debug-address={daemon.debug_address}"
        ran = await command("explain", f"{east.namespace}/db", address, "-o", "json")
        assert ran.out, ran.err
        return json.loads(ran.out)["verdict"]["reason"]

    # Services and slices come on separate watches, so the next delete could overtake this one.
    await eventually(verdict, "ServiceTerminating")
    await stays(lambda: len(front.writes()), 2)
    await api.delete((await stage.local.slices("db"))[0])
    await stays(lambda: len(front.writes()), 2, seconds=3)

    await api.delete(stage.local.object)
    await stays(lambda: len(front.writes()), 2)
    await api.delete((await stage.local.slices("web"))[0])
    await stays(lambda: len(front.writes()) <= 3, seconds=4)
    assert east.shown() == ([], [])


@scenario
async def test_a_second_writer_is_named_and_not_fought(shared):
    (other_file := shared.config.path / "README").write_text("no peer")
    east, daemon = await shared.synced_remote(), shared.daemons[0]

    async def rival():
        while True:
            await eventually(lambda: east.shown()[0] != [STRAY], timeout=300)
            before = east.changes()
            await tamper(shared, east.slices("db")[0])
            await eventually(lambda: east.changes() > before)  # noqa: B023

    async with background(rival()):
        warning = await daemon.wait_for_log("backing off")
        began = shared.renewals()
        assert "enableEndpointSliceSynchronization" in warning["fix"]
        other_file.unlink()  # a change in the directory is no reason to fight on
        await stays(east.writes, 2 + 5, seconds=5)

    await tamper(shared, east.slices("web")[0])
    await eventually(east.writes, 2 + 5 + 1)
    await east.shows([STRAY], [B])
    # The rest of the minute, and a second for the repair.
    await shared.within(
        61 - (shared.renewals() - began - 1) * RENEWAL_PAUSE, east.shown, ([A], [B])
    )
