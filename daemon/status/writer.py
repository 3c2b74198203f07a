"""Keeps a status object for each synced Service, and tells the Service of each new trouble."""

import asyncio
import time

import structlog
from msgspec.structs import replace

from daemon.core import Core
from daemon.explain.replica import no_peers
from daemon.status.clusters import is_settling, survey
from daemon.status.conditions import summarize, troubles
from daemon.status.model import KIND, STATUSES, ClusterStatus, ServiceSyncStatus, Status
from daemon.status.pace import Pace
from daemon.sync.controller import Outcome
from daemon.sync.decision import Reason
from kube.errors import ApiError
from kube.events import Recorder
from kube.informer import Informer
from kube.ownership import with_controller
from kube.queue import Lane, WorkQueue
from kube.store import Name, Origin, name_of
from kube.types import Object, ObjectMeta, OwnerReference, Service

_DEBOUNCE = 2.0
# How long a status waits for a cluster that is connecting, before it says so.
_PATIENCE = 20.0

log = structlog.get_logger()


def attach(core: Core) -> None:
    if core.options.dry_run:
        return
    statuses = Informer(core.client, STATUSES)
    events = Recorder(core.client)
    core.parts.always[STATUSES.plural] = lambda: statuses.run_if_served(_say_off)
    core.parts.while_leading["events"] = events.run
    core.parts.while_leading["status"] = _Writer(core, statuses, events).lead


def _say_off(error: ApiError) -> None:
    log.info(
        "status objects are off: they need the ServiceSyncStatus CRD, and permission to use it",
        error=str(error),
    )


class _Writer:
    """The live lane is for what may change a condition, and the other for mere counts."""

    def __init__(self, core: Core, statuses: Informer[ServiceSyncStatus], events: Recorder) -> None:
        self._core = core
        self._statuses = statuses
        self._events = events
        self._pace = Pace(core.sync)
        self._queue: WorkQueue[Name] | None = None
        self._deferred: dict[Name, float] = {}
        self._troubles: dict[Name, set[tuple[str, str]]] = {}  # those that had their Event
        self._empty: set[Name] = set()  # without endpoints, so any cluster's health bears on them
        self._clusters_changed = False
        core.sync.listeners.append(self._synced)
        core.mesh.listeners.cluster.append(self._cluster_changed)
        core.local.listeners.append(lambda name, _: self._schedule(name))
        statuses.handlers.append(self._status_changed)

    async def lead(self) -> None:
        await self._statuses.synced.wait()
        self._queue = WorkQueue("status", self._take_turn, expected=(ApiError,), workers=1)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._queue.run())
                group.create_task(self._queue.resync(self._names, self._core.options.resync_period))
                while True:
                    served = self._statuses.served
                    for name in self._names():
                        self._schedule(name)
                    while self._statuses.served == served:  # the CRD may come or go
                        await asyncio.sleep(1)
                        for name in self._empty if self._clusters_changed else ():
                            self._schedule(name)
                        self._clusters_changed = False
        finally:
            self._queue = None
            self._deferred.clear()
            self._troubles.clear()
            self._empty.clear()

    def _names(self) -> set[Name]:
        return {*self._core.local.services.objects, *self._statuses.objects}

    def _schedule(self, name: Name, lane: Lane = Lane.LIVE, delay: float = _DEBOUNCE) -> None:
        if self._queue is None:
            return
        if name in self._statuses.objects or not self._core.local.refusal(name):
            self._queue.add_after(name, delay, lane)
        else:
            self._forget(name)

    def _forget(self, name: Name) -> None:
        self._deferred.pop(name, None)
        self._troubles.pop(name, None)
        self._empty.discard(name)

    def _synced(self, outcome: Outcome) -> None:
        if outcome.writes:
            self._pace.slices_written()
        name, decision = outcome.pair.name, outcome.decision
        routine = (
            decision is not None
            and decision.reason is Reason.SYNCED
            and decision.backends
            and not (outcome.error or decision.drops or decision.warnings)
            and not (name in self._troubles or name in self._empty)
        )
        if not routine:
            self._schedule(name)
        elif self._statuses.served:
            self._schedule(name, Lane.BACKGROUND)

    def _cluster_changed(self, cluster: str) -> None:
        # Hundreds of clusters can change at once, so the Services that all bear on wait a moment.
        self._clusters_changed = True
        for pair in self._core.sync.pairs.of_cluster(cluster) if self._queue is not None else ():
            self._schedule(pair.name)

    def _status_changed(self, old: Object | None, new: Object | None, origin: Origin) -> None:
        if origin is not Origin.WRITE and (changed := new or old):
            self._schedule(name_of(changed))

    async def _take_turn(self, name: Name) -> None:
        await self._pace.wait_for_turn()
        wrote = True  # a refused write costs the apiserver as much
        try:
            wrote = await self._converge(name)
        except ApiError as error:
            if error.outdated:
                self._schedule(name)
            elif "NamespaceTerminating" not in error.causes:
                raise
        finally:
            await self._pace.rest(wrote)

    async def _converge(self, name: Name) -> bool:
        """Whether it wrote."""
        stored = self._statuses.get(*name)
        if self._core.local.refusal(name):
            self._forget(name)
            if stored is None or stored.metadata.deletion_timestamp:
                return False
            await self._statuses.delete(stored)
            return True

        previous = stored.status if stored else Status()
        clusters = survey(self._core, name)
        if is_settling(self._core, name, clusters, previous) and self._may_defer(name):
            self._schedule(name)
            return False
        self._deferred.pop(name, None)
        sync = self._core.sync
        if truce := max(map(sync.rivalry.truce_left, sync.pairs.of_service(name)), default=0):
            self._schedule(name, Lane.BACKGROUND, truce)  # no event marks its end
        service = self._core.local.services.objects[name]
        self._warn(service, clusters, previous)
        fault = None if self._core.mesh.views else no_peers(self._core)
        status = summarize(clusters, fault, previous)
        (self._empty.discard if status.total_endpoints else self._empty.add)(name)
        return self._statuses.served and await self._write(service, stored, status)

    def _may_defer(self, name: Name) -> bool:
        now = time.monotonic()
        return now < self._deferred.setdefault(name, now) + _PATIENCE

    def _warn(self, service: Service, clusters: list[ClusterStatus], previous: Status) -> None:
        name, found = name_of(service), troubles(clusters)
        # After a restart, the stored status tells what the last leader has already reported.
        known = self._troubles.pop(name, None) or troubles(previous.clusters)
        for (cluster, reason), message in found.items():
            if (cluster, reason) not in known:
                self._events.warn(service, "Service", reason, message)
        if found:
            self._troubles[name] = set(found)

    async def _write(
        self, service: Service, stored: ServiceSyncStatus | None, status: Status
    ) -> bool:
        meta = service.metadata
        # Whoever deletes the Service is also dealing with its dependents.
        if meta.deletion_timestamp:
            return False
        owner = OwnerReference("v1", "Service", meta.name, meta.uid, controller=True)
        owners = with_controller(stored.metadata.owner_references if stored else (), owner)
        if stored is None:
            new = ObjectMeta(name=meta.name, namespace=meta.namespace, owner_references=owners)
            await self._statuses.create(
                ServiceSyncStatus(new, STATUSES.group_version, KIND, status)
            )
            return True
        owned = replace(stored.metadata, owner_references=owners)
        wanted = replace(stored, metadata=owned, status=status)
        if wanted != stored:
            await self._statuses.update(wanted)
        return wanted != stored
