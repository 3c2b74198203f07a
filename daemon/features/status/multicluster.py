"""Events for ServiceExports and ServiceImports: misplaced annotations, and peers that have gone."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

import structlog

from daemon.imports.peers import Peers
from daemon.imports.reasons.annotations import annotation_findings
from daemon.imports.reasons.fixes import removal
from daemon.imports.rules import PARSERS
from daemon.local.annotations import AFFINITY, MANAGED
from daemon.local.names import is_target
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.findings import Finding, warning
from kube.cache.store import Name, Origin, name_of
from kube.events import Recorder
from kube.mcs import SERVICE_EXPORTS, SERVICE_IMPORTS, ServiceImport
from kube.types import Object, ObjectMeta, Service

# The first letters of each steering annotation's name.
_STEMS = {key.partition("/")[2][:4] for key in PARSERS}

log = structlog.get_logger()


class MulticlusterEvents:
    """Checks the Service, the ServiceExport and the ServiceImport that share a name."""

    def __init__(
        self,
        caches: Caches,
        peers: Peers,
        local: LocalServices,
        events: Recorder,
        cluster_name: str,
    ) -> None:
        self._peers, self._local, self._events = peers, local, events
        self._cluster_name = cluster_name
        self._exports = caches.get(SERVICE_EXPORTS, if_unavailable=lambda _: None)
        self._imports = caches.get(SERVICE_IMPORTS, if_unavailable=lambda _: None)
        self._reported: dict[Name, set[tuple[str, Finding]]] = {}  # with the object's UID
        self.controller = Controller(
            "mcs-annotations",
            self._reconcile,
            lambda: filter(self._is_faulty, {*self._exports.objects, *self._imports.objects}),
            reset=self._reported.clear,
        )
        watch = self.controller.watch
        watch(self._exports, lambda each: filter(self._is_faulty, [name_of(each)]))
        watch(self._imports, lambda each: filter(self._is_faulty, [name_of(each)]))
        watch(local.listeners, lambda name, _: filter(self._is_faulty, [name]))
        self._imports.handlers.append(self._import_changed)

    def _is_faulty(self, name: Name) -> bool:
        return name in self._reported or any(self._findings(name))

    async def _reconcile(self, name: Name) -> None:
        known = self._reported.pop(name, set())
        for obj, version, finding in self._findings(name):
            self._reported.setdefault(name, set()).add(seen := (obj.metadata.uid, finding))
            if seen not in known:
                self._events.warn(obj, finding.reason, f"{finding.message}. {finding.fix}", version)

    def _findings(self, name: Name) -> Iterator[tuple[Object, str, Finding]]:
        """Each problem, with the object that has it and that object's API version."""
        if imported := self._imports.get(*name):
            for each in self._mistakes(imported.metadata.annotations):
                yield imported, SERVICE_IMPORTS.group_version, each
        if export := self._exports.get(*name):
            misplaced = _misplaced(export, "in a ServiceExport's metadata.annotations")
            for each in (*misplaced, *self._mistakes(export.spec.exported_annotations)):
                yield export, SERVICE_EXPORTS.group_version, each
            if (service := self._local.services.get(*name)) and not is_target(self._local, name):
                for each in _misplaced(service, "on an exported Service"):
                    yield service, "v1", each

    def _mistakes(self, given: Mapping[str, str]) -> Iterator[Finding]:
        """The steering annotations that would be invalid or misspelt on the import's Service."""
        if steering := {k: v for k, v in given.items() if k == AFFINITY or _is_steering(k)}:
            as_service = Service(ObjectMeta(annotations=steering))
            found = annotation_findings(as_service, self._peers, self._cluster_name)
            # An exported order may name clusters that only its importers know.
            yield from (each for each in found if each.reason != "UnknownCluster")

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, origin: Origin
    ) -> None:
        """Says why we have just taken a cluster out of an import, if it is no longer a peer."""
        if not (old and origin is Origin.WRITE and MANAGED in old.metadata.annotations):
            return
        left = {each.cluster for each in new.status.clusters} if new else set()
        for peer in {each.cluster for each in old.status.clusters} - left - {self._cluster_name}:
            if self._peers.is_removed(peer):
                effect = "has lost its endpoints" if left else "is deleted: no cluster exports it"
                why, undo = removal(peer, was_member=self._peers.was_member(peer))
                message = f"{peer} has left ({why}), so this import {effect}. "
                message += f"If it is still a peer, {undo}."
                log.info("a removed peer has left an import", cluster=peer, service=name_of(old))
                version = SERVICE_IMPORTS.group_version
                self._events.warn(old, "ClusterRemoved", message, version, peer)


def _is_steering(key: str) -> bool:
    """Whether the key is one of our steering annotations, or close to one."""
    key = key.lower()
    if not (key.startswith("clustermesh-sync.") and any(stem in key for stem in _STEMS)):
        return False  # comparing is slow, and every import has several other keys of ours
    return bool(get_close_matches(key, PARSERS, 1, 0.9))


def _misplaced(obj: Object, where: str) -> Iterator[Finding]:
    fix = (
        f"Put it on the ServiceImport {obj.metadata.name} to steer this cluster's clients, or in "
        "the ServiceExport's spec.exportedAnnotations to steer those of every cluster."
    )
    for key in filter(_is_steering, obj.metadata.annotations):
        yield warning("annotations", "MisplacedAnnotation", f"{key} has no effect {where}", fix)
