"""The choices that flags give the filters."""

from enum import StrEnum
from typing import NamedTuple


class OnStale(StrEnum):
    """What becomes of a peer's endpoints when its cache TTL ends."""

    WITHDRAW = "withdraw"
    UNREADY = "unready"


class OnOverlap(StrEnum):
    """What becomes of a backend that lies in a local service range."""

    WARN = "warn"
    WITHHOLD = "withhold"


class ImportSettings(NamedTuple):
    cluster_name: str = ""
    on_stale: OnStale = OnStale.WITHDRAW
    affinity_as_failover: bool = False
