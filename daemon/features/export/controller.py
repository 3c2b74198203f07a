"""Turns the cluster's global and exported Services into the etcd keys that should exist."""

import asyncio
from collections.abc import Sequence

from clustermesh.formats.keyspace import Format
from clustermesh.publish.desired_keys import DesiredKeys
from daemon.features.export import derived
from daemon.features.export.records import service_record, slice_record
from daemon.local import annotations
from daemon.local.services import LocalServices
from daemon.local.slices import current_slices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from kube.cache.store import Name, name_of, service_of
from kube.mcs import derived_name
from kube.types import ENDPOINT_SLICES, EndpointSlice, Service
from kube.workqueue.urgency import Urgency

# A service record is written whole, and a rollout changes it many times a second.
_BATCH_PERIOD = 0.1

_Encoded = dict[str, tuple[EndpointSlice, bytes]]  # by its name, a slice and its record


class ExportController:
    """Keeps the records in `desired` up to date with the Services and their slices.

    Its keys are the names that records have: a global Service's own, and an export's derived name.
    `desired` is complete once `rebuild` returns.
    """

    def __init__(self, caches: Caches, local: LocalServices, desired: DesiredKeys) -> None:
        self._caches = caches
        self._local = local
        self._desired = desired
        # Imported slices are left out, or two clusters could keep a dead address alive for ever.
        slices = caches.get(ENDPOINT_SLICES, annotations.OTHER_SLICES, required=True)
        self._slices = slices.index(service_of)
        self._import_services = local.services.index(derived.import_served_by)
        self._exported: dict[Name, Name] = {}  # by derived name, each Service with a valid export
        self._encoded: dict[Name, _Encoded] = {}  # so that only a changed slice is encoded again
        self.controller = Controller(
            "export", self._reconcile, self._names, batch_period=_BATCH_PERIOD
        )
        self.controller.watch(slices, lambda each: self._keys_of(service_of(each)))
        self.controller.watch(
            local.listeners, lambda name, _: self._keys_of(name), urgency=Urgency.BATCHED
        )
        self.controller.watch(local.services, self._keys_of_import_service)

    async def rebuild(self) -> None:
        """Lists the cluster again, and rebuilds the records of every Service."""
        async with asyncio.TaskGroup() as group:
            for cache in self._caches.required:
                group.create_task(cache.relist())
        # Bypass the queue, because in a busy cluster it may never become empty.
        for name in self._names():
            self._update(name)
            await asyncio.sleep(0)

    def set_exported(self, service: Name, valid: bool) -> None:
        """Starts or stops publishing a Service's backends under its derived name.

        It bypasses the queue, so that the backends are never written later than the export record.
        """
        name = _derived(service)
        if valid:
            self._exported[name] = service
        else:
            del self._exported[name]
        self._update(name)

    def _names(self) -> set[Name]:
        return {*self._local.services.objects, *self._exported, *self._desired.services}

    def _keys_of(self, service: Name) -> list[Name]:
        name = _derived(service)
        return [service, name] if name in self._exported else [service]

    def _keys_of_import_service(self, service: Service) -> list[Name]:
        imported = derived.import_served_by(service)
        return [_derived(imported)] if imported else []

    async def _reconcile(self, name: Name) -> None:
        if service := self._source(name):
            source = name_of(service)
            await self._local.confirm_abandoned(source, self._slices[source])
        self._update(name)

    def _update(self, name: Name) -> None:
        encoded = self._encoded.pop(name, {})
        if (service := self._source(name)) is None:
            self._desired.replace(name, {})
            return
        cluster, source = self._desired.cluster, name_of(service)
        slices = current_slices(service, self._slices[source])
        if name in self._exported:
            agreed = derived.without_lost_ports(cluster, slices, self._import_services[source])
            slices = list(derived.derived_slices(cluster, source, agreed))
            service = derived.derived_service(source)
        self._desired.replace(name, self._records(service, slices, encoded))

    def _source(self, name: Name) -> Service | None:
        """The Service whose backends are published under that name. An export comes first."""
        if name in self._exported:
            return self._local.services.get(*self._exported[name])
        service = self._local.services.get(*name)
        return service if service and self._is_shared(service) else None

    def _is_shared(self, service: Service) -> bool:
        namespace = service.metadata.namespace
        return (
            annotations.is_shared(service)
            and service.spec.type != "ExternalName"
            # A Service of our daemon's has only copies, which may outlast their export.
            and annotations.MANAGED not in service.metadata.annotations
            # A Namespace that is not cached yet may turn out not to be global.
            and self._local.namespaces.get("", namespace) is not None
            and self._local.is_global_namespace(namespace)
        )

    def _records(
        self, service: Service, slices: Sequence[EndpointSlice], before: _Encoded
    ) -> dict[bytes, bytes]:
        desired, name = self._desired, name_of(service)
        records = {}
        if Format.SERVICES in desired.formats:
            value = service_record(desired.cluster, desired.cluster_id, service, slices)
            records[desired.key(Format.SERVICES, name)] = value
        if Format.ENDPOINT_SLICES in desired.formats:
            encoded = self._encoded[name] = {}
            for each in slices:
                old, value = before.get(each.metadata.name, (None, b""))
                if old != each:
                    value = slice_record(desired.cluster, desired.cluster_id, each)
                encoded[each.metadata.name] = each, value
                records[desired.key(Format.ENDPOINT_SLICES, name_of(each))] = value
        return records


def _derived(service: Name) -> Name:
    return service[0], derived_name(*service)
