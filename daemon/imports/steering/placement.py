"""A placement says what part one cluster has in a Service's traffic, and sets its conditions."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from clustermesh.formats.records import Backend
from daemon.imports.decision import Standing
from daemon.imports.steering import shares
from daemon.imports.steering.reserves import Why, as_reserve, as_stopped
from daemon.local.frontends import Frontend, with_frontends
from kube.types import Service

_WHY = {Standing.UNREACHABLE: Why.UNREACHABLE}


class Placement(NamedTuple):
    """Whether one cluster takes traffic, for which frontends, and with how many endpoints."""

    standing: Standing = Standing.RESERVE
    unused: frozenset[Frontend] = frozenset()  # it takes none for these, although it is in use
    stopped: frozenset[Frontend] = frozenset()  # its endpoints do not even serve for these
    quotas: Mapping[Frontend, int] = {}  # the ready endpoints that its share leaves it
    grace_from: datetime | None = None  # since when a drain has made reserves of its endpoints

    def apply(
        self,
        service: Service,
        backends: Sequence[Backend],
        importer: str,
        preferred: Collection[str],
    ) -> Sequence[Backend]:
        """The cluster's backends with their conditions. `shares.chosen` has the last two."""
        is_reserve = self.standing.is_reserve
        if not (is_reserve or self.unused or self.stopped or self.quotas):
            return backends
        served = list(with_frontends(service, backends))
        chosen: set[str] = set()
        for frontend, quota in self.quotas.items():
            ready = (each for each, own in served if each.ready and frontend in own)
            chosen.update(shares.chosen(ready, quota, importer, preferred))
        limited = self.unused.union(self.quotas)

        def steer(backend: Backend, own: frozenset[Frontend]) -> Backend:
            if is_reserve or (self.unused and own <= self.unused):
                backend = as_reserve(backend, _WHY.get(self.standing, Why.UNUSED))
            elif self.quotas and own <= limited and backend.address not in chosen:
                backend = as_reserve(backend, Why.OVER_SHARE)
            return as_stopped(backend) if self.stopped and own <= self.stopped else backend

        return [steer(backend, own) for backend, own in served]
