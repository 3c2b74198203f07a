"""`cleanup`. Most cases call it in this process, to save its start-up."""

import asyncio

import pytest

from daemon.admin import cleanup as safety
from daemon.features.mirror.plan import MIRRORED_SLICES
from daemon.local.annotations import MESH_MANAGER
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import MANAGED_BY_LABEL
from lab.clients.slices import SLICES
from lab.host.ports import free_port
from lab.waiting import background
from tests.daemon.admin.cleaning import LEASES, LONGER_THAN_A_STALL, lease, prompted
from tests.support.clients import (
    account_with,
    cilium_config,
    status_objects,
    status_of,
    status_path,
)
from tests.support.waits import eventually

FOREIGN = ["kubes", "lookalike"]
ALL = sorted(["db.eu.0", "db.eu2.0", "mirrored", *FOREIGN])

pytestmark = pytest.mark.usefixtures("no_leases")


@pytest.fixture
async def slices(namespace, api):
    """Writes slices of several managers, and gives a probe for the names of those that remain."""
    for name, manager, cluster in [
        ("db.eu.0", MESH_MANAGER, "eu"),
        ("db.eu2.0", MESH_MANAGER, "eu2"),
        ("mirrored", MIRRORED_SLICES.partition("=")[2], ""),
        ("kubes", "endpointslice-controller.k8s.io", ""),
        ("lookalike", "lighthouse-agent.submariner.io", "eu"),
    ]:
        labels = {MANAGED_BY_LABEL: manager, SOURCE_CLUSTER_LABEL: cluster}
        metadata = {"namespace": namespace.name, "name": name, "labels": labels}
        kind = dict(zip(("apiVersion", "kind"), SLICES, strict=True))
        await api.create(kind | {"metadata": metadata, "addressType": "IPv4"})

    async def remaining():
        return sorted(each["metadata"]["name"] for each in await api.items(*SLICES, namespace.name))

    return remaining


async def test_a_full_cleanup_removes_all_of_ours_and_nothing_else(cleanup, slices, namespace, api):
    status = {"apiVersion": "clustermesh-sync.dev/v1alpha1", "kind": "ServiceSyncStatus"}
    await api.request("POST", status_path(namespace), status | {"metadata": {"name": "db"}})
    await api.create(lease(namespace, age=600))

    dry = await cleanup("--dry-run", "--yes")
    shown = [row[2] for row in map(str.split, dry.out.splitlines()) if namespace.name in row]
    assert shown == ["db.eu.0", "db.eu2.0", "mirrored", "db", "clustermesh-sync"]
    assert (dry.status, await slices()) == (0, ALL)

    unasked = await cleanup()
    assert (unasked.status, await slices()) == (2, ALL)
    assert "--yes" in unasked.err

    done = await cleanup("--yes")
    assert (done.status, await slices()) == (0, FOREIGN)
    assert "Removed 3 EndpointSlices, 1 Lease, " in done.out
    assert not await status_objects(namespace)
    assert not await api.items(*LEASES, namespace.name)
    assert await cleanup() == (0, "Nothing to remove.\n", "")


async def test_one_clusters_slices_go_even_while_the_lease_is_held(cleanup, slices, namespace, api):
    await api.create(lease(namespace, age=0))
    mistyped = await cleanup("--cluster=ue", "--yes")
    assert mistyped.out == "Nothing to remove from cluster ue. There are slices from eu, eu2.\n"

    done = await cleanup("--cluster=eu", "--yes")
    assert (done.status, await slices()) == (0, [name for name in ALL if name != "db.eu.0"])
    assert "if eu is still in its config directory" in done.err


async def test_a_lease_held_in_any_namespace_refuses(cleanup, slices, namespace, api):
    await api.create(lease(namespace, age=0, holder="pod-1\x1b[2J"))
    refused = await cleanup("--yes")
    assert (refused.status, await slices()) == (1, ALL)
    assert f"{namespace.name}/clustermesh-sync is held by pod-1\\x1b" in refused.err


@pytest.mark.parametrize("holder", ["pod-1", ""], ids=["its clock is slow", "a standby takes over"])
async def test_a_lease_that_only_looks_free_refuses(
    cleanup, slices, namespace, api, monkeypatch, holder
):
    monkeypatch.setattr(safety, "_WATCH_FOR_RENEWAL", 3)

    async def renew():
        while True:
            await asyncio.sleep(0.5)
            await api.apply(lease(namespace, age=600))

    await api.apply(lease(namespace, age=600, holder=holder))
    async with background(renew()):
        assert ((await cleanup("--yes")).status, await slices()) == (1, ALL)


async def test_ciliums_own_sync_refuses(cleanup, slices, api):
    config = await api.apply(cilium_config(clustermesh_enable_endpoint_sync="true"))
    refused = await cleanup("--yes")
    await api.delete(config)
    assert (refused.status, await slices()) == (1, ALL)
    assert "Cilium's own sync is on" in refused.err


async def test_not_knowing_refuses(cleanup, slices, control_plane):
    _, kubeconfig = await account_with(control_plane, ["sync", "lease", "status"])

    async def refusal(flag):
        refused = await cleanup("--yes", flag)
        return refused.status, "cannot tell" in refused.err, await slices()

    await eventually(lambda: refusal(f"--kubeconfig={kubeconfig}"), (1, True, ALL), timeout=10)
    assert await refusal("--cilium-namespace=mistyped") == (1, True, ALL)


async def test_bad_input_is_a_usage_error(cleanup, slices, control_plane):
    for flag, words in [
        ("--cluster=", "not a cluster name"),
        ("--cluster=eu,x!=y", "not a cluster name"),
        (f"--consul-address=127.0.0.1:{free_port()}", "needs --cluster-name"),
        (f"--kubeconfig={control_plane.kubeconfig_for(port=free_port())}", "cannot reach"),
    ]:
        ran = await cleanup("--yes", flag)
        assert (ran.status, words in ran.err) == (2, True), ran.err
    closed = f"--consul-address=127.0.0.1:{free_port()}"
    assert (await cleanup("--yes", "--cluster-name=local", closed)).status == 2
    assert await slices() == ALL


async def test_the_answer_counts_only_for_what_was_shown(control_plane, slices, namespace, api):
    async with prompted(control_plane) as answer:
        assert ((await answer(b"\n")).status, await slices()) == (1, ALL)

    async with prompted(control_plane) as answer:
        held = await api.create(lease(namespace, age=0))
        assert ((await answer(b"y\n")).status, await slices()) == (1, ALL)
    await api.delete(held)

    async with prompted(control_plane) as answer:
        (taken,) = await namespace.slices(cluster="eu")
        await api.patch(taken, {"metadata": {"labels": {MANAGED_BY_LABEL: "someone-else"}}})
        ran = await answer(b"y\n")
    assert (ran.status, await slices()) == (1, ["db.eu.0", *FOREIGN])
    assert "db.eu.0: it changed after it was listed" in ran.err


async def test_a_configured_peers_slices_are_refused_in_favour_of_block(
    cleanup, control_plane, namespace, start_peer, start_daemon, config_dir, monkeypatch
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_daemon(leader_election=True)
    await namespace.wait_for("db", ["10.1.0.1"])
    assert "is held by" in (await cleanup("--yes")).err

    before, elsewhere = await namespace.slices(), "--clustermesh-config=/nowhere"
    await eventually(lambda: status_objects(namespace))
    for flags, why in [((), "east still has a file"), ((elsewhere,), "east is still a peer")]:
        refused = await cleanup("--cluster=east", "--yes", *flags)
        assert (refused.status, await namespace.slices()) == (1, before)
        assert why in refused.err
        assert "clustermesh-sync block east" in refused.err

    # With neither the directory nor the status objects to go by, only trying tells.
    monkeypatch.setattr("daemon.cli.cleanup._WATCH_FOR_RETURN", LONGER_THAN_A_STALL)
    _, blind = await account_with(control_plane, ["sync"])
    futile = await cleanup("--cluster=east", "--yes", elsewhere, f"--kubeconfig={blind}")
    assert futile.status == 1
    assert "has written 1 EndpointSlice again" in futile.err

    # The daemon never removes its last peer's slices by itself.
    config_dir.remove("east")
    await daemon.wait_for_log("no longer configured")
    assert await namespace.addresses("db") == ["10.1.0.1"]

    async def state():
        return (await status_of(namespace, "db"))["clusters"][0]["state"]

    await eventually(state, "unconfigured")
    assert (await cleanup("--cluster=east", "--yes")).status == 0
    assert await namespace.addresses("db") == []
