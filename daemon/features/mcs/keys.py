"""Maps each kind of event to the names that the import controller must reconcile."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from daemon.features.mcs.addresses.book import AddressBook
from daemon.features.mcs.addresses.holds import held_for
from daemon.features.mcs.exports.memory import may_come_from
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.shapes.shape import carried_by
from daemon.imports.peers import Peers
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of
from kube.mcs import import_of
from kube.types import IP_ADDRESSES, SERVICES, Namespace, Service


class ImportKeys:
    """Finds the imports to reconcile. A key is the namespace and name of an import."""

    def __init__(self, caches: Caches, peers: Peers, sources: Sources, book: AddressBook) -> None:
        self._peers, self._sources, self._book = peers, sources, book
        self._derived_services = caches.get(SERVICES).index(import_of)
        self._holds = caches.get(IP_ADDRESSES).index(held_for)
        self._by_namespace: dict[str, set[Name]] = {}

    def every(self) -> set[Name]:
        """Every name that is exported or imported, or that still has a Service or an address."""
        leftovers = filter(None, (*self._derived_services, *self._holds))
        return self._sources.names().union(leftovers, self._book.claims)

    def only_exporter(self, name: Name) -> str:
        """The peer that exports the name, if no other cluster does. Otherwise it is empty."""
        views = self._peers.export_views.items()
        peers = [cluster for cluster, view in views if name in view.table.services]
        return peers[0] if len(peers) == 1 and not self._sources.exports.get(*name) else ""

    def of_cluster(self, cluster: str | None) -> Iterator[Name]:
        """The names that a peer exports, or that it exported before. None means every name."""
        if cluster is None:
            yield from self.every()
            return
        if view := self._peers.export_views.get(cluster):
            yield from view.table.services
        imported = self._sources.imported.objects.items()
        yield from (name for name, each in imported if may_come_from(each, cluster))

    def of_service(self, service: Service) -> Iterator[Name]:
        """The import that the Service belongs to, and its own name if it is exported."""
        if imported := import_of(service):
            yield imported
        if self._sources.service_export(name_of(service)):
            yield name_of(service)

    def of_carrier(self, old: Service | None, new: Service | None, _: Origin) -> Iterable[Name]:
        """The export whose carrier was created or deleted, even by us."""
        service = None if old and new else old or new
        return filter(None, [carried_by(service) if service else None])

    def of_taken_addresses(
        self, _old: Service | None, new: Service | None, origin: Origin
    ) -> Iterable[Name]:
        """The imports that claim an address which a Service, written by someone else, now has."""
        addresses = new.spec.cluster_ips if new and origin is not Origin.WRITE else ()
        return filter(None, map(self._book.owners.get, addresses))

    def of_namespace(
        self, old: Namespace | None, new: Namespace | None, _: Origin
    ) -> Iterable[Name]:
        """The tracked names in a Namespace that was created or changed."""
        return self._by_namespace.get(new.metadata.name, ()) if new and old != new else ()

    def track(self, name: Name) -> None:
        """Adds the name to those that `of_namespace` returns."""
        self._by_namespace.setdefault(name[0], set()).add(name)

    def untrack_if_unused(self, name: Name) -> None:
        """Undoes `track` if no cluster exports the name, and it has no ServiceImport."""
        sources, views = self._sources, self._peers.export_views.values()
        if not (
            sources.service_export(name)
            or sources.imported.get(*name)
            or any(name in view.table.services for view in views)
        ):
            with suppress(KeyError):
                self._by_namespace[name[0]].discard(name)
                if not self._by_namespace[name[0]]:
                    del self._by_namespace[name[0]]

    def reset(self) -> None:
        self._by_namespace.clear()
