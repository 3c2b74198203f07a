"""Detects another writer of our objects, so that a fight does not overload the apiserver."""

import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_REPAIRS = 5
PAUSE = 60  # seconds; a pause starts after _REPAIRS repairs within this time

K = TypeVar("K", bound=Hashable)


@dataclass(slots=True)
class _History:
    repairs: deque[float] = field(default_factory=lambda: deque(maxlen=_REPAIRS))
    paused_until: float = 0


class SecondWriterDetector(Generic[K]):
    """Counts how often we undo others' edits to each key's objects, and pauses a contested key."""

    def __init__(self) -> None:
        self._keys: OrderedDict[K, _History] = OrderedDict()  # least recently repaired first

    def pause_left(self, key: K) -> float:
        """The seconds until the key may be repaired again; 0 if it is not paused."""
        history = self._keys.get(key)
        return max(0, history.paused_until - time.monotonic()) if history else 0

    def paused(self) -> int:
        """The number of keys that are paused now."""
        return sum(1 for key in self._keys if self.pause_left(key))

    def repaired(self, key: K) -> bool:
        """Records a repair, and returns whether it starts a pause."""
        now = time.monotonic()
        while self._keys and next(iter(self._keys.values())).repairs[-1] < now - 2 * PAUSE:
            self._keys.popitem(last=False)
        history = self._keys[key] = self._keys.pop(key, _History())
        history.repairs.append(now)
        frequent = len(history.repairs) == _REPAIRS and history.repairs[0] > now - PAUSE
        # If the other writer is still there after a pause, the next pause starts at once.
        begins = bool(frequent or history.paused_until) and not self.pause_left(key)
        if begins:
            history.paused_until = now + PAUSE
        return begins
