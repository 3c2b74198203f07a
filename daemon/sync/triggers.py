"""Turns each event into the few pairs that it bears on."""

import time
from collections.abc import Iterable

from clustermesh.mesh import Mesh
from daemon.sync.guard import CidrGuard
from daemon.sync.local import Local
from daemon.sync.pairs import Pair, PairIndex, pair_of
from daemon.sync.rivalry import Rivalry
from kube.queue import Lane, WorkQueue
from kube.store import Name, Origin
from kube.types import EndpointSlice

# A slice whose labels were edited waits this long, so that its old pair can replace it first.
_RELABEL_DELAY = 1.0


class Triggers:
    """A standby has no queue, and only keeps the index."""

    def __init__(self, mesh: Mesh, local: Local, guard: CidrGuard, rivalry: Rivalry) -> None:
        self.pairs = PairIndex()
        self.queue: WorkQueue[Pair] | None = None
        self.received: dict[Pair, float] = {}  # when its oldest unwritten live change arrived
        self.tampered: set[Pair] = set()
        self._mesh = mesh
        self._local = local
        self._rivalry = rivalry
        mesh.listeners.service.append(self._record_changed)
        mesh.listeners.cluster.append(self._cluster_changed)
        mesh.listeners.directory.append(self._directory_changed)
        local.listeners.append(self._service_changed)
        local.slices.handlers.append(self._slice_changed)
        guard.recheck = lambda pairs: self.resync() if pairs is None else self._add(pairs)

    def use(self, queue: WorkQueue[Pair] | None) -> None:
        self.queue = queue
        self.received.clear()
        self.tampered.clear()
        self.resync()

    def resync(self) -> None:
        if self.queue is not None:
            self._add(filter(self._matters, self.pairs), Lane.BACKGROUND)

    def reindex(self) -> list[Pair]:
        """Every pair that may need a write, from the caches themselves: the index may be wrong."""
        slices = map(pair_of, self._local.slices.objects.values())
        records = (
            Pair(*name, cluster)
            for cluster, view in self._mesh.views.items()
            for name in view.table.services
        )
        pairs = {*self.pairs, *slices, *records}
        for pair in pairs:
            self._index(pair)
        return list(filter(self._matters, pairs))

    def revisit(self, pairs: Iterable[Pair]) -> None:
        """A live change that had to wait keeps its place ahead of the background work."""
        if self.queue is not None:
            for pair in pairs:
                self.queue.add(pair, Lane.LIVE if pair in self.received else Lane.BACKGROUND)

    def _add(self, pairs: Iterable[Pair], lane: Lane = Lane.LIVE) -> None:
        if self.queue is not None:
            for pair in pairs:
                self.queue.add(pair, lane)

    def _matters(self, pair: Pair) -> bool:
        return pair in self._local.slices.groups or self._local.refusal(pair.name) is None

    def _index(self, pair: Pair) -> None:
        view = self._mesh.views.get(pair.cluster)
        table = view.table if view else None
        has_record = table and (pair.name in table.services or pair.name in table.doubts)
        self.pairs.update(pair, bool(has_record) or pair in self._local.slices.groups)

    def _record_changed(self, cluster: str, name: Name, live: bool) -> None:
        pair = Pair(*name, cluster)
        self._index(pair)
        if self.queue is None or not self._matters(pair):
            return
        if live:
            self.received.setdefault(pair, time.monotonic())
            self.queue.add_batched(pair)
        else:
            self.queue.add(pair, Lane.BACKGROUND)

    def _cluster_changed(self, cluster: str) -> None:
        pairs = self.pairs.of_cluster(cluster)
        if cluster not in self._mesh.views:
            for pair in pairs:
                self._index(pair)
        self.revisit(filter(self._matters, pairs))

    def _directory_changed(self) -> None:
        unconfigured = (pair for pair in self.pairs if pair.cluster not in self._mesh.views)
        self._add(filter(self._matters, unconfigured), Lane.BACKGROUND)

    def _service_changed(self, name: Name, origin: Origin) -> None:
        self._add(self.pairs.of_service(name), _lane(origin))

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, origin: Origin
    ) -> None:
        delay = 0.0
        for pair in dict.fromkeys(pair_of(slice_) for slice_ in (old, new) if slice_):
            self._index(pair)
            if self.queue is None or origin is Origin.WRITE:
                continue
            self.tampered.add(pair)
            if delay := max(delay, self._rivalry.truce_left(pair)):
                self.queue.add_after(pair, delay, Lane.BACKGROUND)
            else:
                self.queue.add(pair, _lane(origin))
            delay = _RELABEL_DELAY


def _lane(origin: Origin) -> Lane:
    return Lane.BACKGROUND if origin is Origin.LIST else Lane.LIVE
