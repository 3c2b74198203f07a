"""The names under clusterset.local, kept equal to the cached ServiceImports and slices."""

from collections.abc import Sequence

import dns.name

from daemon.features.dns.records import (
    NO_RECORDS,
    SERVICES,
    VERSION_NAME,
    ZONE,
    Names,
    Records,
    WireName,
    import_names,
    slice_families,
    slice_names,
)
from kube.cache.store import Name, Origin, Store, name_of
from kube.listeners import Listeners
from kube.mcs import IMPORT_NAME_LABEL, ServiceImport
from kube.types import EndpointSlice


def _import_of(slice_: EndpointSlice) -> Name:
    return slice_.metadata.namespace, slice_.metadata.labels.get(IMPORT_NAME_LABEL, "")


class Zone:
    """The records of each DNS name, kept separately for each object that adds some.

    A change to an object replaces only that object's records. `listeners` are called with each name
    that it affects.
    """

    def __init__(self, imports: Store[ServiceImport], slices: Store[EndpointSlice]) -> None:
        self.listeners: Listeners[WireName] = Listeners()
        self.names_indexed = 0
        self._imports = imports
        self._slices = slices.index(_import_of)
        self._records = {
            name.to_digestable(): [NO_RECORDS] for name in (ZONE, SERVICES, VERSION_NAME)
        }
        self._from_imports: dict[Name, Names] = {}
        self._from_slices: dict[Name, Names] = {}
        imports.handlers.append(self._import_changed)
        slices.handlers.append(self._slice_changed)

    def find(self, name: WireName) -> Sequence[Records]:
        """The name's records. The sequence is empty only if the name does not exist."""
        return self._records.get(name, ())

    def is_unreadable(self, name: WireName) -> bool:
        """Whether the name belongs to a ServiceImport that cannot be decoded."""
        if not self._imports.unreadable:  # decoding the name takes longer than a whole reply
            return False
        labels = dns.name.from_wire(name, 0)[0].labels
        service, namespace = (b"", b"", *labels[: -len(SERVICES)])[-2:]
        return (namespace.decode("latin-1"), service.decode("latin-1")) in self._imports.unreadable

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, _: Origin
    ) -> None:
        if not (imported := new or old) or (old and new and old.spec == new.spec):
            return
        self._replace(self._from_imports, name_of(imported), import_names(new) if new else {})
        if slice_families(old) != slice_families(new):
            for slice_ in self._slices[name_of(imported)]:
                self._index(slice_)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        if new:
            self._index(new)
        elif old:
            self._replace(self._from_slices, name_of(old), {})

    def _index(self, slice_: EndpointSlice) -> None:
        names = slice_names(slice_, slice_families(self._imports.get(*_import_of(slice_))))
        self._replace(self._from_slices, name_of(slice_), names)

    def _replace(self, by_object: dict[Name, Names], key: Name, new: Names) -> None:
        old = by_object.pop(key, {})
        if new:
            by_object[key] = new
        for name, records in new.items():
            self._records.setdefault(name, []).append(records)
        for name, records in old.items():
            self._records[name].remove(records)
            if not self._records[name]:
                del self._records[name]
        self.names_indexed += len(new)
        for name in old.keys() | new.keys():
            self.listeners.notify(name)
