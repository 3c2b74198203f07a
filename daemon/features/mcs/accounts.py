"""Keeps the peers' budgets and the address book in step with the imports, while we lead."""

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
from daemon.imports.filters.policy_cache import PeerPolicies
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of
from kube.mcs import ServiceImport
from kube.types import IP_ADDRESSES, IpAddress


class Accounts:
    """Calls `wake` with each name to reconcile again, and the peer whose turn that takes.

    Nothing here is stored apart: a new leader reads it all from the imports and the holds.
    """

    def __init__(
        self,
        caches: Caches,
        policies: PeerPolicies,
        sources: Sources,
        budgets: Budgets,
        book: AddressBook,
        allocator: Allocator,
        wake: Callable[[Name, str], None],
    ) -> None:
        # The imports that someone else has deleted, until each is made again or found unwanted.
        self.deleted: dict[Name, ServiceImport] = {}
        self._sources, self._allocator, self._wake = sources, allocator, wake
        self._policies, self._budgets, self._book = policies, budgets, book
        self._loaded = False
        sources.imported.handlers.append(self._import_changed)
        caches.get(IP_ADDRESSES).handlers.append(self._address_changed)

    def load(self) -> None:
        """Reads what is in place, unless that has been done. Call it before deciding anything."""
        if self._loaded:
            return
        imports = list(filter(may_adopt_import, self._sources.imported.objects.values()))
        self._allocator.load(imports, self._payer)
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
        """Charges the peers for this merge, and lets in what waited for any room that it frees."""
        takes_part = self._sources.takes_part(name[0])
        of_peers = self._sources.of_peers(name) if takes_part else ()
        excesses = {each.export.cluster: each.excess for each in of_peers if each.excess}
        # One export is woken at a time. When it stops waiting, it wakes the next.
        left = self._budgets.queue(name, excesses)
        for peer in left | self._charge(name, merged.exports if merged else ()):
            max_imports = self._policies.of(peer).max_imports
            if waiting := self._budgets.next_in_line(peer, max_imports):
                self._wake(waiting, peer)

    def _charge(self, name: Name, exports: Iterable[Export]) -> set[str]:
        # An address that is kept for a peer's former import keeps its place in that peer's budget.
        sizes = {self._book.claims.get(name, Claim()).peer: 0}
        sizes |= {export.cluster: self._budgets.size_of(export) for export in exports}
        local = (NO_PEER, self._sources.cluster)
        return self._budgets.charge(name, {p: size for p, size in sizes.items() if p not in local})

    def _payer(self, imported: ServiceImport) -> str:
        exports = remembered(imported).values()
        return merge(exports).payers(self._sources.cluster)[0] if exports else NO_PEER

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, origin: Origin
    ) -> None:
        if not self._loaded or origin is Origin.WRITE:
            return
        if new and old is None:
            self._allocator.adopt(new, self._payer(new))
        # Our own delete takes it out of the cache, so one with a finalizer comes back as new.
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
            self._wake(name, "")


def _is_live(imported: ServiceImport | None) -> bool:
    return imported is not None and not imported.metadata.deletion_timestamp
