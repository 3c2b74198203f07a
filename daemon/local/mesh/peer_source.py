"""The `PeerSource` of a joined cluster: its Peer objects, and its config directory beside them."""

from clustermesh.peers.anchors import Anchors
from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.source import PeerList
from clustermesh.peers.tls import Credentials
from daemon.local import annotations
from daemon.local.mesh.admission import INVALID_NAME, Accepted, Refused
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.peer import IDENTITIES, IDENTITY
from daemon.local.mesh.peer_cache import PeerCache
from daemon.runtime.caches import Caches
from kube.cache.store import Origin
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import ENDPOINT_SLICES, EndpointSlice


class JoinedPeers:
    """Lists the Peers and the directory's files. A Peer wins over a file, unless it is refused.

    An absent or empty directory is normal here, so it cannot be told from one that is mounted
    wrongly. While it has no peer, a cluster has left only if it is known to have been a Peer. Its
    slices say so, which lets a restarted daemon know it too.
    """

    def __init__(self, caches: Caches, authority: LocalAuthority, directory: ConfigDir) -> None:
        self.authority = authority
        self.identity = caches.get(
            IDENTITIES,
            namespace=authority.namespace,
            name=IDENTITY,
            required=True,
            if_unavailable=lambda _: None,  # `status` and `doctor` report it
        )
        self.peers = PeerCache(caches, self._own)
        self.location = f"the Peers or {directory.location}"
        self._directory = directory
        self._were_members: set[str] = set()
        authority.listeners.append(self.peers.refresh)
        self.identity.handlers.append(lambda *_: self.peers.refresh())
        slices = caches.get(ENDPOINT_SLICES, annotations.TARGET_SLICES, required=True)
        slices.handlers.append(self._slice_changed)

    @property
    def is_starting(self) -> bool:
        """Whether the first answer about the Peers, or about this cluster, is still to come."""
        caches = self.peers.cache, self.identity, self.authority.cache
        return not all(each.synced.is_set() or each.failing for each in caches)

    def config_of(self, peer: Accepted) -> EtcdConfig:
        trusted = Anchors(peer.name, peer.authorities)
        return EtcdConfig(
            peer.targets, Credentials(self.authority.cert, self.authority.key, trusted)
        )

    def list_peers(self) -> PeerList:
        if self.is_starting:
            return PeerList(members=frozenset())
        files = self._directory.list_peers()
        members: dict[str, EtcdConfig | str] = {}
        fixes = {}
        for name, verdict in self.peers.verdicts.items():
            if accepted := self.peers.accepted.get(name):
                members[name] = self.config_of(accepted)
            elif name in files.peers:
                continue
            elif isinstance(verdict, Refused) and verdict.reason != INVALID_NAME:
                members[name], fixes[name] = f"its Peer is refused: {verdict.message}", verdict.fix
        self._were_members -= files.peers.keys()
        self._were_members |= members.keys() & self.peers.accepted.keys()
        names = files.names.union(self.peers.verdicts)
        return PeerList(
            files.peers | members,
            complete=self.peers.complete and files.complete,
            names=names,
            warnings=files.warnings if files.peers else files.warnings[:-1],
            members=frozenset(members),
            departed=frozenset(self._were_members - names if self.peers.complete else ()),
            fixes=fixes,
        )

    def _own(self) -> Accepted:
        authority = self.authority
        identity = self.identity.get(authority.namespace, IDENTITY)
        cluster_id = identity.data.number if identity else 0
        return Accepted(authority.cluster, cluster_id, authorities=authority.authorities)

    def _slice_changed(self, _old: object, new: EndpointSlice | None, _origin: Origin) -> None:
        if new and annotations.FROM_PEER in new.metadata.annotations:
            self._were_members.add(new.metadata.labels.get(SOURCE_CLUSTER_LABEL, ""))
