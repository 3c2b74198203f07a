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


class ImportSettings(NamedTuple):
    """The values of --cluster-name, --on-stale and --affinity-as-failover."""

    cluster_name: str = ""
    on_stale: OnStale = OnStale.WITHDRAW
    affinity_as_failover: bool = False
