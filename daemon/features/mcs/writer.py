"""Writes one ServiceImport, its derived Service and its status, each only where it differs."""

from typing import NamedTuple

import structlog

from daemon.features.mcs.allocator import Allocator
from daemon.features.mcs.marks import PIN, is_marked, may_adopt_import, may_adopt_service
from daemon.features.mcs.merge import Merged
from daemon.features.mcs.objects import is_headless, wanted_import, wanted_service
from daemon.features.mcs.ranges import NoAddressError
from daemon.features.mcs.status import with_import_status
from daemon.runtime.caches import Caches
from kube.conditions import Verdict
from kube.errors import ApiError
from kube.mcs import HEADLESS, SERVICE_IMPORTS, ServiceImport, derived_name
from kube.store import Name, name_of
from kube.types import SERVICES, Service

log = structlog.get_logger()


class Obstacle(NamedTuple):
    """Why an import cannot be used, as its Ready condition says it."""

    message: str
    reason: str = "Pending"
    cause: ApiError | NoAddressError | None = None


class ImportWriter:
    """A refusal of one write holds back only those that depend on it, and shows in the status."""

    def __init__(self, caches: Caches, allocator: Allocator, cluster: str) -> None:
        self._client = caches.client
        self._imports, self._services = caches.get(SERVICE_IMPORTS), caches.get(SERVICES)
        self._allocator = allocator
        self._cluster = cluster

    def derived(self, name: Name) -> Service | None:
        return self._services.get(name[0], derived_name(*name))

    def ours(self, name: Name) -> tuple[Service | None, ServiceImport | None]:
        """Those of the two objects that carry our mark, and are not being deleted."""
        service, imported = self.derived(name), self._imports.get(*name)
        return (
            service if service and _may_delete(service) else None,
            imported if imported and _may_delete(imported) else None,
        )

    def is_current(self, name: Name, merged: Merged) -> bool:
        """Whether the derived Service exists, and the import is as the merge has it."""
        imported = self._imports.get(*name)
        return bool(self.derived(name)) and imported == self._wanted(imported, name, merged)

    async def remove(self, name: Name) -> None:
        service, imported = self.ours(name)
        if service:
            await self._services.delete(service)
        if imported:
            await self._imports.delete(imported)
            log.info("removed an import", service=name)

    async def write(self, name: Name, merged: Merged) -> Obstacle | None:
        """Brings the objects in line."""
        imported = self._imports.get(*name)
        if imported and not may_adopt_import(imported):
            return Obstacle("a ServiceImport of this name belongs to another controller")
        if imported and imported.metadata.deletion_timestamp:
            return Obstacle("the ServiceImport is being deleted")
        try:
            if imported is None:
                imported = await self._imports.create(self._wanted(None, name, merged))
                log.info("added an import", service=name, clusters=merged.clusters)
        except ApiError as error:
            return _refusal("ServiceImport", error)
        obstacle = await self._write_service(imported, merged)
        try:
            if (wanted := self._wanted(imported, name, merged)) != imported:
                imported = await self._imports.update(wanted)
        except ApiError as error:
            obstacle = _refusal("ServiceImport", error)
        problem = obstacle and (False, obstacle.reason, obstacle.message)
        address = self._address_verdict(imported, merged, obstacle)
        try:
            if (wanted := with_import_status(imported, merged, problem, address)) != imported:
                await self._imports.patch(imported, wanted, "status")
        except ApiError as error:
            return _refusal("ServiceImport's status", error)
        return obstacle

    def _wanted(self, old: ServiceImport | None, name: Name, merged: Merged) -> ServiceImport:
        service = self.derived(name)
        # A new import takes no address until it is settled whether that Service stays.
        service = service if old and service and may_adopt_service(service, name) else None
        return wanted_import(old, merged, self._families(merged, service), service, self._cluster)

    def _families(self, merged: Merged, service: Service | None) -> tuple[str, ...]:
        return merged.families_for(self._allocator.families(service))

    async def _write_service(self, imported: ServiceImport, merged: Merged) -> Obstacle | None:
        name = name_of(imported)
        service = self.derived(name)
        if service and not may_adopt_service(service, name):
            return Obstacle(f"Service {service.metadata.name} exists, and belongs to someone else")
        if service and service.metadata.deletion_timestamp:
            return Obstacle(f"Service {service.metadata.name} is being deleted")
        version = (await self._client.as_served(SERVICE_IMPORTS)).group_version
        try:
            if service and self._must_be_replaced(service, imported, merged):
                await self._services.delete(service)
                service = None
            if service is None and (families := self._families(merged, None)):
                new = wanted_service(None, merged, families, imported, version)
                service = await self._allocator.create(new, imported, families, _pin(merged))
            if service:  # a new one too, since only now are its families certain
                families = self._families(merged, service)
                if (new := wanted_service(service, merged, families, imported, version)) != service:
                    service = await self._services.patch(service, new)
        except NoAddressError as error:
            return Obstacle(f"it has no address: {error}", cause=error)
        except ApiError as error:
            return _refusal("derived Service", error)
        if not self._families(merged, service):
            message = f"it is exported as {' and '.join(merged.families)}, which this cluster lacks"
            return Obstacle(message, "IPFamilyNotSupported")
        return None

    def _must_be_replaced(self, service: Service, imported: ServiceImport, merged: Merged) -> bool:
        """Whether the Service needs another cluster IP, which cannot be changed in place."""
        headless = merged.winner.type == HEADLESS
        if is_headless(service) != headless or not service.spec.cluster_ip:
            return True
        # Deleting an import is the way to have its address picked anew.
        owners = (each for each in service.metadata.owner_references if each.controller)
        if headless or all(owner.uid == imported.metadata.uid for owner in owners):
            return False
        ranges, ips = self._allocator.ranges, service.spec.cluster_ips
        return not ranges.are_first_choices(name_of(imported), ips, _pin(merged))

    def _address_verdict(
        self, imported: ServiceImport, merged: Merged, obstacle: Obstacle | None
    ) -> Verdict | None:
        if obstacle and isinstance(obstacle.cause, NoAddressError):
            return False, obstacle.cause.reason, str(obstacle.cause)
        if imported.spec.ips and (self._allocator.range_names or _pin(merged)):
            return self._allocator.ranges.verdict(
                name_of(imported), imported.spec.ips, _pin(merged)
            )
        return None


def _pin(merged: Merged) -> str:
    return merged.winner.annotations.get(PIN, "")


def _may_delete(obj: Service | ServiceImport) -> bool:
    return is_marked(obj) and not obj.metadata.deletion_timestamp


def _refusal(what: str, error: ApiError) -> Obstacle:
    """Raises any error but a refusal of this one write: the next write would fare no better."""
    if not error.refused:
        raise error
    return Obstacle(f"the {what} was refused: {error}", cause=error)
