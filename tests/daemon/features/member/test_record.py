"""The member record, and the endpoints that go into it."""

from datetime import timedelta

import msgspec
import pytest

from clustermesh.formats.member import PeerView, decode_member, encode_member
from clustermesh.peers.authority import fingerprint, new_authority
from daemon.features.member.record import member_record
from daemon.local.mesh.admission import Accepted
from daemon.local.mesh.drain import Declaration, of_member
from daemon.local.mesh.endpoints import MeshService, Node, endpoints_of
from daemon.local.mesh.peer import DrainStatus, Peer, PeerStatus
from kube.mcs import DatedMeta


def peer(name, state=""):
    return Peer(DatedMeta(name), status=PeerStatus(state))


def test_readers_accept_the_record_whatever_the_peers_are_called_or_say():
    ca = new_authority("west", timedelta(days=1)).certificate
    peers = [peer("east"), peer("west", "Ready"), peer("bad.name"), peer("a", "é"), peer("b", "\n")]
    peers += [peer(f"refused-{number}", "x" * 300) for number in range(600)]
    record = member_record(
        "east", "1", (), peers, {"west": Accepted("west", 2, (), (ca,))}, Declaration()
    )
    views = decode_member(encode_member(record)).peers
    assert views["west"] == PeerView("Ready", (fingerprint(ca),))
    assert views["a"] == views["b"] == PeerView()
    assert views.keys().isdisjoint({"east", "bad.name"})


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("", ""),
        (" new\r\n kernel ", "new kernel"),
        ("für 100%41", "für 100%41"),
        ("\x1b[2J\u202e\ud800", "\\x1b[2J\\u202e?"),
        ("x" * 300, "x" * 300),
        ("保" * 256, "保" * 33 + "..."),
    ],
)
def test_any_reason_for_a_drain_reaches_the_peers(typed, shown):
    record = member_record("east", "1", (), [], {}, Declaration(typed, "7"))
    assert of_member(decode_member(encode_member(record))) == Declaration(shown, "7")


def test_a_drain_is_confirmed_only_once_applied_and_never_overfills_the_record():
    def views(applied, count):
        drain = DrainStatus(True, "", "7", applied, 12, ("n" * 127,) * 10)
        status = PeerStatus("ready", "reachable", drain)
        peers = [Peer(DatedMeta(f"peer-{number}"), status=status) for number in range(count)]
        record = member_record("east", "1", (), peers, {}, Declaration())
        return set(decode_member(encode_member(record)).peers.values())

    assert views(False, 1) == {PeerView("ready", (), "reachable")}
    assert views(True, 1) == {PeerView("ready", (), "reachable", True, "7", 12, ("n" * 127,) * 10)}
    assert views(True, 500) == {PeerView("ready", (), "reachable", True, "7", 12)}


def service(kind, address="10.96.0.9", ingress=()):
    spec = {"type": kind, "clusterIP": address, "ports": [{"port": 2379, "nodePort": 32379}]}
    status = {"loadBalancer": {"ingress": ingress}}
    return msgspec.convert({"metadata": {}, "spec": spec, "status": status}, MeshService)


def node(day, ready="True", **addresses):
    status = {
        "addresses": [{"type": kind, "address": each} for kind, each in addresses.items()],
        "conditions": [{"type": "Ready", "status": ready}],
    }
    metadata = {"name": f"node-{99 - day}", "creationTimestamp": f"2026-01-{day:02}T00:00:00Z"}
    return msgspec.convert({"metadata": metadata, "status": status}, Node)


NODES = [
    node(4, ExternalIP="192.0.2.4"),
    node(1, ExternalIP="192.0.2.1", InternalIP="10.0.0.1"),
    node(2, ready="Unknown", InternalIP="10.0.0.2"),
    node(3, InternalIP="fd00::3", Hostname="three"),
]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (service("ClusterIP"), ("10.96.0.9:2379",)),
        (service("ClusterIP", "None"), ()),
        (service("LoadBalancer"), ()),
        (
            service("LoadBalancer", ingress=[{"hostname": "lb.example"}, {"ip": "fd00::1"}, {}]),
            ("[fd00::1]:2379", "lb.example:2379"),
        ),
        (service("NodePort"), ("10.0.0.1:32379", "192.0.2.4:32379")),
        (service("NodePort", "fd00:96::9"), ("[fd00::3]:32379",)),
    ],
)
def test_each_type_of_service_gives_the_addresses_that_reach_it(found, expected):
    assert endpoints_of(found, NODES) == expected


def test_a_node_port_is_published_at_the_eight_oldest_nodes():
    nodes = [node(day, InternalIP=f"10.0.0.{day}") for day in range(20, 0, -1)]
    oldest = tuple(f"10.0.0.{day}:32379" for day in range(1, 9))
    assert endpoints_of(service("NodePort"), nodes) == oldest
