"""Keeps each export's endpoints under the derived name, for a publisher that needs them there.

1. Create, patch or delete the export's carrier. Only an import of shape CLUSTERSET has one.
2. Copy the exported slices to a carrier without a selector, or to an import of shape GLOBAL.
3. Delete copies that are no longer needed, but only once other slices have their endpoints.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from clustermesh.formats.records import Export
from daemon.features.mcs.carriers import carrier
from daemon.features.mcs.exports.merge import refused_ports
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.gate import Gate
from daemon.features.mcs.marks import is_marked
from daemon.features.mcs.shapes.publishers import Publishers
from daemon.features.mcs.shapes.shape import Shape, Shapes, carried_by, shape_of
from daemon.imports.decision import Action
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.local.annotations import IMPORT, OTHER_SLICES
from daemon.local.slices import current_slices, is_ready, usable
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from kube.apply import SliceWriter
from kube.cache.store import Name, Origin, name_of, service_of
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.mcs import SERVICE_EXPORTS, derived_name, import_of
from kube.reconciler import Plan, removal
from kube.reconciler.plan import order
from kube.types import ENDPOINT_SLICES, SERVICES, EndpointSlice, OwnerReference, Service
from kube.workqueue.urgency import Urgency

# Seconds between checks of a carrier that waits for imported slices to go, or for its name.
_RECHECK_PERIOD = 1.0


class Carriers:
    """The controller of carriers and copied slices. Its keys are the names of exports.

    `problems` says why an export's endpoints are not in place, and `listeners` are called with a
    name when its entry there changes. `has_imported` says whether a Service has, or is about to
    get, a slice that would be exported again if the Service were global.
    """

    def __init__(
        self,
        caches: Caches,
        sources: Sources,
        imports: Imports,
        gate: Gate,
        publishers: Publishers,
        shapes: Shapes,
        has_imported: Callable[[Name], bool],
        *,
        workers: int,
        dry_run: bool,
    ) -> None:
        self.problems: dict[Name, str] = {}
        self.listeners: Listeners[Name] = Listeners(urgency_of=lambda _: Urgency.LIVE)
        self.paused: Name | None = None  # the import that is being moved
        # Held for a move, and while a carrier is created: it would export the slices of a move.
        self.lock = asyncio.Lock()
        self.slice_cache = cache = caches.get(ENDPOINT_SLICES, OTHER_SLICES)
        self.copies = cache.index(carrier.copied_for)
        self._sources, self._imports, self._gate, self._shapes = sources, imports, gate, shapes
        self.has_imported, self._dry_run = has_imported, dry_run
        self._client, self._services = caches.client, caches.get(SERVICES)
        self._by_service = cache.index(service_of)
        self._writer = SliceWriter(cache, self.copies, dry_run=dry_run)
        self.controller = Controller(
            "mcs-slices",
            self._reconcile,
            self._keys,
            workers=workers,
            relist=[cache],
            reset=self.problems.clear,
        )
        watch = self.controller.watch
        watch(sources.exports, lambda each: [name_of(each)])
        watch(sources.exports.unreadable_listeners, lambda name: [name])
        watch(cache, self._keys_of_slice)
        watch(gate.listeners, self._keys)
        watch(publishers.listeners, self._keys)
        # Our own writes count for these two.
        watch(self._services.handlers, self._keys_of_service)
        watch(imports.slice_cache.handlers, self._keys_of_imported_slice)

    async def wanted_carrier(self, name: Name, old: Service | None) -> Service | None:
        """The carrier that the export needs in shape CLUSTERSET; None if nothing is exported."""
        version = (await self._client.as_served(SERVICE_EXPORTS)).group_version
        own, export = self._sources.own(name), self._sources.service_export(name)
        if not (export and isinstance(own, Export)):
            return None
        # This owner ends the export even if the ServiceExport is deleted while we are down.
        owner = OwnerReference(version, "ServiceExport", name[1], export.metadata.uid)
        exported, lost = self._services.objects[name], self._lost_ports(name, own)
        return carrier.wanted_carrier(old, exported, self._originals(name), lost, owner)

    def plan(self, name: Name) -> Plan:
        """Plans the writes that bring the copied slices up to date."""
        if name == self.paused:
            return []
        existing = self.copies[name]
        derived, own = self._services.get(name[0], derived_name(*name)), self._sources.own(name)
        if derived is None:
            return removal([each for each in existing if is_marked(each)])
        if not is_marked(derived):
            return []
        if not isinstance(own, Export) or not self._needs_copies(name, derived):
            return removal(existing)
        exported, lost = self._services.objects[name], self._lost_ports(name, own)
        originals = self._originals(name)
        changes = carrier.copy_changes(own.cluster, exported, derived, originals, existing, lost)
        return order(changes, may_create=not derived.metadata.deletion_timestamp)

    def _needs_copies(self, name: Name, derived: Service) -> bool:
        """Whether the derived Service depends on copies, perhaps until others replace them."""
        if carried_by(derived):
            if not derived.spec.selector:
                return True
            others = (s for s in self._by_service[name_of(derived)] if not carrier.copied_for(s))
            wanted = _ready_addresses(self._originals(name))
            return name in self.copies and not wanted <= _ready_addresses(others)
        if shape_of(derived, name) is Shape.GLOBAL:
            return True
        if name not in self.copies:
            return False
        pair = Pair(*name_of(derived), self._sources.cluster)
        decision, slices = self._imports.decision_for(pair), self._imports.slices[pair]
        wanted = {
            each.address
            for each in usable(self._imports.decide(pair.name).service, decision.backends)
        }
        written = {endpoint.addresses[0] for each in slices for endpoint in each.endpoints}
        return decision.action is Action.HOLD or not wanted <= written

    def _originals(self, name: Name) -> Sequence[EndpointSlice]:
        return current_slices(self._services.objects[name], self._by_service[name])

    def _lost_ports(self, name: Name, own: Export) -> set[str]:
        merged = self._sources.merged(name)
        return {port.name for port in refused_ports(own.ports, merged.ports)} if merged else set()

    def _keys(self) -> set[Name]:
        exports, carriers = self._sources.exports, map(carried_by, self._services.objects.values())
        return {*exports.objects, *exports.unreadable, *filter(None, (*self.copies, *carriers))}

    async def _reconcile(self, name: Name) -> None:
        derived = name[0], derived_name(*name)
        # After a hand-back, the copies are ours until Cilium's operator removes our mark.
        if name == self.paused or not self._sources.served:
            return
        exported = isinstance(self._sources.own(name), Export) and self._services.get(*derived)
        if (self.copies[name] or self._shapes.carrier(name)) and not exported:
            await self._sources.refresh(name)  # the caches may lag, so confirm before deleting
            await self._services.refresh(*derived)
        try:
            writes = self._gate.is_open and not self._dry_run
            problem = await self._write_carrier(name) if writes else ""
            plan = partial(self.plan, name)
            await self._writer.converge(name, plan, f"{derived[1]}-", lambda _: None)
        except ApiError as error:
            if error.refused:
                self._set_problem(name, f"its endpoints cannot be carried to Cilium: {error}")
            elif error.outdated:
                await self._services.refresh(*derived)
            raise
        self._set_problem(name, problem)
        if problem:
            self.controller.add_after(name, _RECHECK_PERIOD)

    async def _write_carrier(self, name: Name) -> str:
        """Creates, patches or deletes the carrier. Returns why it has to wait, if it does."""
        old = self._shapes.carrier(name)
        wanted = await self.wanted_carrier(name, old)
        if name == self.paused or not (old or (wanted and self._has_carrier_shape(name))):
            return ""
        if old and old.metadata.deletion_timestamp:
            return "the Service that carries its endpoints to Cilium is being deleted"
        if old and wanted and not carrier.must_be_replaced(old, wanted):
            if wanted != old:
                await self._services.patch(old, wanted)
            return ""
        if old:
            await self._services.delete(old)
        async with self.lock:
            return await self._create_carrier(name)

    async def _create_carrier(self, name: Name) -> str:
        derived, wanted = (name[0], derived_name(*name)), await self.wanted_carrier(name, None)
        if not (wanted and self._has_carrier_shape(name)) or self._shapes.carrier(name):
            return ""
        if self._services.get(*derived):
            return f"Service {derived[1]} exists, and belongs to someone else"
        if self.has_imported(derived):
            return "imported slices of its former Service are yet to be deleted"
        await self._services.create(wanted)
        return ""

    def _has_carrier_shape(self, name: Name) -> bool:
        return (self._shapes.current(name) or self._shapes.wanted(name)) is Shape.CLUSTERSET

    def _set_problem(self, name: Name, problem: str) -> None:
        before = self.problems.pop(name, "")
        if problem:
            self.problems[name] = problem
        if problem != before:
            self.listeners.notify(name)

    def _keys_of_service(
        self, old: Service | None, new: Service | None, _: Origin
    ) -> Iterator[Name]:
        for service in filter(None, (old, new)):
            name = import_of(service) or carried_by(service) or name_of(service)
            if carried_by(service) or name in self.copies or self._sources.service_export(name):
                yield name

    def _keys_of_slice(self, slice_: EndpointSlice) -> list[Name]:
        service = self._services.objects.get(service_of(slice_))
        name = carrier.copied_for(slice_) or (service and carried_by(service)) or service_of(slice_)
        is_carried = name in self.copies or (
            self._sources.service_export(name) and self._shapes.current(name) is not Shape.DERIVED
        )
        return [name] if is_carried else []

    def _keys_of_imported_slice(
        self, _old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> list[Name]:
        imported = new and new.metadata.annotations.get(IMPORT)
        name = (new.metadata.namespace, imported) if new and imported else None
        return [name] if name and name in self.copies else []


def _ready_addresses(slices: Iterable[EndpointSlice]) -> set[str]:
    return {e.addresses[0] for each in slices for e in each.endpoints if is_ready(e.conditions)}
