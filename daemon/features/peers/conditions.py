"""Computes a Peer's status, and what there is to warn of, from its verdict and view. No I/O."""

from collections.abc import Iterator

from msgspec.structs import replace

from clustermesh.formats.member import Member, PeerView
from clustermesh.formats.validate import is_cluster_name
from clustermesh.peers.config_file import ConfigError, parse_endpoint
from clustermesh.read.store.state import State
from clustermesh.read.store.view import Cause, View
from daemon.imports.health import PodNetwork, Reach
from daemon.imports.reasons.fixes import copy_peer, join_both, problem_fix
from daemon.imports.reasons.pod_network import pod_network_finding
from daemon.local.mesh.admission import Accepted, Refused, parse
from daemon.local.mesh.peer import (
    ACCEPTED,
    CONNECTED,
    MUTUAL,
    OWN_ENTRY,
    PODS_REACHABLE,
    DrainStatus,
    Peer,
    PeerStatus,
    Seen,
)
from daemon.runtime.findings import Finding, about, failure, safe, some, warning
from kube.conditions import Verdict, conditions

_TYPES = ACCEPTED, CONNECTED, MUTUAL, PODS_REACHABLE
_NOT_CONNECTED: Verdict = "Unknown", "NotConnected", "only its member record can tell"


def status_of(
    peer: Peer, verdict: Accepted | Refused, view: View | None, own: str, pods: PodNetwork
) -> PeerStatus:
    """The status of another cluster's Peer. `view` is None until its present spec is being read."""
    accepted: Verdict = True, "Accepted", "it is valid, and clashes with no other Peer"
    in_use = verdict if isinstance(verdict, Accepted) else verdict.kept
    if isinstance(verdict, Refused):
        accepted = _failed(refusal(peer.metadata.name, verdict))
    state = str(view.state if view else State.CONNECTING)
    connected: Verdict = False, Cause.SYNCING, "connecting"
    if in_use is None:
        state, connected = "refused", (False, Cause.REFUSED, accepted[2])
    elif view and view.problem:
        fix = problem_fix(view.problem, view.name, is_member=True) if view.failing else ""
        connected = False, view.problem.cause, _with_fix(view.problem.message, fix)
    elif view:
        message = f"its records are read from {view.endpoint}"
        connected = True, "Connected", message
        if odd := next(mismatches(in_use, view), None):
            connected = True, odd.reason, _with_fix(f"{message}, but {odd.message}", odd.fix)
    member = view.member if view and in_use else None
    verdicts = {ACCEPTED: accepted, CONNECTED: connected}
    verdicts[MUTUAL] = _mutual(peer.metadata.name, member, own)
    verdicts[PODS_REACHABLE] = _pods_reachable(peer.metadata.name, pods)
    # The version and the peers stay as last known. Commands act on the rest, so that goes.
    status = replace(
        _with_conditions(peer, verdicts), state=state, pods=str(pods.reach), trusts=(), seen=None
    )
    if not isinstance(member, Member):
        return status
    return replace(
        status,
        version=member.version,
        peers=tuple(sorted(filter(is_cluster_name, member.peers))),
        trusts=member.peers[own].trusts if own in member.peers else (),
        seen=_seen(member.peers[own]) if own in member.peers else None,
    )


def own_status(peer: Peer) -> PeerStatus:
    """The status of this cluster's own entry."""
    name = peer.metadata.name
    accepted: Verdict = True, "OwnCluster", "this is this cluster, so only spec.podCIDRs is used"
    if isinstance(parsed := parse(name, peer.spec), Refused):
        accepted = _failed(refusal(name, parsed))
    conditions = _with_conditions(peer, {ACCEPTED: accepted}).conditions
    return PeerStatus(OWN_ENTRY, conditions=conditions)


def refusal(name: str, verdict: Refused) -> Finding:
    kept = "; its last accepted form stays in use until a restart" if verdict.kept else ""
    return about(name, failure("peer", verdict.reason, verdict.message + kept, verdict.fix))


def mismatches(peer: Accepted, view: View) -> Iterator[Finding]:
    """Where a connected cluster says something else about itself than its Peer does."""
    name, member = peer.name, view.member
    if view.config and view.config.id != peer.cluster_id:
        message = f"its ID is {view.config.id}, and spec.clusterID is {peer.cluster_id}"
        yield about(name, warning("peer", "IDMismatch", message, copy_peer(name)))
    if isinstance(member, Member) and member.endpoints:
        listed = set(map(_address, member.endpoints))
        if gone := [str(each) for each in peer.targets if (each.address, each.port) not in listed]:
            message = (
                f"it gives its endpoints as {', '.join(member.endpoints)}, without {some(gone)}, "
                "so the next connection may fail"
            )
            yield about(name, warning("peer", "EndpointsChanged", message, copy_peer(name)))


def _address(endpoint: str) -> tuple[str, int] | None:
    try:
        return parse_endpoint(endpoint.strip(), tls_by_default=True)[:2]
    except ConfigError:
        return None


def _mutual(name: str, member: Member | str | None, own: str) -> Verdict:
    if member is None:
        return _NOT_CONNECTED
    if isinstance(member, str):
        fix = f"Its endpoints are not affected. If this lasts, read the exporter's log in {name}."
        return "Unknown", "NoMemberRecord", _with_fix(f"of its member record, {member}", fix)
    if (seen := member.peers.get(own)) is None:
        return False, "NoPeerThere", _with_fix(f"{name} has no Peer named {own}", join_both(name))
    if seen.state == State.READY:
        return True, "Mutual", f"{name} reads this cluster"
    message = f"{name} shows this cluster as {seen.state or 'not read by any daemon'}"
    return (
        False,
        "NotReadThere",
        _with_fix(message, f"In {name}, see why:\n  kubectl --context {name} describe peer {own}"),
    )


def _pods_reachable(name: str, network: PodNetwork) -> Verdict:
    found = pod_network_finding(name, network)
    message = _with_fix(found.message, found.fix)
    if network.reach is Reach.NOT_PROBED:
        return "Unknown", found.reason, message
    return network.reach is Reach.REACHABLE, found.reason, message


def _seen(view: PeerView) -> Seen:
    if not (view.drained or view.drain_id):
        return Seen(view.pods)
    drain = DrainStatus(view.drained, "", view.drain_id, True, view.spared_services, view.spared)
    return Seen(view.pods, drain)


def _with_conditions(peer: Peer, verdicts: dict[str, Verdict]) -> PeerStatus:
    before, generation = peer.status.conditions, peer.metadata.generation
    now = conditions(verdicts, before, owned=_TYPES, generation=generation)
    return replace(peer.status, conditions=now)


def _failed(finding: Finding) -> Verdict:
    return False, finding.reason, _with_fix(finding.message, finding.fix)


def _with_fix(message: str, fix: str) -> str:
    """A condition's message: the cause on its first line, and the fix after that.

    The cause is escaped, or a peer's text with a line break in it would be printed as a fix.
    """
    return f"{safe(message)}.\n{fix}" if fix else safe(message)
