"""What `join` and `doctor` make of the verdict that the daemon writes to a Peer's status."""

import pytest
from msgspec.structs import replace

from daemon.admin.mesh.join.pod_paths import is_settled
from daemon.cli.mesh.pod_paths import print_pod_paths
from daemon.cli.mesh.session import Report
from daemon.cli.options.mesh import MeshFlags
from daemon.features.peers.conditions import status_of
from daemon.imports.health import WITHOUT_PROBES, PodNetwork, Reach
from daemon.imports.reasons.pod_network import pod_network_finding, reported_pod_network
from daemon.local.mesh.admission import Accepted
from daemon.local.mesh.peer import Peer
from kube.mcs import DatedMeta

REACHABLE = PodNetwork(Reach.REACHABLE)
SILENT = PodNetwork(Reach.NEVER_ANSWERED, "nothing answers", "Add a route.")


def peer(name, network):
    bare = Peer(DatedMeta(name))
    return replace(bare, status=status_of(bare, Accepted(name, 2), None, "here", network))


@pytest.mark.parametrize(
    ("network", "settled"),
    [
        (REACHABLE, True),
        (WITHOUT_PROBES, True),
        (PodNetwork(), False),
        (PodNetwork(cause="its first probe has not ended"), False),
        (SILENT, False),
        (PodNetwork(Reach.UNREACHABLE, "they stopped", "Look:\n  kubectl get nodes"), False),
    ],
)
def test_the_status_keeps_the_finding_and_says_whether_to_wait(network, settled):
    assert reported_pod_network(peer("west", network)) == pod_network_finding("west", network)
    assert is_settled(peer("west", network)) == settled


def test_the_table_shows_each_direction_and_what_to_fix(capsys):
    east = {"west": peer("west", REACHABLE), "north": peer("north", REACHABLE)}
    report = Report(MeshFlags(context=["east", "west"]))
    print_pod_paths({"east": east, "west": {"east": peer("east", SILENT)}}, report)
    assert capsys.readouterr().out.splitlines() == [
        "",
        "PODS OF   TO east          TO west     TO north",
        "east      -                reachable   reachable",
        "west      never answered   -           no peer",
        "",
        "Warning: west to east: nothing answers.",
        "  Fix: Add a route.",
    ]
