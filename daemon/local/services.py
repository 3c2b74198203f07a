"""The local Services and Namespaces, and whether each Service has opted in to the mesh."""

from collections.abc import Iterable

from daemon.local import annotations
from daemon.local.opt_in import Refusal, opt_in
from daemon.local.slices import is_abandoned
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of
from kube.listeners import Listeners
from kube.types import NAMESPACES, SERVICES, EndpointSlice, Object


class LocalServices:
    """The cached Services and Namespaces.

    `listeners` are called with each Service that has changed, or whose Namespace's annotations
    have.
    """

    def __init__(self, caches: Caches, default_global_namespace: bool) -> None:
        self.services = caches.get(SERVICES, required=True)
        self.namespaces = caches.get(NAMESPACES, required=True)
        self.by_namespace = self.services.index(lambda each: each.metadata.namespace)
        self.listeners: Listeners[Name, Origin] = Listeners(
            urgency_of=lambda _, origin: origin.urgency
        )
        self._default_global_namespace = default_global_namespace
        self.services.handlers.append(self._service_changed)
        self.namespaces.handlers.append(self._namespace_changed)

    def is_global_namespace(self, name: str) -> bool:
        namespace = self.namespaces.get("", name)
        return annotations.is_global_namespace(namespace, self._default_global_namespace)

    def refusal(self, name: Name) -> Refusal | None:
        """Why the Service of this name gets no remote backends; None if it does."""
        known = self.namespaces.get("", name[0]) is not None
        is_global = self.is_global_namespace(name[0]) if known else None
        return opt_in(self.services.objects.get(name), is_global)

    async def refresh(self, name: Name) -> None:
        """Reads the Service and its Namespace from the apiserver again.

        Call it before deleting anything because of `refusal`, since the cache may be behind.
        """
        if name[1] and await self.services.refresh(*name):
            await self.namespaces.refresh("", name[0])

    async def confirm_abandoned(self, name: Name, slices: Iterable[EndpointSlice]) -> None:
        """Reads the Service again if a slice looks abandoned.

        The slice may belong to a newer Service of the same name, which the cache has not seen yet.
        """
        service = self.services.objects.get(name)
        if service and any(is_abandoned(service, each) for each in slices):
            await self.services.refresh(*name, by_list=True)

    def _service_changed(self, old: Object | None, new: Object | None, origin: Origin) -> None:
        if service := new or old:
            self.listeners.notify(name_of(service), origin)

    def _namespace_changed(self, old: Object | None, new: Object | None, origin: Origin) -> None:
        if new and (old is None or old.metadata.annotations != new.metadata.annotations):
            for service in self.by_namespace[new.metadata.name]:
                self.listeners.notify(name_of(service), origin)
