"""Each fault is one problem that names its cause and its cluster, however many clusters see it."""

import pytest

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import Silence
from tests.daemon.fleet.answers import Answers

OTHERS = "east", "north"


@pytest.fixture
def answers():
    return Answers()


def test_a_healthy_fleet_has_no_problem(answers):
    answers.serve("east", "db", drained=True, limited=True)
    fleet = answers.fleet()
    assert (fleet.problems, fleet.exit_status, fleet.services[0].has_problem) == ([], 0, False)


def test_a_cut_pod_network_is_blamed_on_the_cluster_that_is_cut_off(answers):
    for other in OTHERS:
        answers.fail_pods(other, "west")
        answers.fail_pods("west", other)
        for number in range(50):
            answers.serve(other, f"db-{number}", "FailedOver", "west", failed_over=True)
            answers.serve("west", f"db-{number}", "FailedOver", "east", failed_over=True)
    (problem,) = answers.fleet().problems
    assert (problem.reason, problem.cluster, problem.fails) == ("PodsUnreachable", "west", True)
    assert problem.message == (
        "east and north cannot reach the Pods of west, and west cannot reach the Pods of east and "
        "north; it affects 50 services"
    )


@pytest.mark.parametrize(
    ("links", "blamed"),
    [
        ([("east", "west")], "west"),
        ([("east", "west"), ("north", "west")], "west"),
        ([("east", "west"), ("east", "north")], "east"),
    ],
)
def test_cut_links_to_etcd_are_blamed_on_the_cluster_that_they_share(answers, links, blamed):
    for reader, peer in links:
        answers.fail_etcd(reader, peer, "PortClosed")
    assert answers.problems() == [("EtcdUnreachable", blamed)]


def test_a_dead_exporter_explains_its_links_and_its_unpublished_exports(answers):
    west = answers.statuses["west"]
    west.exporter_live = False
    west.findings.add(topic="export", level=pb.LEVEL_ERROR, reason="NoPublisher")
    for other in OTHERS:
        answers.fail_etcd(other, "west", "Unreachable")
    assert answers.problems() == [("ExporterDown", "west")]
    assert answers.fleet().exit_status == 1


@pytest.mark.parametrize("reason", ["HeartbeatStopped", "PortClosed"])
def test_the_peers_show_a_dead_exporter_in_a_cluster_that_is_not_asked(answers, reason):
    for other in OTHERS:
        answers.fail_etcd(other, "west", reason)
    assert answers.problems(OTHERS) == [("ExporterDown", "west")]


def test_an_exporter_that_one_peer_reads_is_not_dead(answers):
    answers.fail_etcd("east", "west", "PortClosed")
    assert answers.problems(OTHERS) == [("EtcdUnreachable", "west")]


def test_a_dead_daemon_comes_first_and_its_old_member_record_is_not_shown(answers):
    answers.silence("west", Silence.DOWN)
    answers.fail_pods("east", "north")
    fleet = answers.fleet()
    assert answers.problems() == [("DaemonDown", "west"), ("PodsUnreachable", "north")]
    assert (fleet.exit_status, ("west", "east") in fleet.links) == (2, False)


@pytest.mark.parametrize("asked", [None, OTHERS])
def test_a_one_way_peering_explains_the_refused_certificate(answers, asked):
    del answers.statuses["west"].clusters[0]
    del answers.link("north", "west").member.peers[0]
    answers.fail_etcd("east", "west", "ClientCertificateRejected")
    (problem,) = answers.fleet(asked).problems
    assert problem.message == "west has no peer east, so the peering is one-way"
    assert problem.fix.endswith("join --context west --context east")


def test_a_broken_link_is_found_in_a_member_record(answers):
    answers.link("east", "west").member.peers[1].pods = "unreachable"
    assert answers.problems(["east"]) == [("PodsUnreachable", "north")]


def test_a_drain_explains_a_failover_and_is_no_failure(answers):
    answers.statuses["west"].replica.declared_drain.reason = "upgrade"
    for other in OTHERS:
        answers.link(other, "west").mode = "Drained"
        answers.link(other, "west").declared_drain.reason = "upgrade"
        answers.serve(other, "db", "FailedOver", "west", failed_over=True, drained=True)
        answers.fail_pods(other, "east" if other == "north" else "north", "never answered")
    fleet = answers.fleet()
    assert fleet.problems[0].message == "west has drained itself (upgrade); it affects shop/db"
    assert fleet.exit_status == 0
    answers.serve("east", "web", "NoEndpoints", "west", ready=0)
    assert answers.problems()[:2] == [("NoEndpoints", "west"), ("Drained", "west")]


def test_the_links_to_a_blocked_peer_are_no_failure(answers):
    answers.link("east", "west").mode = "Blocked"
    answers.fail_etcd("east", "west", "Unreachable")
    assert (answers.problems(), answers.fleet().exit_status) == ([("Blocked", "west")], 0)
    answers.serve("east", "db", "NoEndpoints", "west", ready=0)
    assert (answers.problems(), answers.fleet().exit_status) == ([("Blocked", "west")], 1)


def test_a_services_cause_goes_before_its_symptom_in_another_cluster(answers):
    answers.serve("east", "db", "LastCluster", "west", last_cluster=True)
    answers.serve("north", "db", "PortConflict", "west", conflict=True)
    assert (answers.problems(), answers.fleet().exit_status) == ([("PortConflict", "west")], 1)


def test_many_services_with_one_problem_are_one_line_until_they_recover(answers):
    for number in range(10):
        answers.serve("east", f"db-{number}", "NoEndpoints", "west", ready=0)
    (problem,) = answers.fleet().problems
    assert (problem.services, problem.message[:20]) == (10, "shop/db-0 and 9 more")
    for number in range(8):
        answers.serve("east", f"db-{number}")
    assert [str(each.service) for each in answers.fleet().problems] == ["shop/db-8", "shop/db-9"]
