"""The settings that the commands pass to `app`: plain values, each named after its flag.

No field has a default. A setting's only default is its flag's, in `cli/options/`, and a field that
no flag provides is an error.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from clustermesh.formats.keyspace import Format
from clustermesh.peers.tls import Credentials
from daemon.diagnostics.installation import DoctorSettings
from daemon.imports.settings import ExportsVia, OnOverlap, OnStale

_CHECK_TIMEOUT = 5.0


@dataclass(frozen=True, kw_only=True)
class _ProcessSettings:
    """The settings that `run`, `export` and `dns` all have."""

    kubeconfig: str | None
    context: str | None
    http_address: str
    probe_address: str


@dataclass(frozen=True, kw_only=True)
class _MeshSettings(_ProcessSettings):
    """The settings that `run` and `export` both have."""

    cluster_name: str
    clustermesh_default_global_namespace: bool
    clustermesh_enable_mcs_api: bool
    resync_period: float
    certificate_lifetime: float


@dataclass(frozen=True, kw_only=True)
class Settings(_MeshSettings):
    """The settings of `run`."""

    mesh: bool
    clustermesh_config: Path
    kvstoremesh_config: Path
    clustermesh_endpoints_per_slice: int
    clustermesh_endpoint_updates_batch_period: float
    clustermesh_concurrent_service_endpoint_syncs: int
    clustermesh_cache_ttl: float
    clustermesh_heartbeat_timeout: float
    max_peer_bytes: int
    k8s_client_qps: float
    on_stale: OnStale
    on_cidr_overlap: OnOverlap
    affinity_as_failover: bool
    probe_peers: bool
    dry_run: bool
    leader_election: bool
    lease_name: str
    lease_namespace: str | None
    cilium_namespace: str | None
    debug_address: str
    debug_tls: Credentials | None
    mirror_endpoints: bool
    exports_via: ExportsVia
    clusterset_service_cidr: str
    clusterset_ip_hold_period: float
    allow_exported_keys: str
    consul_address: str | None
    consul_allow_namespaces: str
    consul_deny_namespaces: str

    @property
    def elects(self) -> bool:
        """Whether the daemon takes part in leader election. A dry run never does."""
        return self.leader_election and not self.dry_run

    @property
    def for_doctor(self) -> DoctorSettings:
        """The settings with which the daemon checks itself."""
        own = {"service_account": None, "cluster_id": None, "timeout": _CHECK_TIMEOUT}
        values: dict[str, Any] = vars(self) | own
        return DoctorSettings(**{each.name: values[each.name] for each in fields(DoctorSettings)})


@dataclass(frozen=True, kw_only=True)
class ExportSettings(_MeshSettings):
    """The settings of `export`."""

    cluster_id: int
    format: str
    max_connected_clusters: int
    kvstore_lease_ttl: float
    heartbeat_period: float
    ca_lifetime: float
    mesh: bool
    listen_address: str
    mesh_endpoints: str
    etcd_compaction_period: float
    lease_namespace: str | None
    write_export_status: bool

    @property
    def formats(self) -> frozenset[Format]:
        return frozenset(Format if self.format == "both" else [Format(self.format)])


@dataclass(frozen=True, kw_only=True)
class DnsSettings(_ProcessSettings):
    """The settings of `dns`."""

    listen: str
