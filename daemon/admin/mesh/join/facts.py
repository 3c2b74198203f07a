"""What a plan is made from: the user's request, and the facts of each cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from daemon.admin.mesh.peers import USUAL_NAMESPACE
from daemon.diagnostics.cilium import CiliumConfig
from daemon.local.mesh.admission import Network
from daemon.local.mesh.peer import Identity, Peer
from kube.types import Object, Resource

Values = dict[str, Any]  # of the chart


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Untyped(Object, frozen=True):
    """An object of which we read only a few fields, such as a Node."""

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


CONFIG_MAPS = Resource("v1", "configmaps", ConfigMap)


class Chart(NamedTuple):
    """The chart that ships in this package."""

    version: str
    defaults: Values


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of `join`. The mappings are by context."""

    names: Mapping[str, str] = field(default_factory=dict)
    ids: Mapping[str, int] = field(default_factory=dict)
    pod_cidrs: Mapping[str, tuple[Network, ...]] = field(default_factory=dict)
    image: Mapping[str, str] = field(default_factory=dict)  # repository, tag and digest
    etcd_image: str = ""
    service_type: str = ""
    clusterset: tuple[Network, ...] | None = None  # None picks a range, and () makes none
    dry_run: bool = False
    for_git: bool = False  # the plan will only be printed, for another tool to apply


class Release(NamedTuple):
    """The latest revision of a Helm release."""

    name: str
    revision: int
    status: str
    chart: str  # its name and version, such as clustermesh-sync-0.2.0
    values: Values  # those that the user gave

    @property
    def is_pending(self) -> bool:
        return self.status.startswith("pending")


@dataclass(frozen=True, kw_only=True)
class Facts:
    """One cluster, before `join` changes anything."""

    context: str
    version: str = ""
    clock: float = 0
    namespace: str = USUAL_NAMESPACE  # where the chart is, or will be
    has_namespace: bool = True
    release: Release | None = None
    manager: str = ""  # what installed the chart, if it is something that `join` must leave alone
    identity: Identity | None = None
    peers: Mapping[str, Peer] = field(default_factory=dict)
    has_peer_crd: bool = True
    cilium: CiliumConfig | None = None
    pod_ranges: tuple[Network, ...] = ()
    node_ranges: tuple[Network, ...] = ()  # the Nodes' own addresses
    service_cidrs: Mapping[str, tuple[Network, ...]] = field(default_factory=dict)  # by name
    no_service_cidr: str = ""  # why none can be created
    dns_config: Mapping[str, ConfigMap] = field(default_factory=dict)  # of kube-system, by name
    dns_address: str = ""  # the cluster IP of our DNS server

    @property
    def values(self) -> Values:
        return self.release.values if self.release else {}

    def value(self, path: str) -> Any:
        return lookup(self.values, path)

    @property
    def is_member(self) -> bool:
        """Whether the chart is installed with mesh.enabled."""
        return bool(self.value("mesh.enabled") or (self.manager and self.identity))

    @property
    def cilium_runs_mcs(self) -> bool:
        return self.cilium is not None and self.cilium.runs_mcs


def lookup(values: Values, path: str) -> Any:
    """The value at a path such as mesh.service.type, or None."""
    found: Any = values
    for key in path.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return found
