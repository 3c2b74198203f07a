"""How doctor and cleanup find an installation, without asking its daemon."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Installation:
    """The flags that locate an installation, as plain values under the same names."""

    clustermesh_config: Path
    lease_name: str
    lease_namespace: str | None = None
    cluster_name: str = ""
    cilium_namespace: str | None = None
    service_account: str | None = None
    dry_run: bool = False
    clustermesh_enable_mcs_api: bool = False
    clusterset_service_cidr: str = ""
