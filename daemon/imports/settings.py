"""The command-line settings that affect decisions."""

from enum import StrEnum
from typing import NamedTuple


class OnStale(StrEnum):
    """What happens to a peer's endpoints when its cache TTL ends."""

    WITHDRAW = "withdraw"
    UNREADY = "unready"


class OnOverlap(StrEnum):
    """What happens to a backend whose address is in a local ServiceCIDR."""

    WARN = "warn"
    WITHHOLD = "withhold"


class ExportsVia(StrEnum):
    """Who publishes the endpoints that this cluster exports."""

    AUTO = "auto"
    EXPORTER = "exporter"
    CILIUM = "cilium"


class ImportSettings(NamedTuple):
    """The values of --cluster-name, --on-stale and --affinity-as-failover."""

    cluster_name: str = ""
    on_stale: OnStale = OnStale.WITHDRAW
    affinity_as_failover: bool = False

    def is_local(self, cluster: str) -> bool:
        """Whether a pair's cluster is this one, and not a peer."""
        return bool(cluster) and cluster == self.cluster_name
