"""Watches the Peer objects, and keeps the verdict on each."""

from collections.abc import Callable, Mapping

import structlog

from daemon.local.mesh.admission import Accepted, Network, Refused, admit, in_use, own_networks
from daemon.local.mesh.peer import ACCEPTED, PEERS, Peer
from daemon.runtime.caches import Caches
from kube.cache.store import Origin
from kube.errors import ApiError
from kube.listeners import Listeners

log = structlog.get_logger()


class PeerCache:
    """The Peers, without this cluster's own entry. `listeners` are called when any field changes.

    `accepted` has the Peers to connect to and to trust. A Peer leaves it only by being deleted: one
    that is edited into a refusal keeps its last accepted form, and while the list is not `complete`
    nothing changes. `own` describes this cluster. Call `refresh` when its result changes.
    """

    def __init__(self, caches: Caches, own: Callable[[], Accepted]) -> None:
        self.cache = caches.get(PEERS, required=True, if_unavailable=_log_unavailable)
        self.cache.confirms_deletes = True
        self.verdicts: Mapping[str, Accepted | Refused] = {}
        self.accepted: Mapping[str, Accepted] = {}
        self.own_networks: tuple[Network, ...] = ()  # this cluster's Pod ranges
        self.complete = False
        self.listeners: Listeners[[]] = Listeners()
        self._own = own
        self._uids: dict[str, str] = {}
        self.cache.handlers.append(self._peer_changed)
        self.cache.unreadable_listeners.append(lambda _: self.refresh())
        self.cache.state_listeners.append(self.refresh)

    def refresh(self) -> None:
        """Judges all the Peers again."""
        before = self.verdicts, self.accepted, self.own_networks, self.complete
        self.complete = self.cache.served and not self.cache.denied
        if self.complete:
            self._judge()
        if before != (self.verdicts, self.accepted, self.own_networks, self.complete):
            self.listeners.notify()

    def _judge(self) -> None:
        own, peers = self._own(), self.cache.objects.values()
        # A Peer that was deleted and made again inherits nothing.
        uids = {peer.metadata.name: peer.metadata.uid for peer in peers}
        standing = {n: each for n, each in self.accepted.items() if uids.get(n) == self._uids[n]}
        verdicts = admit(peers, own, standing)
        self.accepted, self._uids = in_use(verdicts), uids
        self.own_networks = own_networks(peers, own, self.own_networks)
        for (_, name), unreadable in self.cache.unreadable.items():
            if name != own.name:
                fix = f"Correct that field:\n  kubectl edit peer {name}"
                message = f"it cannot be read: {unreadable.cause}"
                verdicts[name] = Refused("Unreadable", message, fix, self.accepted.get(name))
        self.verdicts = verdicts

    def _peer_changed(self, old: Peer | None, new: Peer | None, origin: Origin) -> None:
        if origin is Origin.LIST:
            return  # `state_listeners` are called once the whole listing is stored
        if old and new and (old.metadata.uid, old.spec) == (new.metadata.uid, new.spec):
            # A status says who wins a clash, so it matters only where it differs from our verdict.
            written = any((c.type, c.status) == (ACCEPTED, "True") for c in new.status.conditions)
            if written == isinstance(self.verdicts.get(new.metadata.name), Accepted):
                return
        self.refresh()


def _log_unavailable(error: ApiError) -> None:
    log.warning(
        "cannot list the Peers; those that are known stay as they are",
        error=str(error),
        fix="install the chart's CRDs, and let this account list and watch peers",
    )
