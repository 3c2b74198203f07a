"""Writes one ServiceImport, its Service and its status, each only where it differs."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from daemon.features.mcs.addresses.allocator import Allocator
from daemon.features.mcs.addresses.book import AddressBook
from daemon.features.mcs.addresses.ranges import NoAddressError
from daemon.features.mcs.exports.merge import Merged
from daemon.features.mcs.marks import AllowList, is_marked, may_adopt_import
from daemon.features.mcs.mover import Mover
from daemon.features.mcs.objects import is_headless, wanted_import, wanted_service
from daemon.features.mcs.shapes.shape import Shape, Shapes, carried_by, shape_of
from daemon.features.mcs.status import with_import_status
from daemon.local.export_status import PIN
from daemon.local.targets import EXPORTED_BY
from daemon.runtime.caches import Caches
from kube.cache.store import Name, name_of
from kube.conditions import Verdict
from kube.errors import ApiError
from kube.mcs import DERIVED_SERVICE_ANNOTATION, HEADLESS, SERVICE_IMPORTS, ServiceImport
from kube.types import SERVICES, Service

log = structlog.get_logger()


class Obstacle(NamedTuple):
    """Why an import is not ready. The message and the reason go into its Ready condition."""

    message: str
    reason: str = "Pending"
    cause: ApiError | NoAddressError | None = None


class ImportWriter:
    """Writes and removes imports and their Services.

    If the apiserver refuses a write, only the writes that depend on it are skipped, and the status
    reports it. An address is held before the import stops naming it, and named before its hold is
    deleted, so a crash between two writes loses no address.
    """

    def __init__(
        self,
        caches: Caches,
        book: AddressBook,
        allocator: Allocator,
        shapes: Shapes,
        mover: Mover,
        cluster: str,
        allow_list: AllowList,
    ) -> None:
        self._client = caches.client
        self._imports, self._services = caches.get(SERVICE_IMPORTS), caches.get(SERVICES)
        self._book, self._allocator = book, allocator
        self._shapes, self._mover = shapes, mover
        self._cluster = cluster
        self._allow_list = allow_list

    def has_objects(self, name: Name) -> bool:
        """Whether the name has a ServiceImport or a Service that we may delete."""
        return any(map(_may_delete, (self._imports.get(*name), *self._shapes.services(name))))

    def is_current(self, name: Name, merged: Merged) -> bool:
        """Whether the import's Service exists in the right shape, and the import is up to date."""
        imported, shapes = self._imports.get(*name), self._shapes
        in_place = shapes.service(name) and shapes.current(name) is shapes.wanted(name)
        return bool(in_place) and imported == self._wanted(imported, name, merged)

    async def remove(self, name: Name) -> None:
        imported = self._imports.get(*name)
        await self._mover.remove_unused(name)
        for service in filter(_may_delete, self._shapes.services(name)):
            await self._services.delete(service)
        if imported is None or _may_delete(imported):
            await self._allocator.hold(name, in_use=False)
        if imported and _may_delete(imported):
            await self._imports.delete(imported)
            log.info("removed an import", service=name)

    async def hand_back(self, name: Name) -> None:
        """Gives the import a global Service of the derived name, as Cilium's operator expects."""
        imported = self._imports.get(*name)
        for old in filter(_may_delete, self._shapes.services(name)):
            if imported and shape_of(old, name) is Shape.CLUSTERSET:
                await self._mover.move(imported, old, Shape.GLOBAL)
            elif shape_of(old, name) is Shape.DERIVED:
                await self._mover.make_global(name, old)
        if (imported := self._imports.get(*name)) and (service := self._shapes.service(name)):
            meta = imported.metadata
            notes = meta.annotations | {DERIVED_SERVICE_ANNOTATION: service.metadata.name}
            if is_marked(imported) and notes != meta.annotations:
                meta = replace(meta, annotations=notes)
                await self._imports.update(replace(imported, metadata=meta))

    async def write(self, name: Name, merged: Merged) -> Obstacle | None:
        """Updates the objects to match the merge. Returns why the import is not ready, if so.

        1. Create the ServiceImport if it is missing, since it owns the Service. If it was
           headless, have it name its old addresses.
        2. Create, replace, patch or move the Service.
        3. Hold any address of the import that no Service has.
        4. Update the ServiceImport, which can now name its addresses.
        5. Update its status.
        """
        imported = self._imports.get(*name)
        if imported and not may_adopt_import(imported):
            return Obstacle("a ServiceImport of this name belongs to another controller")
        in_use = merged.winner.type != HEADLESS
        if imported and imported.metadata.deletion_timestamp:
            await self._allocator.hold(name, in_use=in_use)
            return Obstacle("the ServiceImport is being deleted")
        try:
            if imported is None:
                imported = await _store(self._imports.create, self._wanted(None, name, merged))
                log.info("added an import", service=name, clusters=merged.clusters)
        except ApiError as error:
            return _refusal("ServiceImport", error)
        if in_use and not imported.spec.ips and self._allocator.addresses_of(name):
            imported = await self._name_old_addresses(imported, merged)
        obstacle = await self._write_service(imported, merged)
        await self._allocator.hold(name, in_use=in_use)
        clusters = merged.clusters
        try:
            if (wanted := self._wanted(imported, name, merged)) != imported:
                imported = await _store(self._imports.update, wanted)
        except ApiError as error:
            obstacle = _refusal("ServiceImport", error)
            # Keep the old list. A restricted peer that is listed before its date is stored could
            # become the winner.
            clusters = [each.cluster for each in imported.status.clusters]
        problem = obstacle and (False, obstacle.reason, obstacle.message)
        address = self._address_verdict(imported, merged, obstacle)
        try:
            if (wanted := with_import_status(imported, clusters, problem, address)) != imported:
                await self._imports.patch(imported, wanted, "status")
        except ApiError as error:
            return _refusal("ServiceImport's status", error)
        return obstacle

    async def _name_old_addresses(self, imported: ServiceImport, merged: Merged) -> ServiceImport:
        """Updates an import that is getting addresses back, since their holds are about to go."""
        wanted = self._wanted(imported, name_of(imported), merged)
        try:
            return await _store(self._imports.update, wanted) if wanted.spec.ips else imported
        except ApiError as error:
            if not error.refused:
                raise
            return imported  # traffic needs only the Service, and the next update reports this

    def _wanted(self, old: ServiceImport | None, name: Name, merged: Merged) -> ServiceImport:
        service = self._shapes.service(name)
        shape = shape_of(service, name) if service else self._shapes.wanted(name)
        families, addresses = self._families(merged, service), self._allocator.addresses_of(name)
        return wanted_import(old, merged, families, addresses, self._cluster, service, shape)

    def _families(self, merged: Merged, service: Service | None) -> tuple[str, ...]:
        return merged.families_for(self._allocator.families(service))

    async def _write_service(self, imported: ServiceImport, merged: Merged) -> Obstacle | None:
        name = name_of(imported)
        service, shape = self._shapes.service(name), self._shapes.wanted(name)
        found = service or self._services.get(name[0], shape.service_name(name))
        if found and not (service or carried_by(found)):
            return Obstacle(f"Service {found.metadata.name} exists, and belongs to someone else")
        if found and found.metadata.deletion_timestamp:
            return Obstacle(f"Service {found.metadata.name} is being deleted")
        try:
            if found and (service is None or self._must_be_replaced(service, imported, merged)):
                await self._services.delete(found)
                service = None
            service = service or await self._create_service(imported, merged, shape)
            if service:  # patch a new one too, since only now are its families known
                if not is_headless(service):
                    self._allocator.confirm(name, service, merged.chargeable_peers(self._cluster))
                await self._reshape(service, imported, merged, shape)
        except NoAddressError as error:
            return Obstacle(f"it has no address: {error}", cause=error)
        except ApiError as error:
            return _refusal("import's Service", error)
        if not self._families(merged, service):
            families = " and ".join(merged.winner.ip_families)
            message = f"it is exported as {families}, which this cluster lacks"
            return Obstacle(message, "IPFamilyNotSupported")
        return None

    async def _reshape(
        self, service: Service, imported: ServiceImport, merged: Merged, shape: Shape
    ) -> None:
        """Patches the Service, and gives it that shape as soon as no traffic would be lost."""
        name, mover = name_of(imported), self._mover
        current = shape_of(service, name)
        if (current, shape) == (Shape.GLOBAL, Shape.DERIVED):  # the name stays, so a patch will do
            if EXPORTED_BY in service.metadata.annotations and mover.has_all_slices(service):
                current = shape
            else:
                mover.waiting[name] = "the slices of some of its clusters are yet to be written"
        wanted = await self._wanted_service(service, imported, merged, current)
        service = await self._patch_service(service, wanted)
        if service.metadata.name != shape.service_name(name):
            await mover.move(imported, service, shape)
            if name not in mover.waiting:
                return
        await mover.remove_unused(name, service.metadata.name)
        for other in () if name in mover.waiting else self._shapes.services(name):
            if name_of(other) != name_of(service) and not other.metadata.deletion_timestamp:
                await self._services.delete(other)

    async def _wanted_service(
        self, old: Service | None, imported: ServiceImport, merged: Merged, shape: Shape
    ) -> Service:
        version = (await self._client.as_served(SERVICE_IMPORTS)).group_version
        families = self._families(merged, old)
        return wanted_service(old, merged, families, imported, version, self._allow_list, shape)

    async def _create_service(
        self, imported: ServiceImport, merged: Merged, shape: Shape
    ) -> Service | None:
        """Creates the import's Service. Returns None if the cluster has no exported IP family."""
        name = name_of(imported)
        await self._allocator.find_ordinary_range(name)
        if not (families := self._families(merged, None)):
            return None
        new = _for_older_clusters(await self._wanted_service(None, imported, merged, shape))
        if is_headless(new):
            return await self._services.create(new)
        peers = merged.chargeable_peers(self._cluster)
        return await self._allocator.create(name, new, families, _pin(merged), peers)

    async def _patch_service(self, service: Service, wanted: Service) -> Service:
        try:
            return service if wanted == service else await self._services.patch(service, wanted)
        except ApiError as error:
            if error.code != 422 or "spec.trafficDistribution" not in str(error):
                raise
        wanted = _for_older_clusters(wanted)
        return service if wanted == service else await self._services.patch(service, wanted)

    def _must_be_replaced(self, service: Service, imported: ServiceImport, merged: Merged) -> bool:
        """Whether the Service needs another cluster IP, which cannot be changed in place."""
        name, headless = name_of(imported), merged.winner.type == HEADLESS
        if is_headless(service) != headless or not service.spec.cluster_ip:
            return True
        if self._allocator.is_misplaced(name, service):
            return True
        if headless or name in self._book.claims:
            return False
        # Deleting an import is the way to have its address picked anew.
        owners = (each for each in service.metadata.owner_references if each.controller)
        if all(owner.uid == imported.metadata.uid for owner in owners):
            return False
        ranges = self._allocator.ranges
        return not ranges.are_first_choices(name, service.spec.cluster_ips, _pin(merged))

    def _address_verdict(
        self, imported: ServiceImport, merged: Merged, obstacle: Obstacle | None
    ) -> Verdict | None:
        if obstacle and isinstance(obstacle.cause, NoAddressError):
            return False, obstacle.cause.reason, str(obstacle.cause)
        if imported.spec.ips and (self._allocator.range_names or _pin(merged)):
            ranges = self._allocator.ranges
            return ranges.verdict(name_of(imported), imported.spec.ips, _pin(merged))
        return None


async def _store(
    write: Callable[[ServiceImport], Awaitable[ServiceImport]], wanted: ServiceImport
) -> ServiceImport:
    """Writes the import. If an old CRD allows only one address, retries with the first address."""
    try:
        return await write(wanted)
    except ApiError as error:
        if error.code != 422 or "spec.ips: Too many" not in str(error):
            raise
    spec = replace(wanted.spec, ips=wanted.spec.ips[:1], ip_families=wanted.spec.ip_families[:1])
    return await write(replace(wanted, spec=spec))


def _for_older_clusters(service: Service) -> Service:
    """Returns the Service with any `trafficDistribution` changed to PreferClose.

    Kubernetes accepts no other value before 1.34.
    """
    if not service.spec.traffic_distribution:
        return service
    return replace(service, spec=replace(service.spec, traffic_distribution="PreferClose"))


def _pin(merged: Merged) -> str:
    return merged.winner.annotations.get(PIN, "")


def _may_delete(obj: Service | ServiceImport | None) -> bool:
    return obj is not None and is_marked(obj) and not obj.metadata.deletion_timestamp


def _refusal(what: str, error: ApiError) -> Obstacle:
    """Turns a refused write into an Obstacle. Other errors are raised: later writes would fail."""
    if not error.refused:
        raise error
    return Obstacle(f"the {what} was refused: {error}", cause=error)
