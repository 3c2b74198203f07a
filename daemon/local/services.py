"""The local Services and Namespaces, and which endpoints each Service has asked for."""

from collections.abc import Iterable

from daemon.local import annotations
from daemon.local.opt_in import Refusal, opt_in
from daemon.local.service_imports import ServiceImports
from daemon.local.slices import is_abandoned
from daemon.local.targets import Exporters, Kind, Target, exporters_of, is_staged, target_of
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of, service_of
from kube.listeners import Listeners
from kube.mcs import derived_name, import_of, is_derived_name, other_service_name, service_names
from kube.types import NAMESPACES, SERVICES, EndpointSlice, Object, Service

# How many hashed names are remembered. Peers choose the names, so there must be a limit.
_MOST_HASHED_NAMES = 40_000


class LocalServices:
    """The cached Services and Namespaces. `imports` is None unless Multi-Cluster Services are on.

    `listeners` are called with each Service that has changed, or whose Namespace's annotations or
    whose import's exporters have. `record_listeners` are then called with each name of a peer's
    record for which `wants` may have changed.
    """

    def __init__(
        self, caches: Caches, default_global_namespace: bool, imports: ServiceImports | None = None
    ) -> None:
        self.services = caches.get(SERVICES, required=True)
        self.namespaces = caches.get(NAMESPACES, required=True)
        self.imports = imports
        self.by_namespace = self.services.index(lambda each: each.metadata.namespace)
        self.import_targets: dict[Name, Target] = {}  # the imports' Services, and the aliases
        self.listeners: Listeners[Name, Origin] = Listeners(
            urgency_of=lambda _, origin: origin.urgency
        )
        self.record_listeners: Listeners[Name] = Listeners()
        self._by_record: dict[Name, tuple[Name, ...]] = {}  # the keys of `import_targets`
        self._unhashed: dict[Name, Name] = {}  # each hashed name's import, the oldest first
        self._default_global_namespace = default_global_namespace
        self.services.handlers.append(self._service_changed)
        self.namespaces.handlers.append(self._namespace_changed)
        if imports:
            imports.listeners.append(self._import_changed)

    def target(self, name: Name) -> Target:
        """Where the Service of this name gets its endpoints, if it gets any."""
        return self.import_targets.get(name) or Target(record=name)

    def targets_of(self, record: Name) -> tuple[Name, ...]:
        """The Services that the peers' records of this name are for. They need not exist."""
        found = self._by_record.get(record, ())
        return found if record in self.import_targets else (record, *found)

    def targets_of_import(self, imported: Name) -> tuple[Name, ...]:
        """The import's Service and its aliases."""
        record = imported[0], derived_name(*imported) if self._by_record else ""
        return self._by_record.get(record, ())

    def shown_name(self, name: Name) -> Name:
        """The name that people see for a Service or a peer's record.

        For an import's Service, carrier or record, that is the import's own name. Any other name,
        an alias's too, is returned as it is.
        """
        service = self.services.objects.get(name)
        return (service and _import_behind(service)) or self._unhashed.get(name, name)

    def remember_import(self, imported: Name) -> None:
        """Lets `shown_name` name this import even while it has no Service here."""
        for each in service_names(*imported):
            self._unhashed.pop(hashed := (imported[0], each), None)
            self._unhashed[hashed] = imported
        while len(self._unhashed) > _MOST_HASHED_NAMES:
            del self._unhashed[next(iter(self._unhashed))]

    def wants(self, record: Name) -> bool:
        """Whether any Service gets backends from the peers' records of this name."""
        return not all(map(self.refusal, self.targets_of(record)))

    def exporters(self, name: Name) -> Exporters:
        """The clusters that may give this Service endpoints. It must have no `refusal`."""
        target = self.target(name)
        if target.kind is Kind.ALIAS and self.imports and target.imported:
            return self.imports.exporters(target.imported) or Exporters(frozenset())
        return exporters_of(self.services.objects[name]) if target.imported else Exporters()

    def is_global_namespace(self, name: str) -> bool:
        namespace = self.namespaces.get("", name)
        return annotations.is_global_namespace(namespace, self._default_global_namespace)

    def refusal(self, name: Name) -> Refusal | None:
        """Why the Service of this name gets no remote backends; None if it does."""
        known = self.namespaces.get("", name[0]) is not None
        is_global = self.is_global_namespace(name[0]) if known else None
        target = self.import_targets.get(name)
        refusal = opt_in(self.services.objects.get(name), is_global, of_import=bool(target))
        if refusal or not (target and target.imported and target.kind is Kind.ALIAS):
            return refusal
        if self.imports and self.imports.exporters(target.imported):
            return None
        unknown = self.imports and self.imports.may_exist(target.imported)
        return Refusal.IMPORT_UNKNOWN if unknown else Refusal.NO_IMPORT

    def awaits_service(self, slice_: EndpointSlice) -> bool:
        """Whether the slice was staged by a move that has yet to create the slice's Service.

        While both of the import's Service names are taken, the move is about to replace one.
        """
        name = service_of(slice_)
        return is_staged(slice_) and (name not in self.services.objects or bool(self._other(name)))

    async def refresh(self, name: Name) -> None:
        """Reads the Service, its Namespace and any import that it names from the apiserver again.

        Call it before deleting anything because of `refusal`, since the cache may be behind.
        """
        if name[1] and await self.services.refresh(*name):
            await self.namespaces.refresh("", name[0])
            target = self.target(name)
            if self.imports and target.imported and target.kind is Kind.ALIAS:
                await self.imports.refresh(target.imported)

    async def confirm_abandoned(self, name: Name, slices: Iterable[EndpointSlice]) -> None:
        """Reads the Service again if a slice looks abandoned.

        The slice may belong to a newer Service of the same name, which the cache has not seen yet.
        """
        service = self.services.objects.get(name)
        if service and any(is_abandoned(service, each) for each in slices):
            await self.services.refresh(*name, by_list=True)

    def _service_changed(self, old: Service | None, new: Service | None, origin: Origin) -> None:
        if service := new or old:
            if imported := _import_behind(service):
                self.remember_import(imported)  # its slices and records may outlast it
            before = self.target(name := name_of(service)).record
            self._set_target(name, target_of(new) if new else None)
            self._notify(name, origin)
            if before != self.target(name).record:
                self.record_listeners.notify(before)
            if new is None and (other := self._other(name)):
                self._notify(other, origin)  # its slices no longer await a move

    def _other(self, name: Name) -> Name | None:
        """The existing Service that has an import's other name, if this is one of the two."""
        other = name[0], other_service_name(name[1])
        return other if is_derived_name(name[1]) and other in self.services.objects else None

    def _set_target(self, name: Name, target: Target | None) -> None:
        if old := self.import_targets.pop(name, None):
            others = tuple(each for each in self._by_record.pop(old.record) if each != name)
            if others:
                self._by_record[old.record] = others
        if target and target.imported:
            self.import_targets[name] = target
            self._by_record[target.record] = (*self._by_record.get(target.record, ()), name)

    def _namespace_changed(self, old: Object | None, new: Object | None, origin: Origin) -> None:
        if new and (old is None or old.metadata.annotations != new.metadata.annotations):
            for service in self.by_namespace[new.metadata.name]:
                self._notify(name_of(service), origin)

    def _import_changed(self, imported: Name | None) -> None:
        for name in self.targets_of_import(imported) if imported else list(self.import_targets):
            if self.target(name).kind is Kind.ALIAS:
                self._notify(name, Origin.WATCH if imported else Origin.LIST)

    def _notify(self, name: Name, origin: Origin) -> None:
        self.listeners.notify(name, origin)
        self.record_listeners.notify(self.target(name).record)


def _import_behind(service: Service) -> Name | None:
    """The import whose Service or carrier this is, whoever made it."""
    meta = service.metadata
    carried = meta.annotations.get(annotations.CARRIES)
    if carried and meta.name == derived_name(meta.namespace, carried):
        return meta.namespace, carried
    return import_of(service)
