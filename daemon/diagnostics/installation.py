"""The settings of doctor and cleanup: plain values, each named after its flag."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Installation:
    """Where to find an installation's peers, its Lease and Cilium, without asking its daemon."""

    cluster_name: str | None
    clustermesh_config: Path
    lease_name: str
    lease_namespace: str | None
    cilium_namespace: str | None


@dataclass(frozen=True, kw_only=True)
class DoctorSettings(Installation):
    """An `Installation`, plus the account and the optional features that doctor checks."""

    service_account: str | None
    dry_run: bool
    mesh: bool
    clustermesh_enable_mcs_api: bool
    clusterset_service_cidr: str
    cluster_id: int | None
    clustermesh_heartbeat_timeout: float
    timeout: float
