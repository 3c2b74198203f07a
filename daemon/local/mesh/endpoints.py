"""Finds the addresses at which peers reach this cluster's listener."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from clustermesh.formats.member import MAX_ENDPOINTS
from clustermesh.peers.etcd_config import join_host_port
from daemon.local.mesh.peer import MESH_SERVICE
from daemon.runtime.caches import Caches
from kube.cache.store import Origin
from kube.listeners import Listeners
from kube.mcs import DatedMeta
from kube.types import Model, Object, Resource


class _Port(Model, frozen=True):
    port: int
    node_port: int = 0


class _ServiceSpec(Model, frozen=True):
    type: str = "ClusterIP"
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    ports: tuple[_Port, ...] = ()


class _Ingress(Model, frozen=True):
    ip: str = ""
    hostname: str = ""


class _LoadBalancer(Model, frozen=True):
    ingress: tuple[_Ingress, ...] = ()


class _ServiceStatus(Model, frozen=True):
    load_balancer: _LoadBalancer = _LoadBalancer()


class MeshService(Object, frozen=True):
    """A Service with the fields that give its addresses, which `kube.types.Service` omits."""

    spec: _ServiceSpec = _ServiceSpec()
    status: _ServiceStatus = _ServiceStatus()


class _NodeAddress(Model, frozen=True):
    type: str
    address: str


class _NodeCondition(Model, frozen=True):
    type: str
    status: str


class _NodeStatus(Model, frozen=True):
    addresses: tuple[_NodeAddress, ...] = ()
    conditions: tuple[_NodeCondition, ...] = ()


class Node(Object, frozen=True):
    metadata: DatedMeta
    status: _NodeStatus = _NodeStatus()


MESH_SERVICES = Resource("v1", "services", MeshService)
NODES = Resource("v1", "nodes", Node)


def endpoints_of(service: MeshService, nodes: Iterable[Node]) -> tuple[str, ...]:
    """The Service's addresses as HOST:PORT. Only a NodePort Service needs the `nodes`."""
    spec = service.spec
    if not spec.ports or spec.cluster_ip in ("", "None"):
        return ()
    hosts, port = [spec.cluster_ip], spec.ports[0].port
    if spec.type == "LoadBalancer":
        hosts = sorted(each.ip or each.hostname for each in service.status.load_balancer.ingress)
    elif spec.type == "NodePort":
        hosts, port = list(_node_addresses(nodes, ":" in spec.cluster_ip)), spec.ports[0].node_port
    return tuple(join_host_port(host, port) for host in dict.fromkeys(hosts) if host)[
        :MAX_ENDPOINTS
    ]


def _node_addresses(nodes: Iterable[Node], ipv6: bool) -> Iterator[str]:
    """One address of each ready Node. The oldest come first, so that a new Node changes nothing."""
    for node in sorted(nodes, key=lambda n: (n.metadata.creation_timestamp, n.metadata.name)):
        ready = _NodeCondition("Ready", "True") in node.status.conditions
        usable = [
            each.address
            for kind in ("InternalIP", "ExternalIP")
            for each in node.status.addresses
            if each.type == kind and (":" in each.address) == ipv6
        ]
        if ready and not node.metadata.deletion_timestamp:
            yield from usable[:1]


class OwnEndpoints:
    """This cluster's present endpoints: those that are `given`, or else its Service's.

    `current` is None until they are known. `listeners` are called when it changes.
    """

    def __init__(self, caches: Caches, namespace: str, given: Sequence[str]) -> None:
        self.current: tuple[str, ...] | None = tuple(given) or None
        self.listeners: Listeners[[]] = Listeners()
        self._namespace = namespace
        if given:
            return
        self._services = caches.get(
            MESH_SERVICES, namespace=namespace, name=MESH_SERVICE, required=True
        )
        self._nodes = caches.get(NODES, on_demand=True)
        for cache in self._services, self._nodes:
            cache.handlers.append(self._object_changed)
            cache.state_listeners.append(self._update)

    def _object_changed(self, old: object, new: object, origin: Origin) -> None:
        if origin is Origin.LIST:
            return  # `state_listeners` are called once the whole listing is stored
        if not (isinstance(old, Node) and isinstance(new, Node) and _is_same(old, new)):
            self._update()

    def _update(self) -> None:
        service = self._services.get(self._namespace, MESH_SERVICE)
        if service and service.spec.type == "NodePort":
            self._nodes.wanted.set()
            if not self._nodes.served:
                return
        found = endpoints_of(service, self._nodes.objects.values()) if service else ()
        if found != self.current:
            self.current = found
            self.listeners.notify()


def _is_same(old: Node, new: Node) -> bool:
    deleted = old.metadata.deletion_timestamp, new.metadata.deletion_timestamp
    return old.status == new.status and deleted[0] == deleted[1]
