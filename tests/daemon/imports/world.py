"""`Imports` with no server: caches and views are fed by hand, and plans are carried out here."""

import time
from itertools import count

from msgspec.structs import replace

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.formats.steps import finish
from clustermesh.peers.config_dir import ConfigDir
from clustermesh.read.mesh import Mesh
from clustermesh.read.store.view_writer import ViewWriter
from daemon.features.slices.planner import Planner
from daemon.imports.drains import DrainTracker
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.policy import PeerPolicy, PeerPolicySpec
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.health import PodNetwork, Reach
from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.imports.settings import ImportSettings, OnOverlap
from daemon.local.annotations import GLOBAL, OTHER_SLICES
from daemon.local.endpoints import LocalEndpoints
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from kube.listeners import Listeners
from kube.reconciler import Verb
from kube.types import (
    ENDPOINT_SLICES,
    SERVICE_NAME_LABEL,
    Endpoint,
    EndpointPort,
    EndpointSlice,
    Namespace,
    ObjectMeta,
    Service,
    ServiceSpec,
)
from tests.support.mesh.encoded import HTTP, Table, service_value

NAME = ("shop", "foo")
HEADLESS = ServiceSpec(cluster_ip="None")


class World:
    """One global Service, `NAME`. `told` has the pairs that a controller would have queued."""

    def __init__(self, directory, clusters):
        caches = Caches(None)
        self.local = LocalServices(caches, True)
        mesh = Mesh(ConfigDir(directory, "local"), lambda _: True, cache_ttl=0, heartbeat_timeout=1)
        guard = AddressGuard(caches, OnOverlap.WARN)
        self.policies, terms = PolicyCache(caches), Listeners()
        self._peers, settings = Peers(mesh, terms), ImportSettings("here")
        inputs = self._peers, self.local, LocalEndpoints(caches), self.policies, guard
        self.imports = Imports(caches, *inputs, settings)
        self.health, self.drains = self._peers.health, DrainTracker(self._peers, self.imports)
        terms.append(lambda _: self.imports.reset())
        self.set_leading = terms.notify
        self.peers = {name: ViewWriter(name, mesh.listeners) for name in clusters}
        self.told = set()
        self.imports.listeners.append(lambda pair, _: self.told.add(pair))
        self.own_slices = caches.get(ENDPOINT_SLICES, OTHER_SLICES, on_demand=True)
        self.own_slices.served = True
        self.own_slices.state_listeners.notify()
        self._revisions = count(1)
        self.local.namespaces.observe(Namespace(self._meta("shop", namespace="")), deleted=False)
        for name, peer in self.peers.items():
            mesh.views[name] = peer.view
            peer.listed(Table(name, ClusterConfig(7)), 1)
            self.put(name, "10.1.0.1")
        self.annotate({GLOBAL: "true"})

    def put(self, cluster, *addresses, ports=("http",), name="foo"):
        backends = dict.fromkeys(addresses, dict.fromkeys(ports, HTTP["http"]))
        peer, value = self.peers[cluster], service_value(backends, name=name, cluster=cluster)
        peer.apply([finish(peer.view.table.decode(f"shop/{name}".encode(), value, None, False))], 1)

    def annotate(self, annotations, spec=HEADLESS, name="foo"):
        meta = self._meta(name, uid=name, annotations=annotations)
        self.local.services.observe(Service(meta, spec), deleted=False)

    def restart(self):
        """Starts a new term, in which no peer has answered yet."""
        self.set_leading(True)
        self.told.update(self.imports.reindex())

    def confirm(self):
        for peer in self.peers.values():
            peer.confirm(time.monotonic())

    def settle(self):
        while self.told:
            list(self.sync(min(self.told)))
        return self.ready()

    def run_locally(self, *addresses, ports=()):
        listed = tuple(EndpointPort(name, 8080) for name in ports)
        for family in ("IPv4", "IPv6"):
            meta = self._meta(family, labels={SERVICE_NAME_LABEL: "foo"})
            own = tuple(Endpoint((a,)) for a in addresses if (":" in a) == (family == "IPv6"))
            self.own_slices.observe(EndpointSlice(meta, family, own, listed), deleted=False)

    def set_policy(self, cluster, **spec):
        meta = self._meta(cluster, namespace="", generation=next(self._revisions))
        policy = PeerPolicy(meta, "", "", PeerPolicySpec(**spec))
        self.policies.cache.observe(policy, deleted=False)

    def annotate_slices(self, pair, changes):
        for each in list(self.imports.slices[pair]):
            notes = {k: v for k, v in (each.metadata.annotations | changes).items() if v}
            revision = str(next(self._revisions))
            meta = replace(each.metadata, annotations=notes, resource_version=revision)
            self.imports.slice_cache.observe(replace(each, metadata=meta), deleted=False)

    def set_reachable(self, cluster, reachable):
        reach = Reach.REACHABLE if reachable else Reach.UNREACHABLE
        self.health.set_pod_network(cluster, PodNetwork(reach))

    def sync(self, pair):
        """Makes the pair's writes. Yields after each."""
        self.told.discard(pair)
        self.imports.commit(pair.name)
        planner = Planner(self._peers, self.imports, 2)
        for write in planner.plan(pair, self.imports.decision_for(pair)):
            revision = str(next(self._revisions))
            name = write.slice.metadata.name or revision
            meta = replace(write.slice.metadata, name=name, uid=name, resource_version=revision)
            written = replace(write.slice, metadata=meta)
            self.imports.slice_cache.observe(written, deleted=write.verb is Verb.DELETE)
            yield
        self.imports.commit(pair.name)

    def ready(self):
        """The addresses that DNS would give."""
        return {e.addresses[0] for e in self._endpoints() if e.conditions.ready is not False}

    def serving(self):
        """The addresses to which kube-proxy leaves its UDP flows."""
        return {e.addresses[0] for e in self._endpoints() if e.conditions.serving is not False}

    def _endpoints(self):
        slices = (*self.own_slices.objects.values(), *self.imports.slice_cache.objects.values())
        return (endpoint for each in slices for endpoint in each.endpoints)

    def _meta(self, name, namespace="shop", **fields):
        return ObjectMeta(name, namespace, resource_version=str(next(self._revisions)), **fields)
