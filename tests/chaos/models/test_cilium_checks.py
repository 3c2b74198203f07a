"""Each of the chaos run's checks with the models of Cilium can fail."""

import pytest

from daemon.debug.v1.debug_pb2 import Step
from lab.clients.slices import MANAGER
from tests.chaos.cilium import EDIT, SECONDS_ALLOWED, ExportWatch, disagreements
from tests.support.cilium_models import GLOBAL_KEYS, Moment
from tests.support.exporting import endpoint_slice

LOCAL, EAST = "10.9.0.1", "10.1.0.1"
OFFERED = {"local": [LOCAL], "east": [EAST]}
GLOBAL = {GLOBAL_KEYS[0]: "true"}
EDITED = GLOBAL | {EDIT: "1", SECONDS_ALLOWED: "2"}
READY = {name: Step(topic="slices", cluster=name, detail="1 endpoint, 1 ready") for name in OFFERED}
DRAINED = Step(topic="policy", cluster="east", reason="Drained")


def moment(annotations=(), addresses=(LOCAL, EAST), manager="ours", time=0):
    service = {"metadata": {"name": "cart", "annotations": dict(annotations)}}
    slices = {"a": endpoint_slice("shop", "cart", "a", addresses, manager)}
    return Moment({"cart": service}, slices, time=time)


def reports_of(*moments):
    reports = []
    watch = ExportWatch("here", reports.append)
    for each in moments:
        watch(each)
    return reports


@pytest.mark.parametrize("key", GLOBAL_KEYS)
def test_an_imported_address_that_would_be_exported_is_caught(key):
    assert (
        reports_of(moment(), moment({key: "true"}, [LOCAL]), moment(GLOBAL, manager=MANAGER)) == []
    )
    (report,) = reports_of(moment({key: "true"}))
    assert report.endswith(f"would export imported addresses of cart: {EAST}")


def test_an_edit_is_excused_for_its_time_and_only_once():
    undone = moment({EDIT: "1"}, time=1.9)
    assert reports_of(moment(EDITED), undone) == []
    (report,) = reports_of(moment(EDITED), undone._replace(time=2.1))
    assert "still exported cart 2.1 s after its edit" in report
    (report,) = reports_of(moment(EDITED), undone, moment(EDITED, time=1.95))
    assert "would export" in report


def test_slices_that_only_a_regressed_agent_reads_are_caught():
    assert disagreements(moment(), "cart", READY.values(), OFFERED, [EAST]) == []
    (found,) = disagreements(moment(manager=MANAGER), "cart", READY.values(), OFFERED, [EAST])
    assert found.startswith("a filtering agent uses []")


def test_a_drain_that_a_global_service_defeats_is_caught():
    steps = [READY["local"], DRAINED]
    assert disagreements(moment(addresses=[LOCAL]), "cart", steps, OFFERED, [EAST]) == []
    assert len(disagreements(moment(GLOBAL, [LOCAL]), "cart", steps, OFFERED, [EAST])) == 2


@pytest.mark.parametrize(
    ("steps", "offered"),
    [([DRAINED], OFFERED), ([], {"local": [LOCAL]})],
    ids=["drained", "unexported"],
)
def test_ready_endpoints_of_a_cluster_that_should_have_none_are_caught(steps, offered):
    (found,) = disagreements(moment(), "cart", [*READY.values(), *steps], offered, [EAST])
    assert "ready endpoints of east" in found
