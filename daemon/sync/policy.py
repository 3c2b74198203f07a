"""The operator's choices about how slices are written."""

from dataclasses import dataclass
from enum import StrEnum


class OnStale(StrEnum):
    WITHDRAW = "withdraw"
    UNREADY = "unready"


class OnOverlap(StrEnum):
    WARN = "warn"
    WITHHOLD = "withhold"


@dataclass(frozen=True, kw_only=True)
class Policy:
    endpoints_per_slice: int
    batch_period: float
    resync_period: float
    workers: int
    on_stale: OnStale
    dry_run: bool
