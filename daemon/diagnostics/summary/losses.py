"""Remembers which clusters a Service has had endpoints from, and has them from no longer."""

import time
from collections.abc import Mapping

from daemon.imports.imports import Imports
from daemon.imports.pairs import pair_of
from daemon.local.annotations import OTHER_SLICES
from daemon.local.services import LocalServices
from daemon.local.slices import is_ready
from daemon.local.steered import is_reserve
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, service_of
from kube.types import ENDPOINT_SLICES, EndpointSlice


def can_serve(slice_: EndpointSlice | None) -> bool:
    """Whether the slice has an endpoint that takes traffic, or that would if it were needed."""
    endpoints = slice_.endpoints if slice_ else ()
    return any(is_ready(each.conditions) or is_reserve(each) for each in endpoints)


class Losses:
    """When a slice of each Service and cluster last lost its last endpoint that can serve.

    The cluster may have other slices, or have recovered. A restart forgets everything.
    """

    def __init__(
        self, caches: Caches, local: LocalServices, imports: Imports, cluster: str
    ) -> None:
        self._local = local
        self._cluster = cluster
        self._times: dict[Name, dict[str, float]] = {}
        imports.slice_cache.handlers.append(self._imported_slice_changed)
        own_slices = caches.get(ENDPOINT_SLICES, OTHER_SLICES, on_demand=True)
        own_slices.handlers.append(self._own_slice_changed)
        local.listeners.append(self._service_changed)

    @property
    def by_service(self) -> Mapping[Name, Mapping[str, float]]:
        """The times, which are `time.monotonic()`, by Service and cluster."""
        return self._times

    def _imported_slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        if old and not can_serve(new) and can_serve(old):
            pair = pair_of(old)
            self._record(pair.name, pair.cluster)

    def _own_slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        if old and not can_serve(new) and can_serve(old):
            self._record(service_of(old), self._cluster)

    def _record(self, name: Name, cluster: str) -> None:
        if not self._local.refusal(name):
            self._times.setdefault(name, {})[cluster] = time.monotonic()

    def _service_changed(self, name: Name, _: Origin) -> None:
        if name in self._times and self._local.refusal(name):
            del self._times[name]
