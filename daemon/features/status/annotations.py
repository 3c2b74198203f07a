"""Records an Event for each invalid annotation, even on a Service that is not synced."""

from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.imports.reasons.annotations import annotation_findings
from daemon.imports.reasons.service import alias_findings
from daemon.local.names import record_event
from daemon.local.services import LocalServices
from daemon.runtime.controller import Controller
from daemon.runtime.findings import Finding
from kube.cache.store import Name, Origin, name_of
from kube.events import Recorder
from kube.types import Object, Service
from kube.workqueue.urgency import Urgency


class AnnotationController:
    """Checks the annotations of Services and Namespaces. A Namespace's key is ("", name)."""

    def __init__(
        self,
        peers: Peers,
        local: LocalServices,
        imports: Imports,
        events: Recorder,
        cluster_name: str,
    ) -> None:
        self._peers = peers
        self._local = local
        self._cluster_name = cluster_name
        self._events = events
        self._reported: dict[Name, list[Finding]] = {}
        self.controller = Controller(
            "annotations",
            self._reconcile,
            self._faulty,
            peer_of=imports.pairs.only_source,
            reset=self._reported.clear,
        )
        self.controller.watch(local.listeners, self._keys_of_service, urgency=Urgency.LIVE)
        self.controller.watch(local.namespaces.handlers, self._keys_of, urgency=Urgency.LIVE)

    def _faulty(self) -> list[Name]:
        local = self._local
        objects = (*local.services.objects.values(), *local.namespaces.objects.values())
        return [name_of(each) for each in objects if self._findings(each)]

    def _findings(self, obj: Object | None) -> list[Finding]:
        found = list(annotation_findings(obj, self._peers, self._cluster_name)) if obj else []
        return [*found, *alias_findings(self._local, obj)] if isinstance(obj, Service) else found

    def _keys_of_service(self, name: Name, origin: Origin) -> list[Name]:
        faulty = name in self._reported or self._findings(self._local.services.get(*name))
        return [name] if faulty else []

    def _keys_of(self, old: Object | None, new: Object | None, _: Origin) -> list[Name]:
        if (obj := new or old) and (name_of(obj) in self._reported or self._findings(new)):
            return [name_of(obj)]
        return []

    async def _reconcile(self, name: Name) -> None:
        local = self._local
        obj = local.services.get(*name) if name[0] else local.namespaces.get(*name)
        known = self._reported.pop(name, [])
        if obj and (found := self._findings(obj)):
            self._reported[name] = found
            for new in (each for each in found if each not in known):
                message = f"{new.message}. {new.fix}"
                if isinstance(obj, Service):
                    record_event(self._events, obj, new.reason, message)
                else:
                    self._events.warn(obj, new.reason, message)
