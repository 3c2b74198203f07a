"""The shapes that an import's Service can have, and which one each import is to have now."""

from enum import Enum, auto

from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.marks import may_adopt_service
from daemon.features.mcs.shapes.publishers import Publishers
from daemon.imports.settings import ExportsVia
from daemon.local.annotations import CARRIES
from daemon.local.targets import is_cilium_style
from daemon.runtime.caches import Caches
from kube.cache.store import Name
from kube.mcs import clusterset_name, derived_name, service_names
from kube.types import SERVICES, Service, cluster_ips


class Shape(Enum):
    """What the Service that holds an import's address is called, and whether it is global."""

    DERIVED = auto()  # `derived-<hash>`, not global. Our exporter publishes the exported Service.
    CLUSTERSET = auto()  # `clusterset-<hash>`, not global. A carrier has the derived name.
    GLOBAL = auto()  # `derived-<hash>` and global, as Cilium's operator and version 0.1.0 make it

    def service_name(self, name: Name) -> str:
        return clusterset_name(*name) if self is Shape.CLUSTERSET else derived_name(*name)


def shape_of(service: Service, name: Name) -> Shape:
    if service.metadata.name == clusterset_name(*name):
        return Shape.CLUSTERSET
    return Shape.GLOBAL if is_cilium_style(service) else Shape.DERIVED


def carried_by(service: Service) -> Name | None:
    """The export whose endpoints this Service carries to clustermesh-apiserver, if it does."""
    meta = service.metadata
    name = meta.namespace, meta.annotations.get(CARRIES, "")
    return name if name[1] and meta.name == derived_name(*name) else None


class Shapes:
    """Finds an import's Services in the cache, and chooses their shape. It only reads."""

    def __init__(self, caches: Caches, sources: Sources, publishers: Publishers) -> None:
        self._services = caches.get(SERVICES)
        self._sources, self._publishers = sources, publishers

    def services(self, name: Name) -> list[Service]:
        """The Services that were made for the import, starting with the one that has its address.

        There are two only after a restore, or after Cilium's operator has made its own.
        """
        found = (self._services.get(name[0], each) for each in service_names(*name))
        own = [s for s in found if s and may_adopt_service(s, name) and not carried_by(s)]
        imported = self._sources.imported.get(*name)
        named = set(imported.spec.ips if imported else ())
        return sorted(own, key=lambda each: named.isdisjoint(cluster_ips(each)))

    def service(self, name: Name) -> Service | None:
        return next(iter(self.services(name)), None)

    def carrier(self, name: Name) -> Service | None:
        found = self._services.get(name[0], derived_name(*name))
        return found if found and carried_by(found) else None

    def current(self, name: Name) -> Shape | None:
        """The import's shape; None if it has neither a Service nor a carrier."""
        if service := self.service(name):
            return shape_of(service, name)
        return Shape.CLUSTERSET if self.carrier(name) else None

    def wanted(self, name: Name) -> Shape:
        """The shape that the import is to have. It keeps one on which its export still depends."""
        current, via = self.current(name), self._publishers.via
        if via is ExportsVia.CILIUM or (via is None and current is Shape.CLUSTERSET):
            return Shape.CLUSTERSET
        # The exporter of version 0.1.0 has no Lease, and publishes only global Services.
        if current and self._sources.service_export(name) and not self._publishers.exporter_is_live:
            return current
        return Shape.DERIVED
