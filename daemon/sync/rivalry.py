"""Notices a second writer, so that we do not fight it at the apiserver's expense."""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field

import structlog

from daemon.sync.pairs import Pair

_REVERTS = 5
_WINDOW = 60.0

ADVICE = (
    "turn off Cilium's own sync (Helm value clustermesh.enableEndpointSliceSynchronization, "
    "or clustermesh-enable-endpoint-sync in cilium-config), and give all replicas of "
    "clustermesh-sync the same Lease"
)

log = structlog.get_logger()


@dataclass(slots=True)
class _Fight:
    reverts: deque[float] = field(default_factory=lambda: deque(maxlen=_REVERTS))
    truce_until: float | None = None


class Rivalry:
    """During a truce a pair's slices are not repaired. Remote changes are still written."""

    def __init__(self) -> None:
        self._fights: OrderedDict[Pair, _Fight] = OrderedDict()  # the longest quiet first

    def truce_left(self, pair: Pair) -> float:
        fight = self._fights.get(pair)
        return max(0, fight.truce_until - time.monotonic()) if fight and fight.truce_until else 0

    def truces(self) -> int:
        return sum(1 for pair in self._fights if self.truce_left(pair))

    def reverted(self, pair: Pair) -> None:
        now = time.monotonic()
        while self._fights and next(iter(self._fights.values())).reverts[-1] < now - 2 * _WINDOW:
            self._fights.popitem(last=False)
        fight = self._fights.pop(pair, None) or _Fight()
        self._fights[pair] = fight
        fight.reverts.append(now)
        heated = len(fight.reverts) == _REVERTS and fight.reverts[0] > now - _WINDOW
        # A rival that is still there after one truce gets the next at once.
        if (heated or fight.truce_until) and not self.truce_left(pair):
            fight.truce_until = now + _WINDOW
            log.warning(
                "something else keeps rewriting our slices; backing off",
                cluster=pair.cluster,
                service=pair.name,
                seconds=int(_WINDOW),
                fix=ADVICE,
            )
