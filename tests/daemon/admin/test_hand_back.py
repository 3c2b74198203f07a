"""`cleanup --hand-back`."""

import copy

import pytest
import yaml

from daemon.admin import hand_back
from lab.clients.slices import CLUSTER_LABEL, MANAGER, MANAGER_LABEL, SLICES
from lab.host.ports import free_port
from tests.daemon.admin.cleaning import LONGER_THAN_A_STALL, lease, prompted
from tests.support.clients import account_with
from tests.support.paths import FIXTURES
from tests.support.waits import eventually

pytestmark = pytest.mark.usefixtures("no_leases")

OPERATOR_SLICE = yaml.safe_load((FIXTURES / "operator-slice.yaml").read_text())


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("daemon.cli.hand_back._WATCH_FOR_REPAIR", 0)


@pytest.fixture
def stored(api, namespace):
    async def stored():
        return {each["metadata"]["name"]: each for each in await api.items(*SLICES, namespace.name)}

    return stored


@pytest.fixture
async def before(api, namespace, stored):
    """Two imported slices, an empty one, and one of another manager."""
    for name, manager, family, addresses in [
        ("db.eu.0", MANAGER, "IPv4", ["10.1.0.1"]),
        ("db.eu.1", MANAGER, "IPv6", ["fd00::1"]),
        ("empty.eu.0", MANAGER, "IPv4", []),
        ("lookalike", "lighthouse-agent.submariner.io", "IPv4", ["10.1.0.1"]),
    ]:
        labels = {MANAGER_LABEL: manager, CLUSTER_LABEL: "eu"}
        metadata = {"namespace": namespace.name, "name": name, "labels": labels}
        endpoint = {"conditions": {"ready": False}, "zone": "a", "hostname": "db-0"}
        await api.create(
            {
                "apiVersion": SLICES[0],
                "kind": SLICES[1],
                "metadata": metadata | {"annotations": {"example.com/note": "kept"}},
                "addressType": family,
                "ports": [{"name": "pg", "port": 5432, "appProtocol": "pg"}] if addresses else [],
                "endpoints": [{"addresses": [address], **endpoint} for address in addresses],
            }
        )
    return await stored()


def references(slices):
    return {e["addresses"][0]: e.get("targetRef") for each in slices for e in each["endpoints"]}


async def test_a_daemons_slices_get_the_operators_references_and_lose_no_endpoint(
    cleanup, namespace, watcher, start_peer, start_daemon
):
    theirs = references([OPERATOR_SLICE])
    wanted = {address: ref | {"namespace": namespace.name} for address, ref in theirs.items()}
    east = await start_peer("east")
    await east.put(namespace.name, "web", list(theirs))
    await namespace.service("web")
    daemon = await start_daemon("--clustermesh-endpoints-per-slice=1", leader_election=True)
    await namespace.wait_for("web", list(theirs))

    refused = await cleanup("--hand-back", "--yes")
    assert (refused.status, "stop clustermesh-sync" in refused.err) == (1, True)
    assert references(await namespace.slices()) == dict.fromkeys(theirs)

    await daemon.stop()
    done = await cleanup("--hand-back", "--yes")
    assert (done.status, references(await namespace.slices())) == (0, wanted)
    assert "enableEndpointSliceSynchronization=true" in done.out

    async def current():
        return references(await namespace.slices())

    await daemon.restart()  # a change of mind
    await eventually(current, dict.fromkeys(theirs))
    await watcher.catch_up()
    assert all(watcher.never_lost("web", address) for address in theirs)
    assert [event.type for event in watcher.events] == ["ADDED"] * 2 + ["MODIFIED"] * 4


async def test_a_daemon_without_a_lease_that_undoes_it_is_reported(
    cleanup, namespace, start_peer, start_daemon, monkeypatch
):
    monkeypatch.setattr("daemon.cli.hand_back._WATCH_FOR_REPAIR", LONGER_THAN_A_STALL)
    await (await start_peer("east")).put(namespace.name, "web", ["10.1.0.1"])
    await namespace.service("web")
    await start_daemon()
    await namespace.wait_for("web", ["10.1.0.1"])
    futile = await cleanup("--hand-back", "--yes")
    assert (futile.status, "has changed 1 slice back" in futile.err) == (1, True)


async def test_nothing_else_changes_and_a_second_run_writes_nothing(cleanup, before, stored):
    dry = await cleanup("--hand-back", "--dry-run", "--yes")
    assert (dry.status, "Would rewrite 2 EndpointSlices" in dry.out) == (0, True)
    assert (await cleanup("--hand-back")).status == 2  # no terminal
    assert await stored() == before

    assert (await cleanup("--hand-back", "--yes")).status == 0
    after = await stored()
    again = await cleanup("--hand-back")
    assert (again.status, "Nothing to rewrite" in again.out, await stored()) == (0, True, after)

    expected = copy.deepcopy(before)
    for name, address in [("db.eu.0", "10.1.0.1"), ("db.eu.1", "fd00::1")]:
        assert after[name]["endpoints"][0].pop("targetRef")["name"] == f"fake-pod-{address}"
        del expected[name]["ports"][0]["appProtocol"]
        for key in ("resourceVersion", "generation", "managedFields"):
            expected[name]["metadata"][key] = after[name]["metadata"][key]
    assert after == expected


async def test_a_slice_that_changes_under_it_is_kept_and_named(
    cleanup, before, stored, api, namespace, monkeypatch
):
    rewrite = hand_back.rewrite

    async def after_an_edit(client, slices):
        path = f"/apis/{SLICES[0]}/namespaces/{namespace.name}/endpointslices/db.eu.0"
        edit = {"endpoints": [{"addresses": ["10.1.0.9"]}]}
        await client.request("PATCH", path, edit, content_type="application/merge-patch+json")
        return await rewrite(client, slices)

    with monkeypatch.context() as patch:
        patch.setattr(hand_back, "rewrite", after_an_edit)
        raced = await cleanup("--hand-back", "--yes")
    assert (raced.status, "Rewrote 1 EndpointSlice," in raced.out) == (1, True)
    assert "db.eu.0: it changed after it was listed" in raced.err

    assert (await cleanup("--hand-back", "--yes")).status == 0
    assert references([(await stored())["db.eu.0"]])["10.1.0.9"]["name"] == "fake-pod-10.1.0.9"


async def test_a_daemon_that_starts_during_the_question_refuses(
    control_plane, before, stored, api, namespace
):
    async with prompted(control_plane, "--hand-back") as answer:
        await api.create(lease(namespace, age=0))
        ran = await answer(b"y\n")
    assert (ran.status, "is held by pod-1" in ran.err, await stored()) == (1, True, before)


async def test_the_daemons_own_rights_suffice_once_the_lease_can_be_found(
    cleanup, before, control_plane
):
    _, kubeconfig = await account_with(control_plane, ["sync", "lease"])

    async def outcome(*flags):
        ran = await cleanup("--hand-back", "--yes", f"--kubeconfig={kubeconfig}", *flags)
        return ran.status, "cannot tell" in ran.err, "Rewrote 2" in ran.out

    await eventually(outcome, (1, True, False), timeout=10)
    assert await outcome("--lease-namespace=default") == (0, False, True)


async def test_bad_input_is_a_usage_error(cleanup, before, stored, control_plane):
    for flag, words in [
        ("--cluster=eu", "leave out --cluster"),
        ("--withdraw", "leave out --withdraw"),
        (f"--kubeconfig={control_plane.kubeconfig_for(port=free_port())}", "cannot reach"),
    ]:
        ran = await cleanup("--hand-back", "--yes", flag)
        assert (ran.status, words in ran.err) == (2, True), ran.err
    assert await stored() == before
