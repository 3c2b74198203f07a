"""Copies the slices of an exported Service to its derived Service.

The copies are this cluster's backends in the import, and its exporter publishes them to the peers.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import sha256

from msgspec.structs import replace

from clustermesh.formats.records import Export, Port
from daemon.features.mcs.exports.merge import refused_ports
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.gate import Gate
from daemon.features.mcs.marks import MARK, is_marked
from daemon.features.mcs.objects import is_headless
from daemon.local.annotations import OTHER_SLICES
from daemon.local.slices import current_slices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from kube.apply import SliceWriter
from kube.cache.store import Name, Origin, name_of, service_of
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.mcs import IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL, derived_name, import_of
from kube.reconciler import Options, Plan, is_owned, removal
from kube.reconciler.plan import SliceChange, order
from kube.reconciler.template import Template
from kube.types import ENDPOINT_SLICES, MANAGED_BY_LABEL, SERVICES, EndpointSlice, Service
from kube.workqueue.urgency import Urgency

# The manager and the label are Cilium's, so that slices which Cilium copied are adopted in place.
MANAGER = "endpointslice-local-mcsapi-controller.cilium.io"
_ORIGINAL_LABEL = "service.cilium.io/local-endpointslice"
_LONGEST_LABEL = 63


class LocalSlices:
    """The controller that copies the slices of each exported Service.

    `refusals` has the error of each name whose copy the apiserver refused. `listeners` are called
    with a name when its entry there changes.
    """

    def __init__(
        self, caches: Caches, sources: Sources, gate: Gate, *, workers: int, dry_run: bool
    ) -> None:
        self.refusals: dict[Name, str] = {}
        self.listeners: Listeners[Name] = Listeners(urgency_of=lambda _: Urgency.LIVE)
        self._sources, self._gate = sources, gate
        self._services = caches.get(SERVICES)
        cache = caches.get(ENDPOINT_SLICES, OTHER_SLICES)
        self._by_service = cache.index(service_of)
        self.copies = cache.index(_copied_for)
        self._writer = SliceWriter(cache, self.copies, dry_run=dry_run)
        self.controller = Controller(
            "mcs-slices",
            self._reconcile,
            self._keys,
            workers=workers,
            relist=[cache],
            reset=self.refusals.clear,
        )
        self.controller.watch(sources.exports, lambda each: [name_of(each)])
        self.controller.watch(sources.exports.unreadable_listeners, lambda name: [name])
        # Our own writes count here: the copies can be made only once the derived Service exists.
        self.controller.watch(self._services.handlers, self._keys_of_service)
        self.controller.watch(cache, self._keys_of_slice)
        self.controller.watch(gate.listeners, self._keys)

    def plan(self, name: Name) -> Plan:
        """Plans the writes that bring the derived Service's copied slices up to date."""
        existing = self.copies[name]
        derived, own = self._services.get(name[0], derived_name(*name)), self._sources.own(name)
        if derived is None:
            return removal([each for each in existing if is_marked(each)])
        if not is_marked(derived):
            return []
        if not isinstance(own, Export):
            return removal(existing)
        originals = current_slices(self._services.objects[name], self._by_service[name])
        changes = _changes(own, derived, originals, existing)
        return order(changes, may_create=not derived.metadata.deletion_timestamp)

    def _keys(self) -> set[Name]:
        exports = self._sources.exports
        return {*exports.objects, *exports.unreadable, *filter(None, self.copies)}

    async def _reconcile(self, name: Name) -> None:
        if not self._gate.is_open:
            return
        derived = name[0], derived_name(*name)
        exported = isinstance(self._sources.own(name), Export) and self._services.get(*derived)
        if self.copies[name] and not exported:  # the caches may lag, so confirm before deleting
            await self._sources.refresh(name)
            await self._services.refresh(*derived)
        try:
            plan = partial(self.plan, name)
            await self._writer.converge(name, plan, f"{derived[1]}-", lambda _: None)
        except ApiError as error:
            if error.refused:
                self._set_refusal(
                    name, f"an EndpointSlice of the derived Service was refused: {error}"
                )
            raise
        self._set_refusal(name, "")

    def _set_refusal(self, name: Name, refusal: str) -> None:
        before = self.refusals.pop(name, "")
        if refusal:
            self.refusals[name] = refusal
        if refusal != before:
            self.listeners.notify(name)

    def _keys_of_service(
        self, old: Service | None, new: Service | None, _: Origin
    ) -> Iterator[Name]:
        names = (import_of(each) or name_of(each) for each in (old, new) if each)
        return filter(self._is_exported_or_copied, names)

    def _keys_of_slice(self, slice_: EndpointSlice) -> list[Name]:
        name = _copied_for(slice_) or service_of(slice_)
        return [name] if self._is_exported_or_copied(name) else []

    def _is_exported_or_copied(self, name: Name) -> bool:
        return bool(self._sources.service_export(name)) or name in self.copies


def _copied_for(slice_: EndpointSlice) -> Name | None:
    """The import for which this slice was copied; None if the slice is not such a copy."""
    meta = slice_.metadata
    if meta.labels.get(MANAGED_BY_LABEL) == MANAGER and IMPORT_NAME_LABEL in meta.labels:
        return meta.namespace, meta.labels[IMPORT_NAME_LABEL]
    return None


def _changes(
    export: Export,
    derived: Service,
    originals: Sequence[EndpointSlice],
    existing: Sequence[EndpointSlice],
) -> Iterator[SliceChange]:
    """Yields the changes that leave one copy of each original, less the ports in conflict."""
    imported = [Port(port.name, port.port, port.protocol) for port in derived.spec.ports]
    refused = {port.name for port in refused_ports(export.ports, imported)}
    live = (each for each in existing if not each.metadata.deletion_timestamp)
    spare = {each.metadata.name: each for each in sorted(live, key=name_of)}
    reusable = {
        (each.metadata.labels.get(_ORIGINAL_LABEL), each.address_type): each
        for each in spare.values()
        if is_owned(each, derived)
    }
    for original in originals:
        ports = tuple(port for port in original.ports if (port.name or "") not in refused)
        if original.ports and not ports and not is_headless(derived):
            continue
        label = _as_label(original.metadata.name)
        labels = {SOURCE_CLUSTER_LABEL: export.cluster, _ORIGINAL_LABEL: label}
        template = Template.of(derived, Options(MANAGER, labels=labels, annotations={**MARK}))
        if old := reusable.get((label, original.address_type)):
            del spare[old.metadata.name]
        contents = original.endpoints, ports
        if not (old and template.matches(old.metadata) and (old.endpoints, old.ports) == contents):
            meta = template.stamp(old.metadata if old else None)
            yield SliceChange(old, replace(original, metadata=meta, ports=ports))
    yield from (SliceChange(old, None) for old in spare.values())


def _as_label(name: str) -> str:
    """A slice's name as a label value. A name that is too long for one is hashed."""
    return name if len(name) <= _LONGEST_LABEL else sha256(name.encode()).hexdigest()[:32]
