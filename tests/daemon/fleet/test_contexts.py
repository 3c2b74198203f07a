"""Kubeconfigs as people have them: two contexts for one cluster, or two meshes with one naming."""

from types import SimpleNamespace

import pytest

from daemon.cli.ask import fleet_status
from daemon.cli.ask.fleet_explain import complete_journey
from daemon.cli.ask.session import with_fixes
from daemon.cli.options.ask import StatusOptions
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.fleet.data import services_data
from daemon.fleet.journey import journey_of
from daemon.fleet.model import Answer
from daemon.fleet.problems import as_awaited
from daemon.fleet.services import ServiceTable
from daemon.fleet.snapshot import fleet_of
from tests.daemon.fleet.answers import Answers
from tests.support.debug_api import table

NO_FLAGS = SimpleNamespace(params={}, get_parameter_source=lambda _: None)
ALL = StatusOptions(command_line=NO_FLAGS, all_contexts=True, timeout=60, wait=True)


@pytest.fixture
def meshes():
    return {"prod": Answers(), "test": Answers(["east", "west", "south"])}


def fleet_with(meshes):
    answers = []
    for mesh, each in meshes.items():
        for name, status in each.statuses.items():
            status.replica.identity = f"{mesh}-{name}"
            answers.append(Answer(f"{mesh}-{name}", status, optional=True))
    return with_fixes(fleet_of(answers, ServiceTable()), ALL)


def test_two_healthy_meshes_that_share_names_are_ok(meshes, capsys):
    fleet = fleet_with(meshes)
    assert (fleet.problems, fleet.exit_status) == ([], 0)
    fleet_status.print_fleet(fleet)
    row = table(capsys.readouterr().out)[1]
    assert " ".join(row) == "prod-east east (prod-east) ok - ready ready no peer"


def test_a_fix_never_gets_the_context_of_a_namesake(meshes):
    meshes["test"].statuses["west"].replica.declared_drain.reason = "upgrade"
    fix = "Do:\n  kubectl delete peer west\n  kubectl --context west delete peer east"
    meshes["test"].statuses["east"].findings.add(level=pb.LEVEL_ERROR, reason="Wrong", fix=fix)
    reported, drained = fleet_with(meshes).problems
    assert drained.fix.endswith("  clustermesh-sync undrain west --context test-west")
    assert reported.fix.splitlines()[1:] == [
        "  kubectl --context test-east delete peer west",
        "  kubectl --context west delete peer east",
        "That is for the cluster west. If your context has another name, use that.",
    ]


def test_a_silent_context_does_not_take_the_name_of_a_cluster_that_answers():
    answers = [
        Answer("west", error=NoAnswerError("why")),
        Answer("gke", Answers().statuses["west"]),
    ]
    assert fleet_of(answers, ServiceTable()).contexts["west"] == "gke"


def test_a_second_context_of_a_cluster_adds_nothing_to_its_services():
    answers = Answers()
    for context in ("admin", "east"):
        answers.serve(context, "db", "NoEndpoints", ready=0)
    status = answers.statuses["east"]
    given = [Answer(each, status, optional=True) for each in ("kind-east", "kind-admin")]
    fleet = fleet_of(given, answers.table)
    (problem,) = fleet.problems
    assert (problem.cluster, problem.fix_from, problem.seen_by) == ("east", "east", ("east",))
    assert list(services_data(fleet, fleet.services)["services"][0]["contexts"]) == ["kind-east"]


def test_explain_shows_each_daemon_once_with_its_own_context():
    def answer(identity):
        verdict = pb.Step(level=pb.LEVEL_ERROR, reason="Wrong", fix="  kubectl get peers")
        replica = pb.Replica(cluster_name="east", identity=identity)
        return pb.ExplainServiceResponse(replica=replica, verdict=verdict)

    results = {"prod": answer("a"), "viewer": answer("a"), "test": answer("b")}
    journey = journey_of("shop", "db", results)
    complete_journey(journey, ALL)
    assert {context: each.verdict.fix for context, each in journey.answers.items()} == {
        "prod": "  kubectl --context prod get peers",
        "test": "  kubectl --context test get peers",
    }


def test_a_wait_is_not_failed_by_a_service_or_by_clusters_that_were_not_asked():
    answers = Answers()
    answers.serve("east", "db", "NoEndpoints", "west", ready=0)
    answers.link("east", "west").member.peers[1].pods = "unreachable"
    fleet = answers.fleet(["east"])
    awaited = as_awaited(fleet)
    assert (fleet.exit_status, awaited.exit_status, len(awaited.problems)) == (1, 0, 2)
    answers.statuses["east"].exporter_live = False
    assert as_awaited(answers.fleet(["east"])).exit_status == 1
