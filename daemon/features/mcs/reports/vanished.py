"""Remembers the imports that were deleted because their peers were removed, for `status`."""

import time
from collections import defaultdict
from collections.abc import Iterator

from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.reports.problems import listed
from daemon.imports.decision import Reason
from daemon.imports.peers import Peers
from daemon.imports.reasons.fixes import removal
from daemon.runtime.findings import Finding, about, note
from kube.cache.store import Name, Origin, name_of
from kube.mcs import ServiceImport

_SHOWN_FOR = 24 * 3600.0


class VanishedImports:
    """The imports that went with a removed peer. Each is reported for a day, or until it returns.

    It follows the ServiceImports, so a standby knows them too. A restart forgets them.
    """

    def __init__(self, peers: Peers, sources: Sources) -> None:
        self._peers, self._sources = peers, sources
        self._gone: dict[Name, tuple[float, list[str]]] = {}  # when, and its exporters
        sources.imported.handlers.append(self._import_changed)

    def findings(self) -> Iterator[Finding]:
        """A note for each such peer. Removing a peer is often meant, so `status` does not fail."""
        by_peer: defaultdict[str, list[Name]] = defaultdict(list)
        for name, (at, clusters) in self._gone.items():
            if time.monotonic() < at + _SHOWN_FOR:
                for cluster in filter(self._is_removed, clusters):
                    by_peer[cluster].append(name)
        for cluster, names in sorted(by_peer.items()):
            why, undo = removal(cluster, was_member=self._peers.was_member(cluster))
            message = (
                f"{why}, which deleted {listed(names, 'import')}; if it is still a peer, {undo}"
            )
            yield about(cluster, note("import", Reason.CLUSTER_REMOVED, message))

    def _is_removed(self, cluster: str) -> bool:
        return cluster != self._sources.cluster and self._peers.is_removed(cluster)

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, _: Origin
    ) -> None:
        if new:
            self._gone.pop(name_of(new), None)
        elif old and any(
            map(self._is_removed, clusters := [c.cluster for c in old.status.clusters])
        ):
            self._gone[name_of(old)] = time.monotonic(), clusters
