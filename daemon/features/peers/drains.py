"""Tells `ClusterHealth` which clusters have drained themselves, and reports how far we follow."""

import structlog
from msgspec.structs import replace

from clustermesh.formats.member import MAX_SPARED, Member
from daemon.imports.drains import DrainTracker
from daemon.imports.peers import Peers
from daemon.local.mesh import drain
from daemon.local.mesh.drain import Declaration
from daemon.local.mesh.peer import DrainStatus, Peer
from daemon.local.mesh.peer_source import JoinedPeers
from daemon.local.names import distinct_name
from daemon.local.services import LocalServices
from kube.cache.store import Origin
from kube.listeners import Listeners

log = structlog.get_logger()


class DeclaredDrains:
    """The last declaration of each joined cluster, this one too.

    A peer's comes from its member record, and ours from the identity ConfigMap. While that cannot
    be read, the declaration stays, and after a restart it comes from the Peer's status. Those
    caches are listed before any slice is written.

    `listeners` are called with a cluster whose `status_of` may have changed.
    """

    def __init__(
        self, joined: JoinedPeers, peers: Peers, local: LocalServices, tracker: DrainTracker
    ) -> None:
        self.listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self._joined = joined
        self._peers = peers
        self._local = local
        self._tracker = tracker
        self._own = joined.authority.cluster
        self._declared: dict[str, Declaration] = {}
        joined.peers.cache.handlers.append(self._peer_changed)
        joined.identity.handlers.append(lambda *_: self._read(self._own))
        joined.identity.state_listeners.append(lambda: self._read(self._own))
        peers.member_listeners.append(self._read)
        peers.cluster_listeners.append(self._read)
        tracker.listeners.append(self.listeners.notify)

    def status_of(self, peer: Peer) -> DrainStatus | None:
        """What the Peer's status should say. None for a cluster that has declared nothing."""
        name, before = peer.metadata.name, peer.status.drain
        if (declared := self._declared.get(name)) is None:
            return None
        status = DrainStatus(declared.reason is not None, declared.reason or "", declared.id)
        progress = self._tracker.of(name)
        if progress.pending:
            # A new leader syncs every Service again, which does not undo what was applied.
            return before if drain.of_status(before) == declared else status
        spared = sorted("/".join(distinct_name(self._local, each)) for each in progress.spared)
        if not status.drained:
            return replace(status, applied=True)
        named = tuple(spared[:MAX_SPARED])
        return replace(status, applied=True, spared_services=len(spared), spared=named)

    def _peer_changed(self, old: Peer | None, new: Peer | None, origin: Origin) -> None:
        changed = new or old
        assert changed is not None
        name = changed.metadata.name
        stored = _stored(new)
        if new is None and name != self._own:
            # Without the CRD no peer is removed, so no drain ends either.
            if self._joined.peers.cache.served:
                self._set(name, Declaration())
        # We may know more than an unchanged status does, or than one that we wrote a moment ago.
        elif new and origin is not Origin.WRITE and stored != _stored(old):
            self._set(name, self._current(name) or stored)

    def _read(self, cluster: str) -> None:
        if declared := self._current(cluster):
            self._set(cluster, declared)

    def _current(self, cluster: str) -> Declaration | None:
        """What the cluster says now, if that is known."""
        if cluster == self._own:
            return drain.of_identity(self._joined.identity, self._joined.authority.namespace)
        view = self._peers.views.get(cluster)
        if not (view and isinstance(view.member, Member) and self._has_peer(cluster)):
            return None
        # The record of an unhealthy peer may be old, so it can start a drain but not end one.
        return drain.of_member(view.member) if view.member.drain or not view.problem else None

    def _has_peer(self, cluster: str) -> bool:
        return self._joined.peers.cache.get("", cluster) is not None

    def _set(self, cluster: str, declared: Declaration) -> None:
        before = self._declared.pop(cluster, Declaration())
        if declared != Declaration():
            self._declared[cluster] = declared
        if declared.reason is not None and declared.reason != before.reason:
            log.info("a cluster has drained itself", cluster=cluster, reason=declared.reason)
        elif declared.reason is None and before.reason is not None:
            log.info("a cluster's own drain has ended", cluster=cluster)
        if declared != before:
            self._peers.health.set_declared_drain(cluster, declared.reason)
            self.listeners.notify(cluster)


def _stored(peer: Peer | None) -> Declaration:
    return drain.of_status(peer.status.drain if peer else None)
