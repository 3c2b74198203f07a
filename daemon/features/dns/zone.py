"""The names under clusterset.local, kept equal to the cached ServiceImports and slices."""

from dns.rdatatype import RdataType

from daemon.features.dns.records import SERVICES, ZONE, Labels, Records, records_of
from kube.listeners import Listeners
from kube.mcs import IMPORT_NAME_LABEL, ServiceImport
from kube.store import Name, Origin, Store, name_of
from kube.types import EndpointSlice

# The server's own records: the SOA, and the version of the specification that it follows.
_FIXED: dict[Labels, Records] = {
    ZONE: {RdataType.SOA: {"clusterset.local. hostmaster.clusterset.local. 1 7200 1800 86400 5"}},
    (b"dns-version", *ZONE): {RdataType.TXT: {"1.0.0"}},
    SERVICES: {},
}


def scope_of(name: Labels) -> Name:
    """The namespace and import that a name belongs to. Either is empty for a name above them."""
    above = name[: -len(SERVICES)] if name[-len(SERVICES) :] == SERVICES else ()
    service, namespace = (b"", b"", *above)[-2:]
    return namespace.decode("latin-1"), service.decode("latin-1")


def _import_of(slice_: EndpointSlice) -> Name:
    return slice_.metadata.namespace, slice_.metadata.labels.get(IMPORT_NAME_LABEL, "")


class Zone:
    """Looks up names. An import's records are made when it is first asked for after a change.

    `listeners` hear each scope whose names may have changed.
    """

    def __init__(self, imports: Store[ServiceImport], slices: Store[EndpointSlice]) -> None:
        self.listeners: Listeners[Name] = Listeners()
        self._imports = imports
        self._namespaces = imports.index("namespace", lambda each: each.metadata.namespace)
        self._slices = slices.index("import", _import_of)
        self._names: dict[Name, dict[Labels, Records]] = {}
        imports.handlers.append(self._import_changed)
        slices.handlers.append(self._slice_changed)

    def find(self, name: Labels) -> Records | None:
        """The name's records, or None if there is no such name."""
        namespace, service = scope = scope_of(name)
        if not namespace:
            return _FIXED.get(name)
        if not service:
            return {} if namespace in self._namespaces else None
        if scope not in self._names:
            if (imported := self._imports.get(*scope)) is None:
                return None
            self._names[scope] = records_of(imported, self._slices[scope])
        return self._names[scope].get(name)

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, _: Origin
    ) -> None:
        if old and new and old.spec == new.spec:
            return
        for namespace, name in map(name_of, filter(None, (old, new))):
            self._forget((namespace, name))
            self._forget((namespace, ""))

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        for slice_ in filter(None, (old, new)):
            self._forget(_import_of(slice_))

    def _forget(self, scope: Name) -> None:
        self._names.pop(scope, None)
        self.listeners.notify(scope)
