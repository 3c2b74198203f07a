"""The exporter's Lease, and the conditions that it writes where no daemon runs."""

from functools import partial

import pytest

from daemon.local.exports import EXPORTER_LEASE
from kube.errors import ApiError
from tests.daemon.features.export.test_commands import etcd_file
from tests.support.clients import account_with, command, conditions
from tests.support.importing import MCS, Shop
from tests.support.waits import eventually, stays

STATUS = "--write-export-status"
FEATURES = {"export", "export-mcs", "export-lease", "export-status"}
EXPORTED, UNPUBLISHED = ("True", "Exported"), ("False", "NoPublisher")
LONGER_THAN_A_RENEWAL = 2.5


@pytest.fixture
def shop(east):
    return Shop(east.namespace)


def lease_of(east):
    metadata = {"namespace": east.namespace.name, "name": EXPORTER_LEASE}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}


async def lease(east):
    try:
        return (await east.api.get(lease_of(east)))["spec"]
    except ApiError as error:
        if error.code != 404:
            raise
        return None


async def renewal_after(east, before):
    async def probe():
        current = await lease(east)
        return current != before and current

    return await eventually(probe, timeout=20)


async def exporter(east, *flags, **options):
    return await east.exporter(f"--lease-namespace={east.namespace.name}", *flags, **options)


async def test_only_the_lock_holder_renews_and_a_hand_over_changes_no_condition(east, shop):
    await shop.run(["10.1.0.1"])
    await shop.export()
    active = await exporter(east, MCS, STATUS)
    standby = await exporter(east, MCS, STATUS, wait="standing by")
    ready = await shop.shows("ServiceExport", Ready=EXPORTED)
    first = await lease(east)
    second = await renewal_after(east, first)
    assert first == second | {"renewTime": first["renewTime"], "leaseDurationSeconds": 15}

    await active.stop()
    await standby.wait_for_log("published")

    async def holder():
        return (await lease(east))["holderIdentity"] not in ("", first["holderIdentity"])

    await eventually(holder)
    await standby.stop()
    assert await holder()
    assert await shop.find("ServiceExport") == ready


async def test_there_is_no_lease_without_the_flag_or_while_the_exports_are_unknown(east):
    without = await exporter(east)
    await stays(partial(lease, east), None, seconds=0.5)
    await without.stop()
    _, denied = await account_with(east.plane, {"export", "export-lease"})
    await exporter(east, MCS, kubeconfig=denied)
    await stays(partial(lease, east), None, seconds=0.5)


async def test_an_export_is_not_ready_while_etcd_is_away(east, shop, scene):
    await shop.run(["10.1.0.1"])
    await shop.export()
    relay = await scene.relay(east.etcd.port)
    process = await exporter(east, MCS, STATUS, port=relay.port)
    await shop.shows("ServiceExport", Ready=EXPORTED)

    await relay.cut()
    await process.wait_for_log("cannot write to etcd")
    # This saves waiting 15 s for its end. A renewal would undo it.
    await east.api.patch(lease_of(east), {"spec": {"leaseDurationSeconds": 1}})
    await shop.shows("ServiceExport", Valid=("True", "Valid"), Ready=UNPUBLISHED)
    await relay.heal()
    await shop.shows("ServiceExport", Ready=EXPORTED)


async def test_conditions_follow_the_service_and_are_written_only_with_the_flag(east, shop):
    export = await shop.export()
    beside_a_daemon = await exporter(east, MCS)
    await renewal_after(east, None)
    await stays(partial(shop.find, "ServiceExport"), export, seconds=0.5)
    await beside_a_daemon.stop()

    common = {"status": "True", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    left = [{"type": each, "reason": "Earlier", **common} for each in ("Conflict", "Foreign")]
    await east.api.patch(export, {"status": {"conditions": left}}, "/status")
    _, least = await account_with(east.plane, FEATURES)
    process = await exporter(east, MCS, STATUS, kubeconfig=least)
    await shop.shows("ServiceExport", Valid=("False", "NoService"), Ready=("False", "Pending"))
    await shop.run(["10.1.0.1"])
    found = await shop.shows("ServiceExport", Valid=("True", "Valid"), Ready=EXPORTED)
    assert conditions(found["status"]).keys() == {"Valid", "Ready", "Foreign"}
    assert process.logs(level="warning") + process.logs(level="error") == []
    await east.take_part("false")
    await shop.shows("ServiceExport", Valid=("False", "NamespaceNotGlobal"))


async def test_a_denied_lease_stops_no_publishing_and_the_log_and_doctor_give_the_fix(
    east, shop, scene
):
    await shop.run(["10.1.0.1"])
    await shop.export()
    account, denied = await account_with(east.plane, FEATURES, without=[("create", "leases")])
    process = await exporter(east, MCS, STATUS, kubeconfig=denied)
    line = await process.wait_for_log("cannot renew the Lease")
    assert "get, create and update that Lease" in line["fix"]
    await shop.run(["10.1.0.2"])
    await east.wait_for(shop.derived_name(), ["10.1.0.2"])
    await shop.shows("ServiceExport", Ready=UNPUBLISHED)

    doctor = await command(
        "doctor",
        *("--cluster-name=east", "--cluster-id=7", MCS, STATUS),
        f"--etcd-config={etcd_file(scene, east.etcd)}",
        f"--kubeconfig={east.plane.kubeconfig}",
        f"--service-account={account}",
        f"--lease-namespace={shop.name}",
    )
    print(doctor.out)
    text = " ".join(doctor.out.split())
    assert f"may not create leases in namespace {shop.name}" in text
    assert "ok rbac: export-status" in text
    await stays(
        partial(process.logs, "cannot renew the Lease"), [line], seconds=LONGER_THAN_A_RENEWAL
    )
