"""Checks the Peer objects: each one's spec, its listener, and what the daemon reports of it.

No command reads the CA's key, so doctor has no certificate with which to read a peer's records.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clustermesh.peers.etcd_config import Target
from clustermesh.peers.tls import certificates_in
from daemon.diagnostics.cilium import USUAL_NAMESPACE
from daemon.diagnostics.doctor.steps import Fault
from daemon.imports.health import Reach
from daemon.imports.reasons.fixes import JOIN_ANOTHER, problem_fix
from daemon.imports.reasons.pod_network import reported_pod_network
from daemon.local.mesh.admission import Accepted, Refused, admit
from daemon.local.mesh.handshake import shake_hands
from daemon.local.mesh.peer import (
    CONNECTED,
    IDENTITIES,
    IDENTITY,
    MUTUAL,
    OWN_ENTRY,
    PEERS,
    IdentityData,
    Peer,
)
from daemon.runtime.findings import INSTALL_CRDS, Finding, failure, ok, warning
from kube.api.client import Client
from kube.errors import ApiError


class Members(NamedTuple):
    """This cluster's Peers and identity, and the findings about reading them."""

    peers: Sequence[Peer] = ()
    own: Accepted = Accepted("", 0)
    findings: Sequence[Finding] = ()


async def read_members(client: Client, cluster: str | None, namespace: str | None) -> Members:
    """Reads the Peers, and this cluster's identity from the chart's namespace."""
    try:
        peers, _ = await client.list_all(PEERS)
    except ApiError as error:
        fix = "check that the daemon, and you, may list peers"
        if error.code == 404:
            fix = f"install the Peer CRD:{INSTALL_CRDS}"
        found = failure("peers", Fault.PEERS_UNREADABLE, f"cannot list the Peers: {error}", fix)
        return Members(findings=[found])
    identity, found = await _read_identity(client, namespace)
    listed = next((each.metadata.name for each in peers if each.status.state == OWN_ENTRY), "")
    authorities = tuple(certificates_in(identity.ca.encode()))
    own = Accepted(cluster or identity.name or listed, identity.number, authorities=authorities)
    count = sum(each.metadata.name != own.name for each in peers)
    none = warning("peers", Fault.NO_PEERS, "this cluster has no Peer", JOIN_ANOTHER)
    return Members(peers, own, [found, ok("peers", f"Peer objects: {count}") if count else none])


async def check_members(
    members: Members, timeout: float, stagger: float = 0
) -> dict[str, list[Finding]]:
    """The findings about each Peer but this cluster's own entry, by name."""
    verdicts = admit(members.peers, members.own)
    peers = [each for each in members.peers if each.metadata.name in verdicts]
    checks = {}
    async with asyncio.TaskGroup() as group:
        for peer in peers:
            name = peer.metadata.name
            checks[name] = group.create_task(_check(peer, verdicts[name], timeout))
            await asyncio.sleep(stagger)
    return {name: check.result() for name, check in checks.items()}


async def _read_identity(client: Client, namespace: str | None) -> tuple[IdentityData, Finding]:
    why = "it does not exist"
    for each in [namespace] if namespace else [client.credentials.namespace, USUAL_NAMESPACE]:
        try:
            # The daemon's account may list this ConfigMap, but not get it.
            found, _ = await client.list_all(IDENTITIES, each, fields=f"metadata.name={IDENTITY}")
            identity = next(iter(found), None)
        except ApiError as error:
            identity, why = None, str(error)
        if identity and (data := identity.data).ca:
            at = data.endpoints or "no address yet"
            return data, ok("identity", f"{data.name}, with the ID {data.cluster_id}, at {at}")
        if identity:
            why = "no exporter has put this cluster's CA in it"
    message = f"cannot use the ConfigMap {IDENTITY}: {why}"
    fix = "check mesh.enabled in the chart and the exporter's log, or pass --lease-namespace"
    return IdentityData(), warning("identity", Fault.NO_IDENTITY, message, fix)


async def _check(peer: Peer, verdict: Accepted | Refused, timeout: float) -> list[Finding]:
    if isinstance(verdict, Refused):
        return [failure("peer", verdict.reason, verdict.message, verdict.fix)]
    dialled = await asyncio.gather(*(_dial(verdict, each, timeout) for each in verdict.targets))
    reported = list(_reported(peer))
    # The daemon needs only one endpoint, and may have a route to it that this machine lacks.
    if not all(each.is_problem for each in dialled) or not reported[0].is_problem:
        dialled = [
            warning(each.subject, each.reason, f"from here, {each.message}", each.fix)
            if each.is_problem
            else each
            for each in dialled
        ]
    return [
        ok("peer", f"it is accepted, with the ID {verdict.cluster_id}"),
        *dialled,
        *reported,
        *_pods(peer),
    ]


async def _dial(peer: Accepted, target: Target, timeout: float) -> Finding:
    if problem := await shake_hands(target, peer.authorities, timeout):
        fix = problem_fix(problem, peer.name, is_member=True)
        return failure("tls", problem.cause, problem.message, fix)
    return ok("tls", f"{target} has a valid certificate from a CA in spec.ca")


def _pods(peer: Peer) -> Iterator[Finding]:
    """The daemons' verdicts on the path between the Pods, both ways. Doctor probes nothing."""
    if found := reported_pod_network(peer):
        yield found
    if (seen := peer.status.seen) and seen.pods in (Reach.UNREACHABLE, Reach.NEVER_ANSWERED):
        name = peer.metadata.name
        message = f"its verdict on this cluster's Pods is: {seen.pods}"
        fix = f"see why:\n  clustermesh-sync status --context {name}"
        yield warning("pods", "PodsNotReachedFromThere", message, fix)


def _reported(peer: Peer) -> Iterator[Finding]:
    """What the daemon says of reading the peer, and then of being read by it."""
    current = {
        each.type: each
        for each in peer.status.conditions
        if each.observed_generation == peer.metadata.generation
    }
    if (connected := current.get(CONNECTED)) is None:
        fix = "check that the daemon runs with --mesh, and may patch peers/status"
        yield failure("connected", Fault.NOT_REPORTED, "no daemon has reported on it", fix)
        return
    reported = [("connected", connected, failure)]
    if connected.status == "True" and MUTUAL in current:
        reported.append(("mutual", current[MUTUAL], warning))
    for subject, condition, report in reported:
        message, _, fix = condition.message.partition("\n")
        if condition.status == "True" and not fix:
            yield ok(subject, message)
        else:
            level = warning if condition.status == "True" else report
            yield level(subject, condition.reason, message, fix)
