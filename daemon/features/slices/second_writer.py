"""Notices a second writer of our slices, so that we do not fight it at the apiserver's expense."""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field

import structlog

from daemon.imports.pairs import Pair

_REPAIRS = 5
_WINDOW = 60.0

ADVICE = (
    "turn off Cilium's own sync (Helm value clustermesh.enableEndpointSliceSynchronization, "
    "or clustermesh-enable-endpoint-sync in cilium-config), and give all replicas of "
    "clustermesh-sync the same Lease"
)

log = structlog.get_logger()


@dataclass(slots=True)
class _History:
    repairs: deque[float] = field(default_factory=lambda: deque(maxlen=_REPAIRS))
    paused_until: float = 0


class SecondWriterDetector:
    """Pauses the repair of slices that keep being edited. Remote changes are still written."""

    def __init__(self) -> None:
        self._pairs: OrderedDict[Pair, _History] = OrderedDict()  # the longest quiet first

    def pause_left(self, pair: Pair) -> float:
        history = self._pairs.get(pair)
        return max(0, history.paused_until - time.monotonic()) if history else 0

    def paused(self) -> int:
        """How many pairs are left unrepaired now."""
        return sum(1 for pair in self._pairs if self.pause_left(pair))

    def repaired(self, pair: Pair) -> None:
        now = time.monotonic()
        while self._pairs and next(iter(self._pairs.values())).repairs[-1] < now - 2 * _WINDOW:
            self._pairs.popitem(last=False)
        history = self._pairs[pair] = self._pairs.pop(pair, _History())
        history.repairs.append(now)
        frequent = len(history.repairs) == _REPAIRS and history.repairs[0] > now - _WINDOW
        # A writer that is still there after one pause gets the next at once.
        if (frequent or history.paused_until) and not self.pause_left(pair):
            history.paused_until = now + _WINDOW
            log.warning(
                "something else keeps rewriting our slices; backing off",
                cluster=pair.cluster,
                service=pair.name,
                seconds=int(_WINDOW),
                fix=ADVICE,
            )
