"""What the commands hand to `app`: plain values, each named after its flag."""

from dataclasses import dataclass
from pathlib import Path

from clustermesh.formats.keyspace import Format
from clustermesh.peers.tls import TlsFiles
from daemon.imports.settings import OnOverlap, OnStale


@dataclass(frozen=True, kw_only=True)
class _Process:
    cluster_name: str = ""
    kubeconfig: str | None = None
    context: str | None = None
    clustermesh_default_global_namespace: bool = True
    clustermesh_enable_mcs_api: bool = False
    http_address: str = ""
    resync_period: float = 0


@dataclass(frozen=True, kw_only=True)
class Settings(_Process):
    """Those of `run`. The defaults here are for doctor and cleanup, which run nothing."""

    clustermesh_config: Path = Path()
    kvstoremesh_config: Path = Path()
    clustermesh_endpoints_per_slice: int = 100
    clustermesh_endpoint_updates_batch_period: float = 0
    clustermesh_concurrent_service_endpoint_syncs: int = 1
    clustermesh_cache_ttl: float = 0
    clustermesh_heartbeat_timeout: float = 0
    max_peer_bytes: int = 0
    k8s_client_qps: float = 0
    on_stale: OnStale = OnStale.WITHDRAW
    on_cidr_overlap: OnOverlap = OnOverlap.WARN
    affinity_as_failover: bool = False
    dry_run: bool = False
    leader_election: bool = True
    lease_name: str = "clustermesh-sync"
    lease_namespace: str | None = None
    cilium_namespace: str | None = None
    debug_address: str = ""
    debug_tls: TlsFiles | None = None
    mirror_endpoints: bool = False
    clusterset_service_cidr: str = ""
    clusterset_ip_hold_period: float = 0
    allow_exported_keys: str = ""
    consul_address: str = ""
    consul_allow_namespaces: str = "*"
    consul_deny_namespaces: str = ""

    @property
    def elects(self) -> bool:
        return self.leader_election and not self.dry_run


@dataclass(frozen=True, kw_only=True)
class ExportSettings(_Process):
    """Those of `export`."""

    cluster_id: int = 0
    format: str = "both"
    max_connected_clusters: int = 255
    kvstore_lease_ttl: float = 0
    heartbeat_period: float = 0

    @property
    def formats(self) -> frozenset[Format]:
        return frozenset(Format if self.format == "both" else [Format(self.format)])


@dataclass(frozen=True, kw_only=True)
class DnsSettings(_Process):
    """Those of `dns`."""

    listen: str
