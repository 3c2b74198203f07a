"""What a publisher has done, for metrics."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stats:
    """A publisher's state and counters, for metrics.

    `services`, `keys` and `too_large` describe etcd only while the lock is held.
    """

    reachable: bool = False
    holds_lock: bool = False
    services: int = 0
    keys: int = 0
    too_large: set[bytes] = field(default_factory=set)
    writes: Counter[str] = field(default_factory=lambda: Counter(put=0, delete=0))
    errors: int = 0
    heartbeat_at: float = 0  # Unix time

    def lost_lock(self) -> None:
        self.holds_lock, self.services, self.keys = False, 0, 0
        self.too_large.clear()
