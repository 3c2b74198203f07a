"""The read-only interface through which features see the remote clusters."""

import time
from collections.abc import Callable, Mapping

from clustermesh.read.mesh import Mesh
from clustermesh.read.store.table import Table
from clustermesh.read.store.view import View
from daemon.imports.health import ClusterHealth
from kube.cache.store import Name
from kube.listeners import Listeners
from kube.workqueue.urgency import Urgency

# Called with the peer, the name of the record that has changed, and how urgent the change is.
RecordListeners = Listeners[str, Name, Urgency]


class Peers:
    """What this process knows of each peer, and the events that say when that changes.

    `views` holds each peer's Services. `export_views` holds its Multi-Cluster Services exports,
    and is empty unless those are read. Each of the two has its own listeners:

    - `record_listeners` and `export_listeners` are called when one record changes.
    - `cluster_listeners` and `export_cluster_listeners` are called with a peer that was added or
      removed, or whose state has changed. That can affect all of its records.

    `removal_listeners` are called when `is_removed` may have become true for more clusters, and
    `member_listeners` with a peer whose member record has changed. `health` has what the probes
    find, and the drains that clusters declare.
    """

    def __init__(self, mesh: Mesh, term_listeners: Listeners[bool]) -> None:
        self.views: Mapping[str, View] = mesh.views
        self.export_views: Mapping[str, View] = mesh.export_views
        self.location = mesh.source.location  # where the peers are configured, for messages
        self.record_listeners = _relay_records(mesh.listeners.service)
        self.export_listeners = _relay_records(mesh.export_listeners.service)
        self.cluster_listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self.export_cluster_listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self.removal_listeners: Listeners[[]] = Listeners()
        self.member_listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self.health = ClusterHealth()
        self._mesh = mesh
        self._leading_since = 0.0
        mesh.listeners.cluster.append(self.cluster_listeners.notify)
        mesh.export_listeners.cluster.append(self.export_cluster_listeners.notify)
        mesh.listeners.member.append(self.member_listeners.notify)
        mesh.listeners.peer_list.append(self.removal_listeners.notify)
        term_listeners.append(self._term_changed)

    @property
    def has_peer_objects(self) -> bool:
        """Whether Peer objects are read too. Having no peer is then no fault."""
        return self._mesh.peer_list.members is not None

    def was_member(self, cluster: str) -> bool:
        """Whether the cluster had a Peer object, which has been deleted."""
        return cluster in self._mesh.peer_list.departed

    def is_removed(self, cluster: str) -> bool:
        """Whether the cluster is known not to be a peer."""
        return self._mesh.is_removed(cluster)

    def is_proved(self, view: View) -> bool:
        """Whether the view is complete, so that a record which it lacks counts as deleted.

        A new leader trusts no view until the peer has confirmed it again, because the last leader
        may have written something newer.
        """
        return view.is_proved(self._leading_since)

    def tables(self, cluster: str) -> list[Table]:
        """The table of a peer's Services, and that of its exports if they are read."""
        return self._mesh.tables(cluster)

    def _term_changed(self, leading: bool) -> None:
        self._leading_since = time.monotonic() if leading else 0.0
        if leading:
            self._mesh.prove_again()


def _relay_records(callbacks: list[Callable[[str, Name, bool], None]]) -> RecordListeners:
    """Returns listeners that receive the mesh's record events, with an urgency for each."""
    listeners: RecordListeners = Listeners(
        urgency_of=lambda _cluster, _name, urgency: urgency,
        peer_of=lambda cluster, _name, _urgency: cluster,
    )
    callbacks.append(
        lambda cluster, name, live: listeners.notify(cluster, name, Urgency.of_remote_change(live))
    )
    return listeners
