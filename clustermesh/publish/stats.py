"""What a publisher has done, for metrics and for the exporter's Lease."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stats:
    """A publisher's state and counters.

    `services`, `keys` and `too_large` describe etcd only while the lock is held. `in_sync` is set
    while we hold the lock, etcd has all our records, exports included, and we write each change.
    """

    reachable: bool = False
    holds_lock: bool = False
    in_sync: asyncio.Event = field(default_factory=asyncio.Event)
    services: int = 0
    keys: int = 0
    too_large: set[bytes] = field(default_factory=set)
    writes: Counter[str] = field(default_factory=lambda: Counter(put=0, delete=0))
    errors: int = 0
    heartbeat_at: float = 0  # Unix time

    def lost_lock(self) -> None:
        self.holds_lock, self.services, self.keys = False, 0, 0
        self.too_large.clear()
