"""Keeps the peers' budgets and the address book up to date with the imports, on the leader."""

from collections.abc import Callable, Iterable

from clustermesh.formats.records import Export
from daemon.features.mcs.addresses.allocator import Allocator
from daemon.features.mcs.addresses.book import NO_PEER, AddressBook, Claim
from daemon.features.mcs.addresses.holds import held_for
from daemon.features.mcs.exports.budgets import Budgets
from daemon.features.mcs.exports.memory import remembered
from daemon.features.mcs.exports.merge import Merged, merge
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.marks import may_adopt_import
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of
from kube.mcs import ServiceImport
from kube.types import IP_ADDRESSES, IpAddress


class Accounts:
    """The leader's record of which imports and addresses count against which peer.

    It is only in memory: a new leader rebuilds it from the ServiceImports and the address holds.
    `enqueue` is called with each name that must be reconciled again, and the peer to queue it for.
    """

    def __init__(
        self,
        caches: Caches,
        policies: PolicyCache,
        sources: Sources,
        budgets: Budgets,
        book: AddressBook,
        allocator: Allocator,
        enqueue: Callable[[Name, str], None],
    ) -> None:
        # Imports that someone else deleted. Each stays until it is recreated or no longer needed.
        self.deleted: dict[Name, ServiceImport] = {}
        self._sources, self._allocator, self._enqueue = sources, allocator, enqueue
        self._policies, self._budgets, self._book = policies, budgets, book
        self._loaded = False
        sources.imported.handlers.append(self._import_changed)
        caches.get(IP_ADDRESSES).handlers.append(self._address_changed)

    def load(self) -> None:
        """Rebuilds the budgets and the address book from the caches, once in each term as leader.

        Call it before deciding anything about an import.
        """
        if self._loaded:
            return
        imports = list(filter(may_adopt_import, self._sources.imported.objects.values()))
        self._allocator.load(imports, self._charged_peer)
        exports = {name_of(each): remembered(each).values() for each in imports}
        for name in exports.keys() | self._book.claims.keys():
            self._charge(name, exports.get(name, ()))
        self._loaded = True

    def reset(self) -> None:
        self._loaded = False
        self.deleted.clear()
        self._budgets.clear()
        self._allocator.reset()

    def commit(self, name: Name, merged: Merged | None) -> None:
        """Counts the import against its peers' budgets, and queues the next export that fits."""
        is_global_namespace = self._sources.is_global_namespace(name[0])
        of_peers = self._sources.of_peers(name) if is_global_namespace else ()
        excesses = {each.export.cluster: each.excess for each in of_peers if each.excess}
        # Only one waiting export is queued. Its own reconcile then queues the next.
        left = self._budgets.queue(name, excesses)
        for peer in left | self._charge(name, merged.exports if merged else ()):
            max_imports = self._policies.of(peer).max_imports
            if waiting := self._budgets.next_in_line(peer, max_imports):
                self._enqueue(waiting, peer)

    def _charge(self, name: Name, exports: Iterable[Export]) -> set[str]:
        # An address that is held for a peer's former import still counts in that peer's budget.
        sizes = {self._book.claims.get(name, Claim()).peer: 0}
        sizes |= {export.cluster: self._budgets.size_of(export) for export in exports}
        local = (NO_PEER, self._sources.cluster)
        return self._budgets.charge(name, {p: size for p, size in sizes.items() if p not in local})

    def _charged_peer(self, imported: ServiceImport) -> str:
        exports = remembered(imported).values()
        return merge(exports).chargeable_peers(self._sources.cluster)[0] if exports else NO_PEER

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, origin: Origin
    ) -> None:
        if not self._loaded or origin is Origin.WRITE:
            return
        if new and old is None:
            self._allocator.adopt(new, self._charged_peer(new))
        # Only someone else's delete gets here. After ours, an import that a finalizer keeps has
        # already left the cache, so its next event has no `old`.
        elif old and _is_live(old) and not _is_live(new):
            self.deleted[name_of(old)] = old

    def _address_changed(
        self, old: IpAddress | None, new: IpAddress | None, origin: Origin
    ) -> None:
        address = new or old
        if address is None or origin is Origin.WRITE:
            return
        owner, held = self._book.owners.get(address.metadata.name), held_for(address)
        # Deleting a hold is the way to free an address early.
        if new is None and owner and owner == held and self._book.claims[owner].until:
            self._book.release(owner)
        if name := held or (None if new else owner):
            self._enqueue(name, "")


def _is_live(imported: ServiceImport | None) -> bool:
    return imported is not None and not imported.metadata.deletion_timestamp
