"""The local Services with their Namespaces, which decide whether they take part in the mesh."""

from daemon import annotations
from kube.client import Client
from kube.informer import Informer
from kube.listeners import Listeners
from kube.store import Name, Origin, name_of
from kube.types import NAMESPACES, SERVICES, Object


class LocalServices:
    """`listeners` are told of each Service that has changed, or whose Namespace has."""

    def __init__(self, client: Client, default_global_namespace: bool) -> None:
        self.services = Informer(client, SERVICES, index=lambda service: service.metadata.namespace)
        self.namespaces = Informer(client, NAMESPACES)
        self.listeners: Listeners[Name, Origin] = Listeners()
        self._default_global_namespace = default_global_namespace
        self.services.handlers.append(self._service_changed)
        self.namespaces.handlers.append(self._namespace_changed)

    def is_global_namespace(self, name: str) -> bool:
        namespace = self.namespaces.get("", name)
        return annotations.is_global_namespace(namespace, self._default_global_namespace)

    def _service_changed(self, old: Object | None, new: Object | None, origin: Origin) -> None:
        if service := new or old:
            self.listeners.notify(name_of(service), origin)

    def _namespace_changed(self, old: Object | None, new: Object | None, origin: Origin) -> None:
        if new and (old is None or old.metadata.annotations != new.metadata.annotations):
            for service in self.services.group(new.metadata.name):
                self._service_changed(None, service, origin)
