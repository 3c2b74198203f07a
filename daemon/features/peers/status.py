"""Writes each Peer's status, which `join`, `rotate`, `drain` and the exporter wait on."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from clustermesh.read.mesh import Mesh
from clustermesh.read.store.view import View
from daemon.features.peers.conditions import mismatches, own_status, refusal, status_of
from daemon.features.peers.drains import DeclaredDrains
from daemon.imports.peers import Peers
from daemon.local.mesh.admission import Refused
from daemon.local.mesh.drain import of_status
from daemon.local.mesh.peer import CONNECTED, PEERS, Peer, PeerStatus
from daemon.local.mesh.peer_source import JoinedPeers
from daemon.runtime.controller import Controller
from daemon.runtime.findings import Finding
from kube.errors import ApiError
from kube.events import Recorder
from kube.workqueue.urgency import Urgency

_BATCH_PERIOD = 0.5
# No event says that a failure's message has changed, or that the process has finished starting.
_POLL_PERIOD = 1.0
# A connected Peer that is only being read again, as after a restart, keeps its status this long.
_PATIENCE = 10.0
# No event says that a CRD has been upgraded, so a status that it cut short is written again.
_CRD_PERIOD = 10.0


class PeerStatusController:
    """Writes the status of each Peer, and its Events. Its keys are the Peers' names.

    `pruned` has the Peers of whose status the apiserver dropped fields, as an older CRD makes it.
    """

    def __init__(
        self,
        joined: JoinedPeers,
        mesh: Mesh,
        peers: Peers,
        drains: DeclaredDrains,
        events: Recorder,
    ) -> None:
        self._joined = joined
        self._mesh = mesh
        self._health = peers.health
        self._drains = drains
        self._events = events
        self._cache = joined.peers.cache
        self._own = joined.authority.cluster
        self._rereading_since: dict[str, float] = {}
        self.pruned: set[str] = set()
        self.controller = Controller(
            "peer-status",
            self._reconcile,
            self._names,
            workers=4,
            batch_period=_BATCH_PERIOD,
            peer_of=lambda name: name,
            reset=self._reset,
        )
        self.controller.watch(self._cache, lambda peer: [peer.metadata.name])
        self.controller.watch(joined.peers.listeners, self._names, urgency=Urgency.BATCHED)
        for listeners in (
            peers.cluster_listeners,
            peers.member_listeners,
            peers.health.network_listeners,
            drains.listeners,
        ):
            self.controller.watch(listeners, lambda name: [name], urgency=Urgency.BATCHED)

    def _names(self) -> list[str]:
        return [name for _, name in self._cache.objects]

    def _reset(self) -> None:
        self._rereading_since.clear()
        self.pruned.clear()

    async def _reconcile(self, name: str) -> None:
        peer = self._cache.get("", name)
        if peer is None or ("", name) in self._cache.unreadable or not self._joined.peers.complete:
            self._rereading_since.pop(name, None)
            self.pruned.discard(name)
            return
        view = self._view(name)
        if self._joined.is_starting or self._is_rereading(peer, view):
            self.controller.add_after(name, _POLL_PERIOD)
            return
        if view and view.failing:
            self.controller.add_after(name, _POLL_PERIOD, Urgency.BACKGROUND)
        if name == self._own:
            await self._write(peer, own_status(peer))
            return
        verdict = self._joined.peers.verdicts.get(name)
        pods = self._health.pod_network(name)
        if verdict and await self._write(peer, status_of(peer, verdict, view, self._own, pods)):
            for each in findings_about(self._joined, name, view):
                message = f"{each.message}. {each.fix}"
                self._events.warn(peer, each.reason, message, PEERS.group_version, name)

    def _view(self, name: str) -> View | None:
        """The peer's view, unless that still shows what an earlier spec gave."""
        accepted = self._joined.peers.accepted.get(name)
        if accepted and self._mesh.configs().get(name) == self._joined.config_of(accepted):
            return self._mesh.views[name]
        return None

    def _is_rereading(self, peer: Peer, view: View | None) -> bool:
        name, generation = peer.metadata.name, peer.metadata.generation
        was_connected = any(
            (each.type, each.status, each.observed_generation) == (CONNECTED, "True", generation)
            for each in peer.status.conditions
        )
        is_known = view and (view.failing or (view.member is not None and not view.problem))
        if is_known or not was_connected or name not in self._joined.peers.accepted:
            self._rereading_since.pop(name, None)
            return False
        now = time.monotonic()
        return now < self._rereading_since.setdefault(name, now) + _PATIENCE

    async def _write(self, peer: Peer, status: PeerStatus) -> bool:
        """Writes the status if it differs, with the cluster's drain. Says whether it changed."""
        name, status = peer.metadata.name, replace(status, drain=self._drains.status_of(peer))
        if status == peer.status:
            self.pruned.discard(name)
            return False
        try:
            written = await self._cache.patch(peer, replace(peer, status=status), "status")
        except ApiError as error:
            if not error.outdated:  # else the watch is about to bring the new version
                raise
            return False
        if (written.status.pods, written.status.drain) == (status.pods, status.drain):
            self.pruned.discard(name)
        else:
            self.pruned.add(name)
            self.controller.add_after(name, _CRD_PERIOD, Urgency.BACKGROUND)
        self._report_drain(peer, written.status)
        return written.status != peer.status

    def _report_drain(self, peer: Peer, status: PeerStatus) -> None:
        """Records an Event if the new status starts or ends a drain."""
        name, reason = peer.metadata.name, of_status(status.drain).reason
        if (reason is None) == (of_status(peer.status.drain).reason is None):
            return
        event = "Undrained", f"{name} has ended its own drain"
        if reason is not None:
            event = "Drained", f"{name} has drained itself: {reason or 'no reason was given'}"
        self._events.note(peer, *event, PEERS.group_version, name)


def findings_about(joined: JoinedPeers, name: str, view: View | None) -> Iterator[Finding]:
    """What is wrong with a Peer's spec."""
    if isinstance(verdict := joined.peers.verdicts.get(name), Refused):
        yield refusal(name, verdict)
    if view and not view.problem and (accepted := joined.peers.accepted.get(name)):
        yield from mismatches(accepted, view)
