"""What `status` prints of a peer's Pod network and of a declared drain, given a daemon's health."""

from types import SimpleNamespace

import pytest

from daemon.cli.ask import fleet_status, status
from daemon.cli.ask.health import first_problem
from daemon.cli.fixes import Access
from daemon.debug import messages
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.model import Answer
from daemon.fleet.services import ServiceTable
from daemon.fleet.snapshot import fleet_of
from daemon.imports.filters.policy import NO_POLICY, Mode
from daemon.imports.health import ClusterHealth, PodNetwork, Reach


def answer(network=None, drain=None, mode=Mode.ACTIVE):
    """The status of east, whose one peer west has a healthy etcd."""
    health = ClusterHealth()
    health.set_pod_network("west", network)
    health.set_declared_drain("west", drain)
    view = SimpleNamespace(
        **dict.fromkeys(("problem", "config", "contact_at", "last_failure", "etcd_id")),
        **dict.fromkeys(("round_trip", "is_member", "member")),
        **dict.fromkeys(("cached", "endpoint", "revision", "failures")),
        name="west",
        state="ready",
        table=SimpleNamespace(services={}, records={}),
    )
    peers = SimpleNamespace(health=health, tables=lambda _: [])
    west = messages.cluster(peers, view, NO_POLICY._replace(mode=mode))
    replica = pb.Replica(cluster_name="east", role=pb.ROLE_LEADER)
    return pb.ListClustersResponse(replica=replica, clusters=[west])


@pytest.fixture(params=["one context", "several"])
def printed(request, capsys):
    def show(response):
        if request.param == "several":
            fleet_status.print_fleet(fleet_of([Answer("east", response)], ServiceTable()))
        else:
            status._print(response, Access())
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize(
    ("network", "words", "problem"),
    [
        (PodNetwork(Reach.REACHABLE, round_trip=0.00123), ["reachable (1.2ms)"], ""),
        (PodNetwork(), ["not probed", ": it has not been probed yet"], ""),
        (PodNetwork(cause="it gives no address"), ["not probed", ": it gives no address"], ""),
        (PodNetwork(Reach.NEVER_ANSWERED, "silence", "Open it."), ["WARN", "Fix: Open it."], ""),
        (
            PodNetwork(Reach.UNREACHABLE, "silence", "Route it.", 5.0, 0.2),
            ["FAIL", "PodsUnreachable: ", "west: ", "silence", "Fix: Route it."],
            "west (PodsUnreachable)",
        ),
    ],
)
def test_the_pods_are_shown_apart_from_etcd(printed, network, words, problem):
    text = printed(answer(network))
    assert [each for each in ["ready", *words] if each not in text] == []
    assert first_problem(answer(network)) == problem


def test_the_pods_of_a_blocked_peer_are_no_problem(printed):
    response = answer(PodNetwork(Reach.UNREACHABLE), drain="", mode=Mode.BLOCKED)
    assert first_problem(response) == ""
    assert "FAIL " not in printed(response)
    assert response.clusters[0].mode == "Blocked"


def test_a_declared_drain_says_where_it_is_ended(printed):
    response = answer(drain="")
    response.replica.declared_drain.reason = "new\x1bkernel"
    text = printed(response)
    assert "ready,drained" in text
    assert "has drained itself (no reason was given)" in text
    assert "clustermesh-sync undrain west" in text
    assert "has drained itself (new\\x1bkernel)" in text
