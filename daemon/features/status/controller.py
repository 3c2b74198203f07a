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
from daemon.features.status.pace import Pace
from daemon.features.status.traffic import traffic_of
from daemon.imports.decision import Reason
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.pair import PairReasons
from daemon.imports.reasons.source import no_peers
from daemon.local.endpoints import LocalEndpoints
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.feature import MANAGE, Feature, OptionalApi, Permission
from daemon.runtime.leftovers import Leftover, existing, of_object
from kube.cache.store import Name, name_of
from kube.errors import ApiError
from kube.events import Recorder
from kube.ownership import with_controller
from kube.types import ObjectMeta, OwnerReference, Service
from kube.workqueue.urgency import Urgency

_DEBOUNCE = 2.0
# How many seconds a status update waits for a peer that is still connecting.
_STARTUP_WAIT = 20.0

log = structlog.get_logger()


class StatusController:
    """Writes each Service's ServiceSyncStatus.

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
        self._clusters_changed = False
        self._controller = Controller(
            "status",
            self._reconcile,
            self._names,
            peer_of=imports.pairs.only_source,
            tasks=[self._poll],
            reset=self._reset,
        )
        watch = partial(self._controller.watch, urgency=Urgency.LIVE, delay=_DEBOUNCE)
        watch(imports.listeners, self._keys_of_decision)
        watch(local_endpoints.listeners, self._keys_of_local_endpoints, urgency=Urgency.BACKGROUND)
        watch(self._statuses, lambda status: [name_of(status)])
        watch(self._statuses.unreadable_listeners, lambda name: [name])
        local.listeners.append(lambda name, _: self._schedule(name))
        peers.cluster_listeners.append(self._cluster_changed)
        annotations = AnnotationController(peers, local, imports, events, cluster_name)
        self.feature = Feature(
            name="status",
            controllers=[self._controller, annotations.controller],
            permissions=[Permission("clustermesh-sync.dev", STATUSES.plural, MANAGE)],
            when_off="status objects are off",
            api=OptionalApi(
                STATUSES,
                "the ServiceSyncStatus CRD is not installed",
                "install it from the chart:\n"
                "  kubectl apply --server-side --force-conflicts -f helm/clustermesh-sync/crds/",
            ),
            leftovers=self._leftovers,
        )

    def slices_synced(self, pair: Pair, *, wrote: bool, failed: bool) -> None:
        """Queues a status update after the slice controller has synced a pair."""
        if wrote:
            self._pace.slices_written()
        name, decision = pair.name, self._imports.decision_for(pair)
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
            *(n for n in local.services.objects if not local.refusal(n)),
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

    def _needs_status(self, name: Name) -> bool:
        """Whether the Service is synced, or has a status object that must be deleted."""
        return bool(self._stored(name)) or not self._local.refusal(name)

    def _keys_of_decision(self, pair: Pair, urgency: Urgency) -> list[Name]:
        # A changed record shows in the counts only once it is written, which `slices_synced` sees.
        return (
            [pair.name] if urgency is not Urgency.BATCHED and self._needs_status(pair.name) else []
        )

    def _keys_of_local_endpoints(self, name: Name | None) -> list[Name]:
        """The Service's key if it is headless, as a local hostname may clash with a remote one."""
        service = self._local.services.objects.get(name) if name else None
        headless = service is not None and service.spec.cluster_ip == "None"
        return [name] if name and headless and self._needs_status(name) else []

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

    async def _sync(self, name: Name) -> bool:
        """Writes or deletes the Service's status object, and returns whether it made a request."""
        imports, progress, stored = self._imports, self._progress, self._stored(name)
        if refusal := self._local.refusal(name):
            self._forget(name)
            if refusal.is_undecided or stored is None or stored.metadata.deletion_timestamp:
                return False
            await self._statuses.delete(stored)
            return True

        previous, now = stored.status if stored else Status(), time.monotonic()
        service = self._local.services.objects[name]
        traffic = traffic_of(service, imports, self._local_endpoints)
        clusters = self._clusters.of_service(name, traffic)
        starting = self._clusters.is_starting(name, clusters, previous) or not traffic.complete
        if starting and now < self._deferred.setdefault(name, now) + _STARTUP_WAIT:
            self._schedule(name)
            return False
        self._deferred.pop(name, None)
        if pause := max(map(progress.pause_left, imports.pairs.of_service(name)), default=0):
            self._schedule(name, Urgency.BACKGROUND, pause)  # no event marks the pause's end
        # After a restore from a backup, the stored problems' Events belong to the old Service.
        owners = stored.metadata.owner_references if stored else ()
        is_current = any(each.uid == service.metadata.uid for each in owners)
        self._record_events(service, clusters, previous if is_current else Status())
        fault = None if self._peers.views else no_peers(self._peers.location)
        status = summarize(clusters, traffic, fault, previous)
        (self._empty.discard if status.total_endpoints else self._empty.add)(name)
        return self._statuses.served and await self._write(service.metadata, stored, status)

    def _record_events(self, service: Service, now: list[ClusterStatus], previous: Status) -> None:
        """Records an Event for each problem that has not had one yet."""
        name, found = name_of(service), problems(now)
        # After a restart, the stored status tells what the last leader has already reported.
        known = self._reported.pop(name, None) or {
            (f.cluster, f.reason) for f in problems(previous.clusters)
        }
        for finding in found:
            if (finding.cluster, finding.reason) not in known:
                self._events.warn(service, finding.reason, finding.message, peer=finding.cluster)
        if found:
            self._reported[name] = {(finding.cluster, finding.reason) for finding in found}

    async def _write(self, meta: ObjectMeta, old: ServiceSyncStatus | None, status: Status) -> bool:
        # A Service that is being deleted must get no new dependent, created or adopted.
        if meta.deletion_timestamp and old is None:
            return False
        owner = OwnerReference("v1", "Service", meta.name, meta.uid, controller=True)
        own = old.metadata if old else ObjectMeta(name=meta.name, namespace=meta.namespace)
        if not meta.deletion_timestamp:
            own = replace(own, owner_references=with_controller(own.owner_references, owner))
        new = ServiceSyncStatus(own, STATUSES.group_version, "ServiceSyncStatus", status)
        if new != old:
            await (self._statuses.update if old else self._statuses.create)(new)
        return new != old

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
