"""Keeps a status object for each synced Service, and records an Event for each new problem."""

import asyncio
import time
from functools import partial

import structlog
from msgspec.structs import replace

from daemon.features.status.annotations import AnnotationController
from daemon.features.status.clusters import ClusterStatuses, SliceProgress
from daemon.features.status.conditions import problems, summarize
from daemon.features.status.model import STATUSES, ClusterStatus, ServiceSyncStatus, Status
from daemon.features.status.multicluster import MulticlusterEvents
from daemon.features.status.pace import Pace
from daemon.features.status.subjects import import_key, is_used_by_import, key_of, subject_of
from daemon.features.status.traffic import traffic_of
from daemon.imports.decision import Reason
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.pair import PairReasons
from daemon.imports.reasons.source import no_peers
from daemon.local.endpoints import LocalEndpoints
from daemon.local.names import IMPORT_SUFFIX, distinct_name, owner_for, record_event
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.feature import MANAGE, Feature, OptionalApi, Permission
from daemon.runtime.findings import INSTALL_CRDS
from daemon.runtime.leftovers import Leftover, existing, of_object
from kube.cache.store import Name, Origin, name_of
from kube.errors import ApiError
from kube.events import Recorder
from kube.mcs import derived_name, import_of, is_derived_name
from kube.ownership import with_controller
from kube.types import ObjectMeta, Service
from kube.workqueue.urgency import Urgency

_DEBOUNCE = 2.0
# How many seconds a status update waits for a peer that is still connecting.
_STARTUP_WAIT = 20.0

log = structlog.get_logger()


class StatusController:
    """Writes each target's ServiceSyncStatus. `subjects.py` describes the keys.

    A change that can alter a condition is queued as LIVE, and one that alters only counts as
    BACKGROUND. Both are delayed, so that a burst of changes causes one write.
    """

    def __init__(
        self,
        caches: Caches,
        peers: Peers,
        local: LocalServices,
        local_endpoints: LocalEndpoints,
        imports: Imports,
        reasons: PairReasons,
        progress: SliceProgress,
        events: Recorder,
        cluster_name: str,
    ) -> None:
        self._client = caches.client
        self._statuses = caches.get(STATUSES, if_unavailable=_log_unavailable)
        self._peers = peers
        self._local = local
        self._local_endpoints = local_endpoints
        self._imports = imports
        self._clusters = ClusterStatuses(peers, imports, reasons, progress)
        self._progress = progress
        self._events = events
        self._pace = Pace(progress.backlog)
        self._deferred: dict[Name, float] = {}  # since when each has waited for a peer to connect
        self._reported: dict[Name, set[tuple[str, str]]] = {}  # problems with a recorded Event
        self._empty: set[Name] = set()  # Services without endpoints, which list every failing peer
        # Version 0.1.0 named an import's status after its Service, and it goes with that Service.
        self._hashed: dict[Name, Status] = {}
        self._clusters_changed = False
        self._controller = Controller(
            "status",
            self._reconcile,
            self._names,
            peer_of=lambda key: imports.pairs.only_source(subject_of(local, key) or key),
            tasks=[self._poll],
            reset=self._reset,
        )
        watch = partial(self._controller.watch, urgency=Urgency.LIVE, delay=_DEBOUNCE)
        watch(imports.listeners, self._keys_of_decision)
        watch(local_endpoints.listeners, self._keys_of_local_endpoints, urgency=Urgency.BACKGROUND)
        watch(self._statuses, lambda status: self._keys_sharing(name_of(status)))
        watch(self._statuses.unreadable_listeners, self._keys_sharing)
        self._statuses.handlers.append(self._remember_hashed)
        local.listeners.append(self._service_changed)
        local.services.handlers.append(self._import_service_changed)
        peers.cluster_listeners.append(self._cluster_changed)
        annotations = AnnotationController(peers, local, imports, events, cluster_name)
        controllers = [self._controller, annotations.controller]
        if local.imports:
            controllers += [
                MulticlusterEvents(caches, peers, local, events, cluster_name).controller
            ]
        self.feature = Feature(
            name="status",
            controllers=controllers,
            permissions=[Permission("clustermesh-sync.dev", STATUSES.plural, MANAGE)],
            when_off="status objects are off",
            api=OptionalApi(
                STATUSES,
                "the ServiceSyncStatus CRD is not installed",
                f"install it:{INSTALL_CRDS}",
            ),
            leftovers=self._leftovers,
        )

    def slices_synced(self, pair: Pair, *, wrote: bool, failed: bool) -> None:
        """Queues a status update after the slice controller has synced a pair."""
        if wrote:
            self._pace.slices_written()
        name, decision = key_of(self._local, pair.name), self._imports.decision_for(pair)
        healthy = decision.reason is Reason.SYNCED and decision.backends and not failed
        was_healthy = name not in self._reported and name not in self._empty
        if not (healthy and was_healthy) or decision.drops or decision.warnings:
            self._schedule(name, peer=pair.cluster)
        elif self._statuses.served:
            self._schedule(name, Urgency.BACKGROUND, peer=pair.cluster)

    def _names(self) -> set[Name]:
        local = self._local
        return {
            *self._statuses.objects,
            *self._statuses.unreadable,
            *(key_of(local, n) for n in local.services.objects if not local.refusal(n)),
        }

    def _stored(self, name: Name) -> ServiceSyncStatus | None:
        """The cached ServiceSyncStatus. An unreadable one is returned empty, to be overwritten."""
        unreadable = self._statuses.unreadable.get(name)
        return unreadable.metadata_only(STATUSES.model) if unreadable else self._statuses.get(*name)

    def _schedule(
        self, name: Name, urgency: Urgency = Urgency.LIVE, delay: float = _DEBOUNCE, peer: str = ""
    ) -> None:
        if self._needs_status(name):
            self._controller.add_after(name, delay, urgency, peer)
        else:
            self._forget(name)

    def _needs_status(self, key: Name) -> bool:
        """Whether the key stands for a target, or has a status object that must be deleted."""
        return bool(self._stored(key) or subject_of(self._local, key))

    def _keys_sharing(self, name: Name) -> list[Name]:
        """The keys of the Service and of the import that can have a status object of this name."""
        return list(filter(self._needs_status, dict.fromkeys((name, import_key(name)))))

    def _service_changed(self, name: Name, _: Origin) -> None:
        for key in dict.fromkeys((name, key_of(self._local, name), import_key(name))):
            self._schedule(key)

    def _import_service_changed(self, old: Service | None, new: Service | None, _: Origin) -> None:
        """Queues an import that has lost its Service. It forgets nothing, as another may follow."""
        if old and (imported := import_of(old)) and not (new and import_of(new)):
            for key in (imported, import_key(imported)):
                self._controller.add_after(key, _DEBOUNCE, Urgency.LIVE)

    def _remember_hashed(
        self, _old: ServiceSyncStatus | None, new: ServiceSyncStatus | None, _: Origin
    ) -> None:
        if new and is_derived_name(new.metadata.name):
            self._hashed[name_of(new)] = new.status

    def _keys_of_decision(self, pair: Pair, urgency: Urgency) -> list[Name]:
        # A changed record shows in the counts only once it is written, which `slices_synced` sees.
        if urgency is Urgency.BATCHED:
            return []
        return list(filter(self._needs_status, [key_of(self._local, pair.name)]))

    def _keys_of_local_endpoints(self, name: Name | None) -> list[Name]:
        """The Service's key if its local endpoints can cause a hostname clash or alter a share."""
        if not (name and (service := self._local.services.objects.get(name))):
            return []
        routing = self._imports.committed_routings.get(name)
        affected = service.spec.cluster_ip == "None" or (routing and routing.shares)
        return [name] if affected and subject_of(self._local, name) else []

    def _cluster_changed(self, _: str) -> None:
        self._clusters_changed = True

    async def _poll(self) -> None:
        """Queues the affected Services when the CRD appears or goes, or a peer's state changes."""
        while True:
            served, self._clusters_changed = self._statuses.served, False
            await asyncio.sleep(1)
            empty = self._empty.copy() if self._clusters_changed else set()
            for name in self._names() if served != self._statuses.served else empty:
                self._schedule(name)

    def _forget(self, name: Name) -> None:
        self._deferred.pop(name, None)
        self._reported.pop(name, None)
        self._empty.discard(name)

    def _reset(self) -> None:
        self._deferred, self._reported, self._empty = {}, {}, set()

    async def _reconcile(self, name: Name) -> None:
        await self._statuses.synced.wait()
        await self._pace.wait_for_turn()
        wrote = True  # a failed write loads the apiserver too, so it also earns a pause
        try:
            wrote = await self._sync(name)
        except ApiError as error:
            if error.outdated:
                self._schedule(name)
            elif "NamespaceTerminating" not in error.causes:
                raise
        finally:
            await self._pace.rest(wrote)

    async def _sync(self, key: Name) -> bool:
        """Writes or deletes the key's status object, and returns whether it made a request."""
        imports, progress, local = self._imports, self._progress, self._local
        if (name := subject_of(local, key)) is None:
            self._forget(key)
            return not is_used_by_import(local, key) and await self._delete(key)
        if local.refusal(name):  # it is undecided
            self._forget(key)
            return False

        service, shown = local.services.objects[name], distinct_name(local, name)
        previous, is_current = self._previous(key, service)
        now = time.monotonic()
        traffic = traffic_of(service, imports, self._local_endpoints)
        clusters = self._clusters.of_service(name, traffic)
        starting = self._clusters.is_starting(name, clusters, previous) or not traffic.complete
        if starting and now < self._deferred.setdefault(key, now) + _STARTUP_WAIT:
            self._schedule(key)
            return False
        self._deferred.pop(key, None)
        if pause := max(map(progress.pause_left, imports.pairs.of_service(name)), default=0):
            self._schedule(key, Urgency.BACKGROUND, pause)  # no event marks the pause's end
        self._record_events(key, service, clusters, previous if is_current else Status())
        peers = self._peers
        fault = None if peers.views or peers.has_peer_objects else no_peers(peers.location)
        status = summarize(
            clusters, traffic, fault, previous, remote=not local.target(name).takes_local
        )
        (self._empty.discard if status.total_endpoints else self._empty.add)(key)
        if not self._statuses.served:
            return False
        wrote = await self._write(service, shown, status)
        if imported := import_of(service):
            self._hashed.pop((key[0], derived_name(*imported)), None)
            for former in {key, name} - {shown}:
                wrote |= await self._delete(former)
        return wrote

    def _previous(self, key: Name, service: Service) -> tuple[Status, bool]:
        """The target's last status, under whichever name, and whether its Events still show."""
        owner = owner_for(service)
        names = dict.fromkeys((key, (key[0], key[1].removesuffix(IMPORT_SUFFIX))))
        stored = list(filter(None, map(self._stored, names)))
        for each in stored:
            if any(other.uid == owner.uid for other in each.metadata.owner_references):
                return each.status, True
        imported = import_of(service)
        if imported and (hashed := self._hashed.get((key[0], derived_name(*imported)))):
            return hashed, True
        # After a restore from a backup, the stored problems' Events belong to the old object.
        for each in stored:
            if all(other.kind == owner.kind for other in each.metadata.owner_references):
                return each.status, False
        return Status(), False

    def _record_events(
        self, key: Name, service: Service, now: list[ClusterStatus], previous: Status
    ) -> None:
        """Records an Event for each problem that has not had one yet."""
        found = problems(now)
        # After a restart, the stored status tells what the last leader has already reported.
        known = self._reported.pop(key, None) or {
            (f.cluster, f.reason) for f in problems(previous.clusters)
        }
        for each in found:
            if (each.cluster, each.reason) not in known:
                record_event(self._events, service, each.reason, each.message, peer=each.cluster)
        if found:
            self._reported[key] = {(finding.cluster, finding.reason) for finding in found}

    async def _write(self, service: Service, name: Name, status: Status) -> bool:
        old, leaving = self._stored(name), service.metadata.deletion_timestamp
        # A Service that is being deleted must get no new dependent, created or adopted.
        if leaving and old is None:
            return False
        own = old.metadata if old else ObjectMeta(name=name[1], namespace=name[0])
        if not leaving:
            owners = with_controller(own.owner_references, owner_for(service))
            own = replace(own, owner_references=owners)
        new = ServiceSyncStatus(own, STATUSES.group_version, "ServiceSyncStatus", status)
        if new != old:
            await (self._statuses.update if old else self._statuses.create)(new)
        return new != old

    async def _delete(self, name: Name) -> bool:
        if (stored := self._stored(name)) is None or stored.metadata.deletion_timestamp:
            return False
        await self._statuses.delete(stored)
        return True

    async def _leftovers(self, cluster: str | None) -> list[Leftover]:
        try:
            found = [] if cluster else await existing(self._client, STATUSES)
        except ApiError as error:
            # A role that was made without status objects is denied before the kind is looked up.
            if error.code == 404 or (error.code == 403 and not await self._client.serves(STATUSES)):
                return []
            raise
        return [of_object(self._client, STATUSES, each) for each in found]


def _log_unavailable(error: ApiError) -> None:
    log.info(
        "status objects are off: they need the ServiceSyncStatus CRD, and permission to use it",
        error=str(error),
    )
