"""The clusters, links, rows, changes and explanations that the model makes of the answers."""

from dataclasses import replace

import pytest

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.fleet.changes import cluster_changes, service_change
from daemon.fleet.clusters import clusters_of
from daemon.fleet.journey import journey_of
from daemon.fleet.model import Answer, Presence
from tests.daemon.fleet.answers import Answers


@pytest.fixture
def answers():
    return Answers()


def presences(fleet):
    return {each.name: each.presence for each in fleet.clusters}


def test_a_cluster_that_is_not_asked_has_the_links_of_its_member_record(answers):
    fleet = answers.fleet(["east"])
    assert presences(fleet)["west"] is Presence.NOT_ASKED
    told, hearsay = fleet.links["east", "west"], fleet.links["west", "north"]
    assert (told.etcd_round_trip, told.pods_round_trip) == (0.002, 0.001)
    assert (hearsay.etcd, hearsay.pods, hearsay.reported) == ("ready", "reachable", None)


@pytest.mark.parametrize("reason", [Silence.NOT_INSTALLED, Silence.EXPORTER_ONLY])
@pytest.mark.parametrize("optional", [False, True])
def test_an_exporter_only_cluster_is_shown_and_is_no_fault(reason, optional):
    answers = Answers(["east", "west"])
    answers.link("east", "west").member.peers[0].state = ""
    answers.silence("west", reason)
    fleet = answers.fleet(optional=optional)
    assert (presences(fleet)["west"], fleet.exit_status) == (Presence.EXPORTER_ONLY, 0)
    assert [each.name for each in fleet.importers] == ["east"]


def test_only_a_context_that_nobody_named_may_lack_a_daemon(answers):
    answers.silence("other", Silence.NOT_INSTALLED)
    found, named = (answers.fleet(["east", "other"], optional=each) for each in (True, False))
    assert (found.skipped, found.exit_status) == (["kind-other"], 0)
    assert (named.skipped, named.exit_status) == ([], 2)


def test_a_second_context_of_a_cluster_is_left_out_but_a_namesake_is_not(answers):
    first = Answer("admin", answers.statuses["east"], optional=True)
    namesake = Answers().statuses["east"]
    namesake.replica.identity = "another"
    found = clusters_of(
        [first, replace(first, context="viewer"), Answer("staging", namesake, optional=True)]
    )
    assert [each.name for each in found if each.answer] == ["east (admin)", "east (staging)"]


@pytest.mark.parametrize(
    ("context", "name"),
    [("gke_shop_west", "west"), ("westward", "westward"), ("west-to-north", "west-to-north")],
)
def test_a_silent_context_takes_a_peers_name_only_if_that_is_clear(answers, context, name):
    silent = Answer(context, error=NoAnswerError("why"))
    assert clusters_of([Answer("east", answers.statuses["east"]), silent])[1].name == name


def test_data_is_stale_once_it_is_old_or_its_daemon_is_gone(answers):
    answer = Answer("east", answers.statuses["east"], heard_at=100)
    cluster, gone = (clusters_of([replace(answer, error=e)])[0] for e in (None, NoAnswerError("")))
    assert (cluster.is_stale(101), cluster.is_stale(110), gone.is_stale(101)) == (False, True, True)


def test_a_ca_expires_once_however_many_trust_it(answers):
    for status in answers.statuses.values():
        status.expiries.add(what="CA", cluster="west").time.seconds = 900
    answers.statuses["east"].expiries.add(what="cache TTL", cluster="north").time.seconds = 60
    assert answers.fleet().expiries == [
        (60, "east", "east's cache of north"),
        (900, "west", "the CA of west"),
    ]


def test_an_update_replaces_only_its_own_row(answers):
    for name in ("web", "db"):
        answers.serve("east", name)
    db, web = answers.fleet().services
    (change,) = answers.serve("east", "web", "NoEndpoints", ready=0)
    assert answers.fleet().services[0] is db
    assert (web.cells["kind-east"].ready, answers.fleet().services[1].has_problem) == (1, True)
    assert service_change("east", change, 0).text == "shop/web has 0 ready, no endpoint (was 1)"
    answers.serve("east", "web", removed=True)
    assert (answers.fleet().services, answers.problems()) == ([db], [])


def test_a_change_of_a_link_is_told_once(answers):
    before = Answers().fleet()
    answers.fail_pods("east", "west")
    answers.fail_etcd("north", "west", "Unreachable")
    after = answers.fleet()
    assert [(each.cluster, each.text) for each in cluster_changes(before, after, 0)] == [
        ("east", "the Pods of west are unreachable"),
        ("north", "the etcd of west is stale"),
    ]
    assert list(cluster_changes(after, after, 0)) == []


def explained(importer, *steps):
    verdict = max(steps, key=lambda step: step.level)
    replica = pb.Replica(cluster_name=importer)
    return pb.ExplainServiceResponse(replica=replica, verdict=verdict, steps=steps)


def test_a_journey_starts_with_the_earliest_step_that_is_wrong():
    unread = pb.Step(topic="connected", level=pb.LEVEL_ERROR, reason="PortClosed", cluster="west")
    unsent = pb.Step(topic="export", level=pb.LEVEL_ERROR, reason="NoPublisher")
    silent = pb.Step(topic="record", level=pb.LEVEL_NOTE, reason="NoRecord", cluster="north")
    results = {
        "a": explained("east", unread, silent),
        "b": explained("west", unsent),
        "c": explained("north", pb.Step(level=pb.LEVEL_ERROR, reason="NoLocalService")),
        "d": NoAnswerError("why"),
    }
    journey = journey_of("shop", "db", results)
    assert (journey.verdict.reason, journey.found_in) == ("NoPublisher", "west")
    assert [leg[:3] for leg in journey.legs] == [("west", "east", unread)]
    assert (journey.absent, list(journey.errors)) == (["north"], ["d"])
