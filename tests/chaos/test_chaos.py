"""A short chaos run, and proof that it can fail. `make chaos` is the long one."""

import pytest

from kube.mcs import derived_name
from tests.chaos.exports import NAMES, NAMESPACE, AddressWatch
from tests.chaos.plan import KINDS
from tests.chaos.run import ViolationError, run

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]


async def test_no_live_backend_is_lost_and_no_address_moves_under_every_kind_of_fault(tmp_path):
    # With this seed the long faults overlap, which keeps the run short.
    figures = await run(tmp_path, seed=5, faults=len(KINDS), mean_gap=0.65)
    assert set(figures["faults"]) == set(KINDS)
    assert figures["slice writes seen"] > 200
    assert figures["imports that returned"] > 5
    assert figures["addresses that moved to a renamed Service"] > 0
    assert figures["edits undone"] > 0  # how many depends on which exports the churn has left
    assert set(figures["requests refused"]) == {"webhook", "priority level"}


async def test_a_daemon_that_skips_the_sync_marker_is_caught(tmp_path):
    with pytest.raises(ViolationError, match="lost live backends"):
        await run(tmp_path, seed=1, faults=10, kinds=["replace-etcd"], planted_bug=True)


@pytest.mark.parametrize(
    ("kind", "name", "address", "expected"),
    [
        ("import", NAMES[0], "10.112.0.2", "moved import-0 from 10.112.0.1"),
        ("import", NAMES[1], "10.112.0.1", "address 10.112.0.1 to import-1"),
        ("service", derived_name(NAMESPACE, NAMES[1]), "10.112.0.1", "holds import-0's"),
    ],
)
def test_an_address_that_changes_hands_is_caught(kind, name, address, expected):
    def at(name, address):
        return {"metadata": {"name": name}, "spec": {"ips": [address], "clusterIPs": [address]}}

    reports = []
    watch = AddressWatch("here", reports.append)
    for event in ("ADDED", "DELETED"):
        watch.on_service(event, at(derived_name(NAMESPACE, NAMES[0]), "10.112.0.1"))
        watch.on_import(event, at(NAMES[0], "10.112.0.1"))
    assert reports == []
    getattr(watch, f"on_{kind}")("ADDED", at(name, address))
    assert expected in reports[0]
