"""The nodes and instances that we store in Consul.

Later releases must still be able to read these names, IDs and meta keys.
"""

from typing import Any, NamedTuple, Self

import msgspec

from clustermesh.formats.validate import is_cluster_name, is_dns_label
from kube.cache.store import Name

NODE_PREFIX = "clustermesh-"
SOURCE_KEY, SOURCE = "external-source", "clustermesh-sync"
# Users filter on these keys, so no annotation may replace them.
IDENTIFYING_META = (SOURCE_KEY, "external-k8s-ns", "external-k8s-service", "publisher", "cluster")
MOST_META_PAIRS = 64  # Consul's limit

_MARK_PREFIX = "publisher-"
_ID_PREFIX = "clustermesh"
# A node needs an address. DNS never returns this one, since each instance has its own address.
_NODE_ADDRESS = "127.0.0.1"

Operation = dict[str, Any]


class Model(msgspec.Struct, frozen=True, rename="pascal"):
    """The base class for the JSON objects of Consul's API."""


class InstanceId(NamedTuple):
    """The ID of one of our instances. It names the owner, even if other fields were edited.

    `publisher` is the cluster whose daemon registered it, and `name` is the service name in Consul.
    """

    publisher: str
    namespace: str
    service: str
    name: str
    address: str

    def __str__(self) -> str:
        return "_".join((_ID_PREFIX, *self))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        prefix, *parts = text.split("_")
        if prefix != _ID_PREFIX or len(parts) != len(cls._fields):
            return None
        return cls(*parts) if all(map(is_dns_label, parts[:3])) else None

    @property
    def origin(self) -> Name:
        return self.namespace, self.service


class Weights(Model, frozen=True):
    passing: int = 1
    warning: int = 1


class Registration(Model, frozen=True, gc=False):
    """A service instance, as Consul's catalog stores it."""

    id: str = msgspec.field(name="ID")
    service: str
    address: str = ""
    port: int = 0
    tags: tuple[str, ...] | None = None
    meta: dict[str, str] | None = None
    weights: Weights | None = Weights()


class Instance(NamedTuple):
    """A registration and its health check, which share an ID. No `status` means no check."""

    registration: Registration
    status: str = ""
    output: str = ""


class Node(Model, frozen=True):
    """The Consul node of one source cluster. Publishers share it, each adding a meta key."""

    node: str
    address: str = ""
    meta: dict[str, str] | None = None
    id: str = msgspec.field(default="", name="ID")
    modify_index: int = 0

    @property
    def cluster(self) -> str:
        """The cluster that this node is named after; empty if the name is not in our format."""
        name = self.node.removeprefix(NODE_PREFIX)
        return name if name != self.node and is_cluster_name(name) else ""

    @property
    def publishers(self) -> set[str]:
        """The clusters whose daemons use this node."""
        marks = (key for key in self.meta or () if key.startswith(_MARK_PREFIX))
        return {mark.removeprefix(_MARK_PREFIX) for mark in marks}

    @property
    def is_synthetic(self) -> bool:
        """Whether clustermesh-sync made this node, as opposed to a real Consul agent."""
        return (self.meta or {}).get(SOURCE_KEY) == SOURCE

    def joined_by(self, publisher: str) -> Self:
        ours = {SOURCE_KEY: SOURCE, "cluster": self.cluster, _MARK_PREFIX + publisher: "true"}
        return msgspec.structs.replace(self, address=_NODE_ADDRESS, meta=(self.meta or {}) | ours)

    def left_by(self, publisher: str) -> Self:
        rest = {k: v for k, v in (self.meta or {}).items() if k != _MARK_PREFIX + publisher}
        return msgspec.structs.replace(self, meta=rest)


def node_name(cluster: str) -> str:
    return NODE_PREFIX + cluster


def write_node(node: Node, verb: str = "cas") -> Operation:
    """Builds a check-and-set operation, which fails if the node has changed since it was read."""
    return {"Node": {"Verb": verb, "Node": node}}


def write_instance(cluster: str, old: Instance | None, new: Instance | None) -> list[Operation]:
    """Builds the operations that register, update or deregister one instance.

    They must share a transaction, because Consul takes an instance without a check to be passing.
    """
    node = node_name(cluster)
    if new is None:
        assert old is not None
        target = {"ID": old.registration.id, "Service": old.registration.service}
        return [{"Service": {"Verb": "delete", "Node": node, "Service": target}}]
    registration = new.registration
    check = {
        "Node": node,
        "CheckID": registration.id,
        "Name": "Kubernetes readiness",
        "ServiceID": registration.id,
        "ServiceName": registration.service,
        "Status": new.status,
        "Output": new.output,
    }
    operations: list[Operation] = [{"Check": {"Verb": "set", "Check": check}}]
    if old is None or old.registration != registration:
        operations.insert(0, {"Service": {"Verb": "set", "Node": node, "Service": registration}})
    return operations
