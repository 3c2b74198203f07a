"""What `rotate` has yet to do, worked out from the clusters' public objects alone. No I/O.

The rotate annotation on a cluster's identity names the CA to replace. It stays until every given
cluster has finished, so a later run knows that it continues a rotation, and starts no other.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm

from clustermesh.peers.authority import fingerprint
from clustermesh.peers.tls import certificates_in
from daemon.admin.mesh.peers import spec_of
from daemon.local.mesh.peer import ACCEPTED, ROTATE_ANNOTATION, Identity, Peer, PeerSpec
from daemon.runtime.findings import CURRENT_CONTEXT, Finding, failure

# Argo CD and Flux would undo our write. Once the new CA signs, that would cut the cluster off.
_GITOPS_KEYS = ("argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/")


class Stage(Enum):
    """How far one cluster's rotation is. Each value says so to the user."""

    IDLE = "no rotation is under way"
    REQUESTED = "asked its exporters for a new CA"
    OFFERED = "has a new CA, which will sign once every peer trusts it"
    RETIRING = "the new CA signs"
    REPLACED = "has dropped the old CA"


class Member(NamedTuple):
    """A given cluster, as last read."""

    context: str
    identity: Identity
    peers: Mapping[str, Peer]

    @property
    def name(self) -> str:
        return self.identity.data.name

    @property
    def authorities(self) -> tuple[str, ...]:
        """The fingerprints of its CAs, oldest first."""
        return fingerprints(self.identity.data.ca)

    @property
    def replacing(self) -> str:
        return self.identity.metadata.annotations.get(ROTATE_ANNOTATION, "").strip().lower()

    @property
    def stage(self) -> Stage:
        authorities, signing = self.authorities, self.identity.data.signing
        if len(authorities) > 1:
            return Stage.OFFERED if signing == authorities[0] else Stage.RETIRING
        if not self.replacing:
            return Stage.IDLE
        return Stage.REQUESTED if self.replacing == signing else Stage.REPLACED


class Write(NamedTuple):
    """A Peer in the cluster `holder` that is to get the CAs of the cluster that it describes."""

    holder: Member
    peer: Peer
    ca: str


@lru_cache(maxsize=1024)  # every cluster has the same Peers, and they are read twice a second
def fingerprints(bundle: str) -> tuple[str, ...]:
    found = []
    for certificate in certificates_in(bundle.encode()):
        with suppress(ValueError, UnsupportedAlgorithm):  # a damaged key shows only now
            found.append(fingerprint(certificate))
    return tuple(found)


def is_from_git(peer: Peer) -> bool:
    meta = peer.metadata
    return any(key.startswith(_GITOPS_KEYS) for key in (*meta.labels, *meta.annotations))


def obstacles(members: Sequence[Member]) -> Iterator[Finding]:
    """The reasons to change nothing."""
    first: dict[str, Member] = {}
    for member in members:
        name = member.name
        if (other := first.setdefault(name, member)) is not member:
            message = f"the contexts {other.context} and {member.context} are both named {name}"
            yield failure("", "SameName", message, "Give the members of one mesh at a time.")
            continue
        for holder in members:
            peer = holder.peers.get(name) if holder.name != name else None
            known = {*member.authorities, member.replacing}
            if peer and known.isdisjoint(fingerprints(peer.spec.ca)):
                message = f"its Peer {name} has none of the CAs of the context {member.context}"
                fix = (
                    "If they are the same cluster, join them again first:\n"
                    f"  clustermesh-sync join --context {CURRENT_CONTEXT} "
                    f"--context {shlex.quote(member.context)}"
                )
                yield failure(holder.context, "WrongCA", message, fix)


def to_start(members: Sequence[Member]) -> list[Member]:
    """The clusters to annotate, each with the fingerprint of its oldest CA."""
    if any(member.replacing for member in members) and is_finished(members):
        return []  # a run was interrupted at its end, perhaps after it removed some annotations
    return [member for member in members if not member.replacing]


def writes(members: Sequence[Member]) -> Iterator[Write]:
    """The Peers that lack a cluster's new CA, or still have its old one."""
    for member in members:
        if member.stage not in (Stage.IDLE, Stage.REQUESTED):
            for holder in members:
                peer = holder.peers.get(member.name)
                stale = peer and set(fingerprints(peer.spec.ca)) != set(member.authorities)
                if peer and stale and not is_from_git(peer):
                    yield Write(holder, peer, member.identity.data.ca)


def is_finished(members: Sequence[Member]) -> bool:
    at_rest = all(member.stage in (Stage.IDLE, Stage.REPLACED) for member in members)
    return at_rest and not any(writes(members))


def waiting_for(member: Member) -> list[str]:
    """The peers that keep the cluster's new CA from signing."""
    if member.stage is not Stage.OFFERED:
        return []
    new = member.authorities[-1]
    return [name for name, peer in _accepted(member).items() if new not in peer.status.trusts]


def out_of_reach(member: Member, members: Sequence[Member]) -> list[str]:
    """The cluster's peers in which we cannot write its Peer."""
    writable = {
        holder.name
        for holder in members
        if (peer := holder.peers.get(member.name)) and not is_from_git(peer)
    }
    return [name for name in _accepted(member) if name not in writable]


def needs_others(members: Sequence[Member]) -> bool:
    """Whether all that is left waits for a Peer that someone else must apply."""
    return not any(writes(members)) and all(
        member.stage in (Stage.IDLE, Stage.REPLACED)
        or not set(waiting_for(member)).isdisjoint(out_of_reach(member, members))
        for member in members
    )


def spec_to_hand_over(member: Member, members: Sequence[Member]) -> PeerSpec:
    """The cluster's Peer. Only a Peer that exists can tell its Pod ranges."""
    listed = (holder.peers.get(member.name) for holder in (member, *members))
    ranges = next((peer.spec.pod_cidrs for peer in listed if peer and peer.spec.pod_cidrs), ())
    return spec_of(member.identity, ranges)


def _accepted(member: Member) -> dict[str, Peer]:
    return {
        name: peer
        for name, peer in sorted(member.peers.items())
        if name != member.name
        and not any((c.type, c.status) == (ACCEPTED, "False") for c in peer.status.conditions)
    }
