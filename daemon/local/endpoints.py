"""This cluster's own endpoints. Their slices are watched only once something needs them."""

from collections import Counter
from collections.abc import Sequence

from clustermesh.formats.records import Backend, Record, merge
from daemon.local.annotations import OTHER_SLICES
from daemon.local.frontends import Frontend, ready_endpoints
from daemon.local.slices import current_slices, local_backends, ports_of, reaches
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of, service_of
from kube.listeners import Listeners
from kube.types import ENDPOINT_SLICES, Endpoint, EndpointSlice, Service


class LocalEndpoints:
    """The endpoints that run in this cluster, by Service.

    `listeners` are called with each Service whose endpoints have changed, and once with None when
    the first listing is complete.
    """

    def __init__(self, caches: Caches) -> None:
        self.listeners: Listeners[Name | None] = Listeners()
        self._cache = caches.get(ENDPOINT_SLICES, OTHER_SLICES, on_demand=True)
        self._slices = self._cache.index(service_of)
        self.listed = False
        self._records: dict[Name, Record] = {}  # so that only a changed slice is read again
        self._cache.handlers.append(self._slice_changed)
        self._cache.state_listeners.append(self._state_changed)

    def start_watching(self) -> None:
        """Starts the watch, unless it runs already. Until then, no endpoints are known."""
        self._cache.wanted.set()

    async def relist(self) -> None:
        """Lists the slices again, if they are watched."""
        if self._cache.wanted.is_set():
            await self._cache.relist()

    def backends(self, service: Service) -> Sequence[Backend] | None:
        """The Service's own backends, each address once; None until they have been listed."""
        if (slices := self.slices(service)) is None:
            return None
        for each in slices:
            if name_of(each) not in self._records:
                self._records[name_of(each)] = Record(name_of(service), local_backends(each))
        return merge([self._records[name_of(each)] for each in slices]).backends if slices else ()

    def of(self, service: Service) -> list[Endpoint] | None:
        """The Service's endpoints that its clients can reach; None while they are being listed."""
        if (slices := self.slices(service)) is None:
            return None
        return [e for each in slices if reaches(service, ports_of(each)) for e in each.endpoints]

    def ready(self, service: Service) -> Counter[Frontend] | None:
        """How many ready endpoints each frontend has; None until they have been listed."""
        slices = self.slices(service)
        return None if slices is None else ready_endpoints(service, slices)

    def slices(self, service: Service) -> list[EndpointSlice] | None:
        """The slices that hold the Service's own endpoints; None until they have been listed."""
        return current_slices(service, self._slices[name_of(service)]) if self.listed else None

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        if old:
            self._records.pop(name_of(old), None)
        if self.listed:
            for name in {service_of(each) for each in (old, new) if each}:
                self.listeners.notify(name)

    def _state_changed(self) -> None:
        if self._cache.served and not self.listed:
            self.listed = True
            self.listeners.notify(None)
