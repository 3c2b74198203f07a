"""Moves an import, with its address, from one Service to another.

Only one Service can have the address, so clients cannot connect between the delete and the create.
These steps keep that gap short, and make sure that it ends:

1. Have the apiserver try the deletes and the creates as a dry run.
2. Write the new Service's slices, as copies of the old one's. The ServiceImport owns them for now.
3. Delete the old Service and create the new one, back to back.
4. If the old Service was being exported, create the carrier that takes its name.
"""

from collections.abc import Iterator
from functools import partial

import structlog
import tenacity
from msgspec.structs import replace

from daemon.features.mcs.carriers.carrier import MANAGER
from daemon.features.mcs.carriers.controller import Carriers
from daemon.features.mcs.marks import is_marked
from daemon.features.mcs.objects import moved_service
from daemon.features.mcs.shapes.shape import Shape, Shapes, shape_of
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.local.annotations import IMPORT, IMPORT_MANAGER, MESH_MANAGER
from daemon.local.targets import exporters_of, is_staged
from daemon.runtime.caches import Caches
from kube.apply import SliceWriter
from kube.cache.store import Name, name_of
from kube.errors import ApiError
from kube.mcs import IMPORT_NAME_LABEL, SERVICE_IMPORTS, SOURCE_CLUSTER_LABEL, ServiceImport
from kube.reconciler import Plan, removal
from kube.reconciler.plan import SliceChange, order
from kube.types import (
    ENDPOINT_SLICES,
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    SERVICES,
    EndpointSlice,
    ObjectMeta,
    OwnerReference,
    Service,
    cluster_ips,
)

# The new Service has the labels and annotations that others put on the old one. Under our usual
# name, managedFields would call those ours, and our next patch would remove them.
_FIELD_MANAGER = "clustermesh-sync-move"
_RELEASE_TIMEOUT = 5.0

log = structlog.get_logger()


class Mover:
    """Moves one import at a time. `waiting` says why each import that is to move has not."""

    def __init__(
        self, caches: Caches, imports: Imports, shapes: Shapes, carriers: Carriers
    ) -> None:
        self.waiting: dict[Name, str] = {}
        self._client, self._services = caches.client, caches.get(SERVICES)
        self._imports, self._shapes, self._carriers = imports, shapes, carriers
        self.staged = imports.slice_cache.index(_staged_for)
        self._writer = SliceWriter(imports.slice_cache, self.staged, dry_run=False)

    def has_all_slices(self, service: Service) -> bool:
        """Whether the slices have each exporter's backends.

        A Service that stops being global has no others, since Cilium no longer adds the peers'.
        """
        for cluster in exporters_of(service).clusters or ():
            pair = Pair(*name_of(service), cluster)
            decision = self._imports.decision_for(pair)
            if (decision.connecting or decision.backends) and pair not in self._imports.slices:
                return False
        return True

    async def move(self, imported: ServiceImport, old: Service, shape: Shape) -> None:
        """Replaces the import's Service with one of that shape, or records in `waiting` why not."""
        name = name_of(imported)
        if old.metadata.finalizers:
            self.waiting[name] = "its Service has a finalizer, which would keep the address in use"
            return
        if shape is not Shape.GLOBAL and not self.has_all_slices(old):
            self.waiting[name] = "the slices of some of its clusters are yet to be written"
            return
        async with self._carriers.lock:
            self._carriers.paused = name
            try:
                await self._move(imported, old, shape)
            except ApiError as error:
                if not error.refused:
                    raise
                self.waiting[name] = f"the apiserver refuses a part of the move: {error}"
            finally:
                self._carriers.paused = None
                self._carriers.controller.add(name)

    async def make_global(self, name: Name, service: Service) -> None:
        """Takes the next step towards making the import's Service global in place.

        It first loses the annotation that names its import, which gives its slices the mesh
        manager. Only after that may Cilium export it.
        """
        meta = service.metadata
        notes = {key: value for key, value in meta.annotations.items() if key != IMPORT}
        if notes == meta.annotations and not self._carriers.has_imported(name_of(service)):
            notes = moved_service(service, name, Shape.GLOBAL).metadata.annotations
        else:
            self.waiting[name] = "its slices are yet to get Cilium's manager"
        if notes != meta.annotations:
            wanted = replace(service, metadata=replace(meta, annotations=notes))
            await self._services.patch(service, wanted)

    async def remove_unused(self, name: Name, service_name: str = "") -> None:
        """Deletes the slices that an unfinished move wrote, except those for this Service."""

        def plan() -> Plan:
            staged = self.staged[name]
            return removal(
                [s for s in staged if s.metadata.labels[SERVICE_NAME_LABEL] != service_name]
            )

        if name in self.staged:
            await self._writer.converge(name, plan, "", lambda _: None)

    async def _move(self, imported: ServiceImport, old: Service, shape: Shape) -> None:
        name, services = name_of(imported), self._services
        new = moved_service(old, name, shape)
        occupant = services.get(*name_of(new))
        if occupant and not (is_marked(occupant) or occupant in self._shapes.services(name)):
            self.waiting[name] = f"Service {new.metadata.name} exists, and belongs to someone else"
            return
        if occupant and occupant.metadata.finalizers:
            self.waiting[name] = "the Service whose name it is to take has a finalizer"
            return
        was_exported = shape_of(old, name) is Shape.GLOBAL
        carrier = await self._carriers.wanted_carrier(name, None) if was_exported else None
        version = (await self._client.as_served(SERVICE_IMPORTS)).group_version
        owner = OwnerReference(version, "ServiceImport", name[1], imported.metadata.uid, True)
        for each in filter(None, (new, carrier)):
            await self._try_out(each)
        for each in filter(None, (occupant, old)):
            await self._client.delete(SERVICES, each, dry_run=True)
        if first := next(self._new_slices(name, old, shape, owner), None):
            meta = replace(first.metadata, name=f"{new.metadata.name}.moved.trial")
            await self._client.create(ENDPOINT_SLICES, replace(first, metadata=meta), dry_run=True)

        # The occupant may be a carrier, which would export slices of the import manager.
        if occupant and shape is not Shape.GLOBAL:
            await services.delete(occupant)
            occupant = None
        plan = partial(self._plan_slices, name, old, shape, owner)
        if not await self._writer.converge(
            name, plan, f"{new.metadata.name}.moved.", lambda _: None
        ):
            self.waiting[name] = "its new slices are being written"
            return
        # The garbage collector would delete the exported copies along with their Service.
        for copy in self._carriers.copies[name] if carrier or occupant else ():
            meta = replace(copy.metadata, owner_references=(owner,))
            await self._carriers.slice_cache.update(replace(copy, metadata=meta))

        if occupant:
            await services.delete(occupant)
        await services.delete(old)
        await self._create(new)
        if carrier:
            await services.create(carrier)
        log.info("moved an import", service=name, to=new.metadata.name)

    async def _try_out(self, service: Service) -> None:
        """Raises the error with which validation, a quota or a webhook would refuse the Service."""
        if cluster_ips(service):  # a dry run would check the address against a random range
            service = replace(service, spec=replace(service.spec, cluster_ip="", cluster_ips=()))
        try:
            await self._client.create(SERVICES, service, dry_run=True)
        except ApiError as error:
            if error.reason != "AlreadyExists":  # which is checked last
                raise

    async def _create(self, service: Service) -> None:
        """Creates the Service, as soon as the apiserver has released its address."""
        await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: "failed to allocate" in str(error)),
            wait=tenacity.wait_fixed(0.02),
            stop=tenacity.stop_after_delay(_RELEASE_TIMEOUT),
            reraise=True,
        )(self._services.create, service, manager=_FIELD_MANAGER)

    def _plan_slices(self, name: Name, old: Service, shape: Shape, owner: OwnerReference) -> Plan:
        creates = (SliceChange(None, each) for each in self._new_slices(name, old, shape, owner))
        return order([*creates, *(SliceChange(each, None) for each in self.staged[name])])

    def _new_slices(
        self, name: Name, old: Service, shape: Shape, owner: OwnerReference
    ) -> Iterator[EndpointSlice]:
        imports = self._imports
        slices = [
            s for pair in imports.pairs.of_service(name_of(old)) for s in imports.slices[pair]
        ]
        if shape_of(old, name) is Shape.GLOBAL:
            slices += self._carriers.copies[name]
        for each in slices:
            meta = each.metadata
            labels = {
                SOURCE_CLUSTER_LABEL: meta.labels.get(SOURCE_CLUSTER_LABEL, ""),
                SERVICE_NAME_LABEL: shape.service_name(name),
                IMPORT_NAME_LABEL: name[1],
                MANAGED_BY_LABEL: MESH_MANAGER if shape is Shape.GLOBAL else IMPORT_MANAGER,
            }
            notes = {} if meta.labels[MANAGED_BY_LABEL] == MANAGER else meta.annotations
            staged = ObjectMeta(
                namespace=name[0],
                labels=labels,
                annotations={**notes, IMPORT: name[1]},
                owner_references=(owner,),
            )
            yield replace(each, metadata=staged)


def _staged_for(slice_: EndpointSlice) -> Name | None:
    meta = slice_.metadata
    return (meta.namespace, meta.annotations.get(IMPORT, "")) if is_staged(slice_) else None
