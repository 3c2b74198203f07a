"""The CA's state machine, alone and together with the plan of `rotate`. No server is involved."""

import itertools
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from clustermesh.peers.authority import fingerprint, issue, new_authority
from daemon.admin.mesh import rotation_plan as plan
from daemon.features.authority.rotation import Facts, Phase, phase_of, step
from daemon.local.mesh.ca_secret import DamagedError, Keys, Secret, decode_keys, encode_keys
from daemon.local.mesh.peer import (
    ROTATE_ANNOTATION,
    Identity,
    IdentityData,
    Peer,
    PeerSpec,
    PeerStatus,
)
from kube.mcs import DatedMeta
from kube.types import Condition, ObjectMeta


def new_ca():
    return new_authority("east", timedelta(days=1))


OLD, NEW = new_ca(), new_ca()
OLD_ID, NEW_ID = fingerprint(OLD.certificate), fingerprint(NEW.certificate)
STEADY, OFFERED = Keys(OLD), Keys(OLD, next=NEW)
RETIRING = Keys(NEW, previous=OLD.certificate)
EVERYTHING = Facts(may_create=True, requested=OLD_ID, trusts={}, overlap_ended=True)


@pytest.mark.parametrize(
    ("keys", "facts", "expected"),
    [
        (None, Facts(may_create=True), Keys(NEW)),
        (None, EVERYTHING._replace(may_create=False), None),
        (STEADY, EVERYTHING._replace(requested=""), None),
        (STEADY, Facts(requested=f" {OLD_ID.upper()}\n"), OFFERED),
        (Keys(NEW), EVERYTHING, None),
        (OFFERED, EVERYTHING._replace(trusts=None), None),
        (OFFERED, Facts(trusts={"west": [OLD_ID, NEW_ID], "north": [OLD_ID]}), None),
        (OFFERED, Facts(trusts={"west": []}), None),
        (OFFERED, Facts(trusts={"west": [OLD_ID, NEW_ID]}), RETIRING),
        (OFFERED, Facts(trusts={}), RETIRING),
        (OFFERED, Facts(trusts={"west": []}, expired=True), RETIRING),
        (RETIRING, Facts(requested=NEW_ID), None),
        (RETIRING, Facts(overlap_ended=True), Keys(NEW)),
    ],
)
def test_each_phase_ends_only_as_the_table_says(keys, facts, expected):
    assert step(keys, facts, lambda: NEW) == expected


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"ca.key": b""}, "ca.key"),
        ({"ca.key": NEW.key_pem}, "ca.key"),
        ({"ca.key": OLD.key_pem[:-60]}, "ca.key"),
        ({"ca.crt": OLD.key_pem}, "ca.crt"),
        ({"ca.crt": issue(OLD, "east", timedelta(days=1)).certificate_pem}, "ca.crt"),
        ({"next.key": NEW.key_pem}, "next.crt"),
        ({"previous.crt": b"\xff"}, "previous.crt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_entry_is_named_and_never_quoted(changes, named):
    data = encode_keys(STEADY) | changes
    with pytest.raises(DamagedError, match=rf"^{named} is not [-a-zA-Z'. ]+$"):
        decode_keys(data)
    assert "BEGIN" not in f"{Secret(ObjectMeta(), data)} {[Secret(ObjectMeta(), data)]} {STEADY}"


class Cluster:
    """What one cluster stores. Each actor below keeps nothing, as if it restarted at every step."""

    def __init__(self, name):
        self.name, self.keys, self.peers = name, Keys(new_ca()), {}
        self.identity, self.made = Identity(ObjectMeta()), 0
        self.publish()

    @property
    def member(self):
        return plan.Member(self.name, self.identity, dict(self.peers))

    def publish(self):
        signing = fingerprint(self.keys.signing.certificate)
        data = IdentityData(self.name, "1", "192.0.2.1:2379", self.keys.bundle, signing)
        self.identity = replace(self.identity, data=data)

    def take_a_step(self):
        trusts = {name: peer.status.trusts for name, peer in self.peers.items()}
        facts = Facts(requested=self.member.replacing, trusts=trusts, overlap_ended=True)
        if keys := step(self.keys, facts, new_ca):
            self.keys = decode_keys(encode_keys(keys))
            self.made += phase_of(keys) is Phase.OFFERED

    def annotate(self, value):
        annotations = {ROTATE_ANNOTATION: value} if value else {}
        self.identity = replace(self.identity, metadata=ObjectMeta(annotations=annotations))

    def trust(self, name, ca):
        peer = self.peers.get(name) or Peer(DatedMeta(name))
        self.peers[name] = replace(peer, spec=PeerSpec(ca=ca))

    def trusted(self, name):
        return plan.fingerprints(self.peers[name].spec.ca)


class Mesh(dict):
    def __init__(self, *names):
        super().__init__({name: Cluster(name) for name in names})
        for holder, other in self.pairs():
            holder.trust(other.name, other.identity.data.ca)

    def pairs(self):
        return itertools.permutations(self.values(), 2)

    def members(self, names=()):
        return [self[name].member for name in names or self]

    def write_statuses(self):
        for holder, other in self.pairs():
            status = PeerStatus(trusts=other.trusted(holder.name))
            holder.peers[other.name] = replace(holder.peers[other.name], status=status)

    def actors(self):
        own = [act for each in self.values() for act in (each.take_a_step, each.publish)]
        return [*own, self.write_statuses]

    def rotate(self, names=()):
        """Makes the one write that a new run would make first. Returns whether it ended the run."""
        members = self.members(names)
        assert not list(plan.obstacles(members))
        if starting := plan.to_start(members):
            self[starting[0].name].annotate(starting[0].authorities[0])
        elif write := next(plan.writes(members), None):
            self[write.holder.name].trust(write.peer.metadata.name, write.ca)
        elif plan.is_finished(members):
            first, *rest = (member for member in members if member.replacing)
            self[first.name].annotate(None)
            return not rest
        return False

    def run(self, names=(), order=()):
        """Lets the actors act in that order and then in turns. Returns whether `rotate` ended."""
        actors = [*self.actors(), lambda: self.rotate(names)]
        for act in [*(actors[each % len(actors)] for each in order), *actors * 20]:
            ended = act()
            for holder, other in self.pairs():
                assert fingerprint(other.keys.signing.certificate) in holder.trusted(other.name)
            if ended:
                return True
        return False


@settings(max_examples=15)
@given(st.lists(st.integers(0, 7), min_size=20, max_size=80))
def test_in_any_order_and_with_any_interruptions_each_ca_is_replaced_once_with_no_gap(order):
    mesh = Mesh("east", "west", "north")
    before = {name: each.identity.data.signing for name, each in mesh.items()}
    assert mesh.run(order=order)
    for holder, other in mesh.pairs():
        assert holder.trusted(other.name) == (other.identity.data.signing,) != (before[other.name],)
    assert [each.made for each in mesh.values()] == [1, 1, 1]


def test_a_member_that_was_not_given_holds_the_rotation_until_it_applies_the_peer():
    mesh, ours = Mesh("east", "west", "theirs"), ["east", "west"]
    assert not mesh.run(ours)
    members = mesh.members(ours)
    assert plan.needs_others(members)
    for member in members:
        assert plan.waiting_for(member) == plan.out_of_reach(member, members) == ["theirs"]
        mesh["theirs"].trust(member.name, plan.spec_to_hand_over(member, members).ca)
    assert mesh.run(ours)
    assert [each.made for each in mesh.values()] == [1, 1, 0]


def test_a_peer_that_gitops_manages_is_handed_over_and_not_written():
    mesh = Mesh("east", "west")
    meta = DatedMeta("east", labels={"kustomize.toolkit.fluxcd.io/name": "peers"})
    managed = mesh["west"].peers["east"] = replace(mesh["west"].peers["east"], metadata=meta)
    assert not mesh.run()
    assert mesh["west"].peers["east"].spec == managed.spec
    assert plan.out_of_reach(mesh["east"].member, mesh.members()) == ["west"]
    assert plan.needs_others(mesh.members())


def test_a_refused_peer_is_not_waited_for():
    mesh = Mesh("east", "west")
    assert not mesh.run(["east"])
    refused = PeerStatus(conditions=(Condition("Accepted", "False"),))
    mesh["east"].peers["west"] = replace(mesh["east"].peers["west"], status=refused)
    assert plan.waiting_for(mesh["east"].member) == []


def test_a_cluster_of_another_mesh_with_a_members_name_is_refused():
    ours, theirs = Mesh("east", "west"), Mesh("east", "west")
    mixed = [ours["east"].member, theirs["west"].member]
    assert [each.reason for each in plan.obstacles(mixed)] == ["WrongCA", "WrongCA"]
    twice = [ours["east"].member, theirs["east"].member]
    assert [each.reason for each in plan.obstacles(twice)] == ["SameName"]
