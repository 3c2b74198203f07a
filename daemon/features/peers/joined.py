"""Declares what `run --mesh` adds: the Peers' status, their findings and their permissions."""

from collections.abc import Iterator

from clustermesh.read.mesh import Mesh
from clustermesh.read.store.view import Cause
from daemon.features.peers.drains import DeclaredDrains
from daemon.features.peers.status import PeerStatusController, findings_about
from daemon.imports.decision import Reason
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.pod_ranges import PodRanges
from daemon.imports.peers import Peers
from daemon.imports.reasons.fixes import JOIN_ANOTHER
from daemon.local.mesh.handshake import diagnose
from daemon.local.mesh.peer import IDENTITY, PEERS
from daemon.local.mesh.peer_source import JoinedPeers
from daemon.runtime.feature import WATCH, Feature, Permission
from daemon.runtime.findings import INSTALL_CRDS, RUN_DOCTOR, Finding, about, failure, note, warning
from daemon.runtime.metrics import gauge
from kube.events import Recorder

_GROUP = "clustermesh-sync.dev"


def features(
    joined: JoinedPeers,
    mesh: Mesh,
    peers: Peers,
    drains: DeclaredDrains,
    guard: AddressGuard,
    events: Recorder,
    dry_run: bool,
) -> list[Feature]:
    """Builds the features, and tells the mesh and the guard what only Peers give them."""
    mesh.diagnose = diagnose
    joined.peers.listeners.append(lambda: guard.set_pod_ranges(_pod_ranges(joined)))
    status = None if dry_run else PeerStatusController(joined, mesh, peers, drains, events)
    secret = joined.authority.permission
    identity = Permission("", "configmaps", WATCH, IDENTITY, secret.namespace)
    of_peers = Feature(
        name="peers",
        controllers=[status.controller] if status else [],
        collectors=[
            gauge(
                "peers_unreadable",
                "1 while the Peers cannot be listed.",
                lambda: any(_list_problems(joined)),
            )
        ],
        problems=lambda: _problems(joined, peers, status),
        findings=lambda _: _list_problems(joined),
        permissions=[
            Permission(_GROUP, PEERS.plural, WATCH),
            Permission(_GROUP, f"{PEERS.plural}/status", ("patch",)),
        ],
    )
    of_ca = Feature(
        name="identity",
        problems=joined.authority.problems,
        expiries=joined.authority.expiries,
        permissions=[secret, identity],
    )
    return [of_peers, of_ca]


def _pod_ranges(joined: JoinedPeers) -> PodRanges:
    networks = {name: peer.networks for name, peer in joined.peers.accepted.items()}
    return PodRanges(networks | {joined.authority.cluster: joined.peers.own_networks})


def _list_problems(joined: JoinedPeers) -> Iterator[Finding]:
    cache, effect = joined.peers.cache, "so no peer is added or removed"
    if cache.denied:
        fix = "Upgrade the chart with mesh.enabled. This lists what is missing:" + RUN_DOCTOR
        yield failure("peers", "PeersUnreadable", f"we may not list and watch peers, {effect}", fix)
    elif cache.synced.is_set() and not cache.served:
        message = f"the Peer CRD is missing or is being deleted, {effect}"
        fix = f"Install it, and then apply the Peers at once:{INSTALL_CRDS}"
        yield failure("peers", "PeersUnreadable", message, fix)


def _problems(
    joined: JoinedPeers, peers: Peers, status: PeerStatusController | None
) -> Iterator[Finding]:
    yield from _list_problems(joined)
    if joined.peers.complete and not (peers.views or joined.peers.verdicts):
        yield note("peers", Reason.NO_PEERS, "this cluster has no Peer", JOIN_ANOTHER)
    if joined.identity.denied:
        message = f"we may not read the ConfigMap {IDENTITY}, so a Peer with our ID is not refused"
        yield warning("peers", "IdentityUnreadable", message, "See what is missing:" + RUN_DOCTOR)
    for name in sorted(joined.peers.verdicts):
        view = peers.views.get(name)
        if not (view and view.problem and view.problem.cause is Cause.REFUSED):  # it says so itself
            yield from findings_about(joined, name, view)
    if status and status.pruned:
        message = (
            "the Peer CRD is older than this daemon, so no cluster's own drain is confirmed, and a "
            "restart can forget it"
        )
        yield warning("peers", "PeerCRDOutdated", message, f"Helm upgrades no CRD:{INSTALL_CRDS}")
    for name, error in list(status.controller.errors.items())[:1] if status else ():
        message = f"cannot write its Peer's status, which `join` and others wait on: {error}"
        fix = "Check the permissions:" + RUN_DOCTOR
        yield about(name, warning("peer", "StatusNotWritten", message, fix))
