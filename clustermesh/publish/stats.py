"""What a publisher has done, for metrics and for the exporter's Lease."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Stats:
    """A publisher's state and counters.

    `services`, `keys` and `too_large` describe etcd only while the lock is held. `in_sync` is set
    while we hold the lock, etcd has all our records, exports included, and we write each change.
    `sync_listeners` are called when that changes.
    """

    reachable: bool = False
    holds_lock: bool = False
    in_sync: asyncio.Event = field(default_factory=asyncio.Event)
    sync_listeners: list[Callable[[], None]] = field(default_factory=list)
    services: int = 0
    keys: int = 0
    too_large: set[bytes] = field(default_factory=set)
    writes: Counter[str] = field(default_factory=lambda: Counter(put=0, delete=0))
    errors: int = 0
    heartbeat_at: float = 0  # Unix time

    def set_in_sync(self, in_sync: bool) -> None:
        if in_sync != self.in_sync.is_set():
            (self.in_sync.set if in_sync else self.in_sync.clear)()
            for listener in self.sync_listeners:
                listener()

    def lost_lock(self) -> None:
        self.holds_lock, self.services, self.keys = False, 0, 0
        self.too_large.clear()
