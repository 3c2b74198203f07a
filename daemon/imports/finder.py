"""Works out which pairs exist: those whose cluster has a record for the Service, or a slice."""

from collections.abc import Iterator

from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.settings import ImportSettings
from daemon.local.services import LocalServices
from daemon.local.targets import takes_local
from kube.cache.store import Index, Name
from kube.types import EndpointSlice


class PairFinder:
    """Finds pairs from the peers' views, the local Services and our slices."""

    def __init__(
        self,
        peers: Peers,
        local: LocalServices,
        slices: Index[Pair, EndpointSlice],
        settings: ImportSettings,
    ) -> None:
        self._peers, self._local, self._slices, self._settings = peers, local, slices, settings
        self._import_targets: set[Name] = set()  # as of each one's last `affected_by_service`

    def exists(self, pair: Pair) -> bool:
        if pair in self._slices:
            return True
        local, name = self._local, pair.name
        if self._settings.is_local(pair.cluster):
            target = local.target(name)
            return target.takes_local and takes_local(target, local.exporters(name), pair.cluster)
        view, record = self._peers.views.get(pair.cluster), local.target(name).record
        return bool(view and (record in view.table.services or record in view.table.removal_blocks))

    def every(self) -> set[tuple[str, str, str]]:
        """Every pair that exists, and perhaps a few more."""
        # Plain tuples and set operations, since 100,000 pairs must not hold up the loop.
        views = self._peers.views.items()
        found = {(*name, cluster) for cluster, view in views for name in view.table.services}
        for name, target in self._local.import_targets.items():
            found.update((*name, c) for c, view in views if target.record in view.table.services)
            found.add((*name, self._settings.cluster_name))
        return found.union(self._slices)

    def affected_by_service(self, name: Name) -> Iterator[Pair]:
        """The pairs that a change of this Service may have added or removed."""
        if name in self._local.import_targets:
            self._import_targets.add(name)
        elif name in self._import_targets:
            self._import_targets.remove(name)
        else:
            return  # the pairs of a global Service depend on its name alone
        for cluster in (*self._peers.views, self._settings.cluster_name):
            yield Pair(*name, cluster)

    def local_pairs(self, exported: Name | None) -> list[Pair]:
        """The pairs that get this local Service's endpoints. None stands for every Service."""
        local = self._local
        names = local.targets_of_import(exported) if exported else local.import_targets
        pairs = (Pair(*name, self._settings.cluster_name) for name in names)
        return list(filter(self.exists, pairs))
