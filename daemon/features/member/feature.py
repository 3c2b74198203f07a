"""Runs the listener for this cluster's Peers, and publishes the member record."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import structlog
from msgspec.structs import replace

from clustermesh.formats.member import encode_member, member_key
from clustermesh.listener.server import Listener
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.stats import Stats
from daemon.features.member import checks, metrics
from daemon.features.member.compaction import Compactor
from daemon.features.member.etcd_files import SERVER_FILE, renew_token
from daemon.features.member.record import member_record
from daemon.local.mesh import drain
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.endpoints import OwnEndpoints
from daemon.local.mesh.peer import IDENTITIES, IDENTITY, PEERS
from daemon.local.mesh.peer_cache import PeerCache
from daemon.local.own_pods import OwnPods, spread
from daemon.runtime.caches import Caches
from daemon.runtime.feature import WATCH, Feature, OptionalApi, Permission
from daemon.runtime.findings import INSTALL_CRDS
from daemon.runtime.serving.address import split_address
from daemon.runtime.serving.listen import listen
from kube.cache.store import Origin

log = structlog.get_logger()


class MemberFeature:
    """Serves this exporter's own etcd to peers, while `why_unready` finds nothing.

    The Pod is ready under the same condition, so its Service sends peers only to an open listener.
    """

    def __init__(
        self,
        caches: Caches,
        authority: LocalAuthority,
        peers: PeerCache,
        endpoints: OwnEndpoints,
        pods: OwnPods,
        desired: DesiredKeys,
        published: Stats,
        etcd: EtcdConfig,
        *,
        listen_address: str,
        compaction_period: float,
    ) -> None:
        self._authority = authority
        self._peers = peers
        self._identity = caches.get(IDENTITIES, namespace=authority.namespace, name=IDENTITY)
        self._endpoints = endpoints
        self._pods = pods
        self._desired = desired
        self._published = published
        self._socket = Path(etcd.targets[0].address)
        self._address = split_address(listen_address)
        self._listener = Listener(self._socket, authority.current)
        self._serving = self._knows_peers = False
        self._version = version("clustermesh-sync")
        self._key = member_key(desired.cluster).encode()
        desired.single_keys.append(self._key)
        peers.listeners.append(self._peers_changed)
        peers.cache.state_listeners.append(self._listing_ended)
        peers.cache.handlers.append(self._object_changed)
        self._identity.handlers.append(self._object_changed)
        self._identity.state_listeners.append(self._update_record)
        endpoints.listeners.append(self._update_record)
        pods.listeners.append(self._update_record)
        authority.listeners.append(self._update_serving)
        published.sync_listeners.append(self._update_serving)
        compactor = Compactor(etcd, compaction_period)
        self.feature = Feature(
            name="member",
            tasks={"listener": self._listen, "compaction": compactor.run},
            why_unready=self._why_unready,
            collectors=metrics.collectors(
                self._listener.stats, compactor, lambda: not any(self._why_unready())
            ),
            checks=[partial(checks.check, caches.client, authority)],
            permissions=[Permission("clustermesh-sync.dev", PEERS.plural, WATCH)],
            when_off="no peer can connect",
            api=OptionalApi(
                PEERS,
                "the Peer CRD is not installed",
                f"install it, which `helm upgrade` does not do:{INSTALL_CRDS}",
            ),
        )

    async def _listen(self) -> None:
        run = partial(self._listener.run, *self._address)
        await listen("--listen-address", str(self._address), run, optional=False)

    def _why_unready(self) -> Iterator[str]:
        yield from self._why_closed()
        if not self._listener.listening.is_set():
            yield f"it cannot listen at {self._address}; the log says why"

    def _why_closed(self) -> Iterator[str]:
        if not self._authority.ready.is_set():
            causes = (each.message for each in self._authority.problems())
            yield f"it has no certificate: {next(causes, 'the CA has not been read yet')}"
        if not self._knows_peers:
            yield "it has not been able to list the Peers"
        if not self._published.reachable:
            yield f"its etcd does not answer at {self._socket}"
        elif not self._published.in_sync.is_set():
            yield "its etcd does not have this cluster's current records"

    def _update_serving(self) -> None:
        cause = next(self._why_closed(), "")
        if self._serving == (not cause):
            return
        self._serving = not cause
        if cause:
            log.info("closed to peers", cause=cause)
        else:
            self._renew_token()
            log.info("open to peers")
        self._listener.set_serving(self._serving)

    def _renew_token(self) -> None:
        """Keeps an etcd that loses its data from coming back with the ID that peers see now."""
        try:
            renew_token(self._socket.parent)
        except (OSError, ValueError) as error:
            log.warning(
                "cannot give etcd's next start a new cluster token",
                file=str(self._socket.parent / SERVER_FILE),
                error=str(error),
                fix="start etcd with a new --initial-cluster-token whenever its data is empty",
            )

    def _listing_ended(self) -> None:
        # Without the CRD there are no Peers to admit. A denied listing hides some, and a replica
        # that knows none must not replace one that does.
        self._knows_peers |= not self._peers.cache.denied
        self._peers_changed()

    def _peers_changed(self) -> None:
        accepted = self._peers.accepted
        self._listener.set_peers({name: peer.authorities for name, peer in accepted.items()})
        self._update_record()
        self._update_serving()

    def _object_changed(self, _old: object, _new: object, origin: Origin) -> None:
        if origin is not Origin.LIST:  # `state_listeners` are called after a whole listing
            self._update_record()

    def _update_record(self) -> None:
        declared = drain.of_identity(self._identity, self._authority.namespace)
        if declared is None:  # a record without the drain would end it in every peer
            return
        record = member_record(
            self._desired.cluster,
            self._version,
            self._endpoints.current or (),
            self._peers.cache.objects.values(),
            self._peers.accepted,
            declared,
        )
        record = replace(record, probes=spread(self._pods.current))
        self._desired.set(self._key, encode_member(record))
