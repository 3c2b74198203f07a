"""Keeps each name's ServiceImport, derived Service and conditions in line with its exports."""

import time
from collections.abc import Iterable
from contextlib import suppress

import structlog

from daemon.features.mcs.accounts import Accounts
from daemon.features.mcs.addresses.allocator import DEFAULT_RANGE, Allocator
from daemon.features.mcs.addresses.ranges import NoAddressError
from daemon.features.mcs.gate import SECOND_WRITER_FIX, Gate
from daemon.features.mcs.local_slices import LocalSlices
from daemon.features.mcs.marks import is_marked
from daemon.features.mcs.memory import is_inferred, may_come_from
from daemon.features.mcs.merge import Merged
from daemon.features.mcs.sources import Sources
from daemon.features.mcs.status import with_export_status
from daemon.features.mcs.writer import ImportWriter, Obstacle
from daemon.runtime.controller import Controller
from daemon.runtime.second_writer import PAUSE, SecondWriterDetector
from kube.errors import ApiError
from kube.mcs import ServiceImport, derived_name, import_of
from kube.queue import Lane
from kube.store import Name, Origin, name_of
from kube.types import IpAddress, Namespace, Object, Service, ServiceCidr

# For an obstacle whose end may go unannounced: another's Service under the derived name.
_LOOK_AGAIN = 5.0

log = structlog.get_logger()


class ImportController:
    """Reconciles the names that are exported or imported."""

    def __init__(
        self,
        sources: Sources,
        allocator: Allocator,
        writer: ImportWriter,
        gate: Gate,
        slices: LocalSlices,
        *,
        workers: int,
        dry_run: bool,
    ) -> None:
        self.obstacles: dict[Name, Obstacle] = {}
        self.conflicts: dict[Name, list[str]] = {}  # the reasons
        self.second_writers = SecondWriterDetector[Name]()
        self._mesh, self._local = sources.mesh, sources.local
        self._sources, self._allocator, self._gate, self._slices = sources, allocator, gate, slices
        self._dry_run = dry_run
        self._releases = 0  # how many addresses have come free
        self._writer = writer
        self._accounts = Accounts(sources, allocator, lambda name, peer: self._add([name], peer))
        self._derived = self._local.services.index("import", import_of)
        # Those that have a record or an object, by namespace.
        self._names: dict[str, set[Name]] = {}
        self.controller = Controller(
            "mcs",
            self._reconcile,
            self._keys,
            workers=workers,
            peer_of=self._only_exporter,
            relist=[sources.exports, sources.imported, sources.policies.cache, allocator.addresses],
            reset=self._reset,
        )
        self.controller.watch(sources.exports, name_of)
        self.controller.watch(sources.imported, name_of)
        sources.exports.unreadable_listeners.append(self.controller.add)
        sources.imported.unreadable_listeners.append(self.controller.add)
        sources.imported.handlers.append(self._note_takeover)
        self._local.services.handlers.append(self._note_takeover)
        self._local.services.handlers.append(self._service_changed)
        self._local.namespaces.handlers.append(self._namespace_changed)
        self._mesh.export_listeners.service.append(self._export_changed)
        self._mesh.export_listeners.cluster.append(self._cluster_changed)
        self._mesh.export_listeners.directory.append(self._add_all)
        sources.policies.listeners.append(self._cluster_changed)
        allocator.cidrs.handlers.append(self._cidr_changed)
        allocator.addresses.handlers.append(self._address_changed)
        gate.listeners.append(self._add_all)
        slices.listeners.append(self.controller.add)

    def _keys(self) -> set[Name]:
        leftovers = filter(None, (*self._derived, *self._allocator.holds.by_import))
        return self._sources.names().union(leftovers, self._allocator.book.claims)

    def _only_exporter(self, name: Name) -> str:
        """The peer that alone exports the name; empty if there is no such peer."""
        views = self._mesh.export_views.items()
        peers = [cluster for cluster, view in views if name in view.table.services]
        return peers[0] if len(peers) == 1 and not self._sources.exports.get(*name) else ""

    def _reset(self) -> None:
        for state in (self.obstacles, self.conflicts, self._names):
            state.clear()
        self._accounts.reset()

    async def _reconcile(self, name: Name) -> None:
        self.obstacles.pop(name, None)
        if not self._gate.is_open:
            self._reset()
            return
        if name in self._sources.imported.unreadable:
            self.conflicts.pop(name, None)
            return
        if pause := self.second_writers.pause_left(name):
            self.controller.add_after(name, pause, Lane.BACKGROUND)
            return
        self._accounts.load()
        try:
            await self._sync(name)
        except ApiError as error:
            if error.outdated:  # so that the retry plans on what is there, though a watch lags
                await self._sources.imported.refresh(*name)
                await self._sources.refresh(name)
                await self._local.services.refresh(name[0], derived_name(*name))
            raise
        finally:
            self._index(name)

    async def _sync(self, name: Name) -> None:
        sources = self._sources
        self._names.setdefault(name[0], set()).add(name)
        deleted = self._accounts.deleted.get(name)
        if (merged := sources.merged(name, deleted)) is None and any(self._writer.ours(name)):
            await sources.refresh(name)
            merged = sources.merged(name, deleted)
        self._accounts.commit(name, merged)
        imported = sources.imported.get(*name)
        if (
            merged
            and all(map(is_inferred, merged.exports))
            and imported
            and not is_marked(imported)
        ):
            return  # only its own status lists exports, and our mark would let us delete it
        self.conflicts.pop(name, None)
        if merged and merged.conflicts:
            self.conflicts[name] = [conflict.reason for conflict in merged.conflicts]
        if self._dry_run:
            self._accounts.deleted.pop(name, None)
            self._say_what_would_change(name, merged)
            return
        own, releases = sources.own(name), self._releases
        if obstacle := await self._write(name, merged, deleted):
            self.obstacles[name] = obstacle
        if merged and self._is_terminating(name[0]):
            return
        if (
            own
            and name not in sources.exports.unreadable
            and (export := sources.exports.get(*name))
        ):
            wanted = with_export_status(export, own, merged, self._export_problem(name))
            if wanted != export:
                await sources.exports.patch(export, wanted, "status")
        if obstacle:
            self._try_again(name, obstacle, released_meanwhile=releases != self._releases)

    async def _write(
        self, name: Name, merged: Merged | None, deleted: ServiceImport | None
    ) -> Obstacle | None:
        """Writes or removes the import, and comes back when an address that it keeps is due."""
        allocator, accounts, obstacle = self._allocator, self._accounts, None
        if merged and deleted:  # perhaps along with its namespace
            await self._local.namespaces.refresh("", name[0])
        imported = self._sources.imported.get(*name)
        awaits_finalizer = imported and imported.metadata.deletion_timestamp
        claim = allocator.book.claims.get(name)
        if claim and claim.until and claim.until <= time.monotonic():  # whatever is in the way
            await allocator.hold(name, in_use=False)
        if merged is None:
            await self._writer.remove(name)
        elif self._is_terminating(name[0]):
            await allocator.hold(name, in_use=False)
        else:
            if deleted and not self._sources.imported.get(*name):
                allocator.book.release(name)  # deleting an import is the way to move its address
            obstacle = await self._writer.write(name, merged)
        if not awaits_finalizer and accounts.deleted.get(name) is deleted:
            accounts.deleted.pop(name, None)
        if claim != (claim := allocator.book.claims.get(name)):
            accounts.commit(name, merged)
        if claim and claim.until:
            self.controller.add_after(name, claim.until - time.monotonic(), Lane.BACKGROUND)
        return obstacle

    def _is_terminating(self, name: str) -> bool:
        namespace = self._local.namespaces.get("", name)
        return namespace is None or bool(namespace.metadata.deletion_timestamp)

    def _try_again(self, name: Name, obstacle: Obstacle, *, released_meanwhile: bool) -> None:
        if isinstance(obstacle.cause, ApiError):
            raise obstacle.cause
        if released_meanwhile and isinstance(obstacle.cause, NoAddressError):
            self.controller.add(name, Lane.LIVE)  # the event came before we were known to wait
        else:
            self.controller.add_after(name, _LOOK_AGAIN, Lane.BACKGROUND)

    def _export_problem(self, name: Name) -> str:
        if obstacle := self.obstacles.get(name):
            return f"the import is not ready: {obstacle.message}"
        return self._slices.refusals.get(name, "")

    def _say_what_would_change(self, name: Name, merged: Merged | None) -> None:
        if merged is None and any(self._writer.ours(name)):
            log.info("would remove import", service=name)
        elif merged and not self._writer.is_current(name, merged):
            log.info("would write import", service=name, clusters=merged.clusters)

    def _index(self, name: Name) -> None:
        sources, views = self._sources, self._mesh.export_views.values()
        if not (
            sources.service_export(name)
            or sources.imported.get(*name)
            or any(name in view.table.services for view in views)
        ):
            with suppress(KeyError):
                self._names[name[0]].discard(name)
                if not self._names[name[0]]:
                    del self._names[name[0]]

    def _add(self, names: Iterable[Name], peer: str = "") -> None:
        if self.controller.queue is not None:
            for name in names:
                self.controller.add(name, Lane.BACKGROUND, peer)

    def _add_all(self) -> None:
        self._add(self._keys())

    def _export_changed(self, cluster: str, name: Name, live: bool) -> None:
        self.controller.add(name, Lane.LIVE if live else Lane.BACKGROUND, cluster)

    def _cluster_changed(self, cluster: str | None) -> None:
        if cluster is None:
            self._add_all()
            return
        if view := self._mesh.export_views.get(cluster):
            self._add(view.table.services, cluster)
        imported = self._sources.imported.objects.items()
        self._add((name for name, each in imported if may_come_from(each, cluster)), cluster)

    def _note_takeover(self, old: Object | None, new: Object | None, _: Origin) -> None:
        """Cilium's operator replaces all annotations, so it takes our mark off with each write."""
        if old and new and is_marked(old) and not is_marked(new) and self._gate.is_open:
            name = import_of(old) or name_of(old)
            if self.second_writers.repaired(name):
                message = "something else keeps taking our import over; backing off"
                log.warning(message, service=name, seconds=PAUSE, fix=SECOND_WRITER_FIX)

    def _service_changed(self, old: Service | None, new: Service | None, origin: Origin) -> None:
        if origin is Origin.WRITE:
            return
        for service in filter(None, (old, new)):
            exported = name_of(service) if self._sources.service_export(name_of(service)) else None
            for name in filter(None, (import_of(service), exported)):
                self.controller.add(name, Lane.BACKGROUND if origin is Origin.LIST else Lane.LIVE)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None, _: Origin) -> None:
        if new and old != new:
            self._add(self._names.get(new.metadata.name, ()))

    def _cidr_changed(self, old: ServiceCidr | None, new: ServiceCidr | None, _: Origin) -> None:
        names = (DEFAULT_RANGE, *self._allocator.range_names)
        if any(each and each.metadata.name in names for each in (old, new)):
            self._add_all()
        else:
            self._retry_those_without_address()

    def _address_changed(self, _old: IpAddress | None, new: IpAddress | None, _: Origin) -> None:
        if new is None:
            self._retry_those_without_address()

    def _retry_those_without_address(self) -> None:
        self._releases += 1
        waiting = self.obstacles.items()
        self._add(name for name, each in waiting if isinstance(each.cause, NoAddressError))
