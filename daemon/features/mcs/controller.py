"""Reconciles one name's ServiceImport, the import's Service, and the ServiceExport status.

1. Merge the local export and the peers' exports (`exports/`).
2. Charge the result to the peers' budgets (`accounts.py`).
3. Write or remove the ServiceImport and its Service (`writer.py`, `shapes.py`, `addresses/`).
4. Write the conditions of the local ServiceExport (`status.py`).

`keys.py` says which names each event affects.
"""

import time

import structlog

from daemon.features.mcs.accounts import Accounts
from daemon.features.mcs.addresses.allocator import DEFAULT_RANGE, Allocator
from daemon.features.mcs.addresses.book import AddressBook
from daemon.features.mcs.addresses.ranges import NoAddressError
from daemon.features.mcs.carriers.controller import Carriers
from daemon.features.mcs.exports.budgets import Budgets
from daemon.features.mcs.exports.memory import is_inferred
from daemon.features.mcs.exports.merge import Merged
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.gate import SECOND_WRITER_FIX, Gate
from daemon.features.mcs.keys import ImportKeys
from daemon.features.mcs.marks import is_marked
from daemon.features.mcs.mover import Mover
from daemon.features.mcs.shapes.publishers import Publishers
from daemon.features.mcs.shapes.shape import Shape, Shapes
from daemon.features.mcs.status import with_export_status
from daemon.features.mcs.writer import ImportWriter, Obstacle
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.peers import Peers
from daemon.local.export_status import NO_PUBLISHER
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.second_writer import PAUSE, SecondWriterDetector
from kube.cache.store import Name, Origin, name_of
from kube.conditions import Verdict
from kube.errors import ApiError
from kube.mcs import ServiceExport, ServiceImport, import_of, service_names
from kube.types import (
    IP_ADDRESSES,
    SERVICE_CIDRS,
    IpAddress,
    Object,
    ServiceCidr,
)
from kube.workqueue.urgency import Urgency

# Seconds between retries of an import that is not ready. The cause may go away without an event
# for this import, as when someone else's Service has the derived name.
_RECHECK_PERIOD = 5.0
_MOVE_RECHECK_PERIOD = 2.0

log = structlog.get_logger()


class ImportController:
    """Reconciles the ServiceImport, its Service and the export status of each exported name."""

    def __init__(
        self,
        caches: Caches,
        peers: Peers,
        local: LocalServices,
        policies: PolicyCache,
        sources: Sources,
        budgets: Budgets,
        book: AddressBook,
        allocator: Allocator,
        writer: ImportWriter,
        gate: Gate,
        publishers: Publishers,
        shapes: Shapes,
        carriers: Carriers,
        mover: Mover,
        *,
        workers: int,
        dry_run: bool,
    ) -> None:
        self.obstacles: dict[Name, Obstacle] = {}
        self.conflicts: dict[Name, list[str]] = {}  # the reasons of the Conflict condition
        self.second_writers = SecondWriterDetector[Name]()
        self._local, self._sources, self._gate = local, sources, gate
        self._publishers, self._shapes, self._carriers, self._mover = (
            publishers,
            shapes,
            carriers,
            mover,
        )
        self._book, self._allocator, self._writer = book, allocator, writer
        self._dry_run = dry_run
        self._releases = 0  # counts the events that may have freed an address
        self._keys = keys = ImportKeys(caches, peers, sources, book)
        self._accounts = Accounts(caches, policies, sources, budgets, book, allocator, self._add)
        addresses = caches.get(IP_ADDRESSES)
        self.controller = Controller(
            "mcs",
            self._reconcile,
            keys.every,
            workers=workers,
            peer_of=keys.only_exporter,
            relist=[sources.exports, sources.imported, policies.cache, addresses],
            reset=self._reset,
        )
        watch = self.controller.watch
        for cache in (sources.exports, sources.imported):
            watch(cache, lambda each: [name_of(each)])
            watch(cache.unreadable_listeners, lambda name: [name])
        watch(local.services.handlers, keys.of_taken_addresses, urgency=Urgency.BACKGROUND)
        watch(local.services, keys.of_service)
        watch(local.namespaces.handlers, keys.of_namespace, urgency=Urgency.BACKGROUND)
        watch(peers.export_listeners, lambda _cluster, name, _urgency: [name])
        watch(peers.export_cluster_listeners, keys.of_cluster)
        watch(peers.removal_listeners, keys.every)
        watch(policies.listeners, keys.of_cluster)
        watch(gate.listeners, keys.every)
        watch(publishers.listeners, keys.every)
        watch(carriers.listeners, lambda name: [name])
        watch(local.services.handlers, keys.of_carrier)
        sources.imported.handlers.append(self._detect_takeover)
        local.services.handlers.append(self._detect_takeover)
        caches.get(SERVICE_CIDRS).handlers.append(self._cidr_changed)
        addresses.handlers.append(self._address_changed)

    def _reset(self) -> None:
        self._mover.waiting.clear()
        self._forget_imports()

    def _forget_imports(self) -> None:
        self.obstacles.clear()
        self.conflicts.clear()
        self._keys.reset()
        self._accounts.reset()

    async def _reconcile(self, name: Name) -> None:
        self.obstacles.pop(name, None)
        self._mover.waiting.pop(name, None)
        if not self._gate.is_open:
            self._forget_imports()
            if self._gate.hands_back and not self._dry_run:
                await self._writer.hand_back(name)
                self._move_later(name)
            return
        if name in self._sources.imported.unreadable:
            self.conflicts.pop(name, None)
            return
        if pause := self.second_writers.pause_left(name):
            self.controller.add_after(name, pause, Urgency.BACKGROUND)
            return
        self._accounts.load()
        try:
            await self._sync(name)
        except ApiError as error:
            if error.outdated:  # the watches may lag, so read the objects before the retry
                await self._sources.imported.refresh(*name)
                await self._sources.refresh(name)
                for each in service_names(*name):
                    await self._local.services.refresh(name[0], each)
            raise
        finally:
            self._keys.untrack_if_unused(name)

    async def _sync(self, name: Name) -> None:
        sources = self._sources
        self._keys.track(name)
        deleted = self._accounts.deleted.get(name)
        if (merged := sources.merged(name, deleted)) is None and self._writer.has_objects(name):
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
            # Only the import's own status says that it is exported. If we marked it as ours, we
            # could later delete an import that we did not make.
            return
        self.conflicts.pop(name, None)
        if merged and merged.conflicts:
            self.conflicts[name] = [conflict.reason for conflict in merged.conflicts]
        if self._dry_run:
            self._accounts.deleted.pop(name, None)
            self._log_dry_run(name, merged)
            return
        own, releases = sources.own(name), self._releases
        if obstacle := await self._write(name, merged, deleted):
            self.obstacles[name] = obstacle
        self._move_later(name)
        if merged and self._is_terminating(name[0]):
            return
        if (
            own
            and name not in sources.exports.unreadable
            and (export := sources.exports.get(*name))
        ):
            wanted = with_export_status(export, own, merged, self._export_problem(export))
            if wanted != export:
                await sources.exports.patch(export, wanted, "status")
        if obstacle:
            self._try_again(name, obstacle, released_meanwhile=releases != self._releases)

    async def _write(
        self, name: Name, merged: Merged | None, deleted: ServiceImport | None
    ) -> Obstacle | None:
        """Writes or removes the import, and schedules the release of any unused address.

        Returns why the import is not ready, or None.
        """
        allocator, accounts, obstacle = self._allocator, self._accounts, None
        if merged and deleted:  # its namespace may be terminating too
            await self._local.namespaces.refresh("", name[0])
        imported = self._sources.imported.get(*name)
        awaits_finalizer = imported and imported.metadata.deletion_timestamp
        claim = self._book.claims.get(name)
        # Expired addresses are released first, in case the write below fails.
        if claim and claim.until and claim.until <= time.monotonic():
            await allocator.hold(name, in_use=False)
        if merged is None:
            await self._writer.remove(name)
        elif self._is_terminating(name[0]):
            await allocator.hold(name, in_use=False)
        else:
            if deleted and not self._sources.imported.get(*name):
                self._book.release(name)  # deleting an import is the way to move its address
            obstacle = await self._writer.write(name, merged)
        if not awaits_finalizer and accounts.deleted.get(name) is deleted:
            accounts.deleted.pop(name, None)
        if claim != (claim := self._book.claims.get(name)):
            accounts.commit(name, merged)
        if claim and claim.until:
            self.controller.add_after(name, claim.until - time.monotonic(), Urgency.BACKGROUND)
        return obstacle

    def _is_terminating(self, name: str) -> bool:
        namespace = self._local.namespaces.get("", name)
        return namespace is None or bool(namespace.metadata.deletion_timestamp)

    def _try_again(self, name: Name, obstacle: Obstacle, *, released_meanwhile: bool) -> None:
        if isinstance(obstacle.cause, ApiError):
            raise obstacle.cause
        if released_meanwhile and isinstance(obstacle.cause, NoAddressError):
            # The release came before this name was in `obstacles`, so it did not queue it.
            self.controller.add(name, Urgency.LIVE)
        else:
            self.controller.add_after(name, _RECHECK_PERIOD, Urgency.BACKGROUND)

    def _move_later(self, name: Name) -> None:
        if name in self._mover.waiting:
            self.controller.add_after(name, _MOVE_RECHECK_PERIOD, Urgency.BACKGROUND)

    def _export_problem(self, export: ServiceExport) -> Verdict | None:
        """The export's Ready condition, if its backends do not reach the imports."""
        name, publishers = name_of(export), self._publishers
        if obstacle := self.obstacles.get(name):
            return False, "Failed", f"the import is not ready: {obstacle.message}"
        if problem := self._carriers.problems.get(name):
            return False, "Failed", problem
        shape, live = self._shapes.current(name), publishers.exporter_is_live
        if live is None:  # keep the condition as it is
            live = any((c.type, c.status) == ("Ready", "True") for c in export.status.conditions)
        carried = shape is Shape.CLUSTERSET
        if live or shape is Shape.GLOBAL:  # the publisher of a global Service shows no sign
            return None
        if carried and self._shapes.carrier(name) is None:
            return False, "Pending", "the Service that carries it to Cilium is yet to be created"
        if carried and not publishers.cilium_is_down:
            return None
        return False, NO_PUBLISHER, publishers.why_none(carried=carried)

    def _log_dry_run(self, name: Name, merged: Merged | None) -> None:
        if merged is None and self._writer.has_objects(name):
            log.info("would remove import", service=name)
        elif merged and not self._writer.is_current(name, merged):
            log.info("would write import", service=name, clusters=merged.clusters)

    def _add(self, name: Name, peer: str = "") -> None:
        self.controller.add(name, Urgency.BACKGROUND, peer)

    def _detect_takeover(self, old: Object | None, new: Object | None, _: Origin) -> None:
        """Detects Cilium's operator as a second writer. Each of its writes removes our mark."""
        if old and new and is_marked(old) and not is_marked(new) and self._gate.is_open:
            name = import_of(old) or name_of(old)
            if self.second_writers.repaired(name):
                message = "something else keeps taking our import over; backing off"
                log.warning(message, service=name, seconds=PAUSE, fix=SECOND_WRITER_FIX)

    def _cidr_changed(self, old: ServiceCidr | None, new: ServiceCidr | None, _: Origin) -> None:
        names = (DEFAULT_RANGE, *self._allocator.range_names)
        if any(each and each.metadata.name in names for each in (old, new)):
            for name in self._keys.every():
                self._add(name)
        else:
            self._retry_those_without_address()

    def _address_changed(self, _old: IpAddress | None, new: IpAddress | None, _: Origin) -> None:
        if new is None:
            self._retry_those_without_address()

    def _retry_those_without_address(self) -> None:
        self._releases += 1
        for name, obstacle in self.obstacles.items():
            if isinstance(obstacle.cause, NoAddressError):
                self._add(name)
