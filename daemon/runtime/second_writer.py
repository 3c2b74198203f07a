"""Notices a second writer of our objects, so that we do not fight it at the apiserver's expense."""

import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_REPAIRS = 5
PAUSE = 60  # seconds; also the time within which that many repairs start one

K = TypeVar("K", bound=Hashable)


@dataclass(slots=True)
class _History:
    repairs: deque[float] = field(default_factory=lambda: deque(maxlen=_REPAIRS))
    paused_until: float = 0


class SecondWriterDetector(Generic[K]):
    """Pauses the repair of a key whose objects keep being edited."""

    def __init__(self) -> None:
        self._keys: OrderedDict[K, _History] = OrderedDict()  # the longest quiet first

    def pause_left(self, key: K) -> float:
        history = self._keys.get(key)
        return max(0, history.paused_until - time.monotonic()) if history else 0

    def paused(self) -> int:
        """How many keys are left unrepaired now."""
        return sum(1 for key in self._keys if self.pause_left(key))

    def repaired(self, key: K) -> bool:
        """Notes a repair, and returns whether a pause begins with it."""
        now = time.monotonic()
        while self._keys and next(iter(self._keys.values())).repairs[-1] < now - 2 * PAUSE:
            self._keys.popitem(last=False)
        history = self._keys[key] = self._keys.pop(key, _History())
        history.repairs.append(now)
        frequent = len(history.repairs) == _REPAIRS and history.repairs[0] > now - PAUSE
        # A writer that is still there after one pause gets the next at once.
        begins = bool(frequent or history.paused_until) and not self.pause_left(key)
        if begins:
            history.paused_until = now + PAUSE
        return begins
