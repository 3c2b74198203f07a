"""Lists and watches one peer on one connection.

1. Watch the peer's cluster config, sync markers and heartbeat, and wait until it is healthy.
2. Start watching its records, and list them at one revision.
3. Check its health again. If that is unchanged, the listing replaces the view's table.
4. Apply each batch of watch events. Check health before any delete, since it may be an expiry.
5. Return when the peer needs a new listing, for example because it has recovered.
"""

import time
from contextlib import suppress

import structlog

from clustermesh.etcd import Connection, Event, FellBehindError, Inbox, KeyValue, Span
from clustermesh.formats.keyspace import HEARTBEAT_KEY
from clustermesh.read.cache.check import CacheCheck
from clustermesh.read.cache.held_deletes import HeldDeletes
from clustermesh.read.health import Dataset, Health
from clustermesh.read.imported import Imported
from clustermesh.read.listing import Listing
from clustermesh.read.store.decoding import decode_batch
from clustermesh.read.store.pacing import wait_to_announce
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import ViewWriter

# Renewing a lease causes no watch event, so an unhealthy peer is also polled.
_POLL_PERIOD = 2.0
# A peer that is over its budget spends at most a tenth of its time being listed again.
_REST_BETWEEN_LISTINGS = 9
_HEARTBEAT = HEARTBEAT_KEY.encode()

log = structlog.get_logger()


class ListWatch:
    """One listing of a peer and the watch that follows it, both applied to its `ViewWriter`."""

    def __init__(
        self,
        writer: ViewWriter,
        health: Health,
        cache: CacheCheck,
        imported: Imported,
        connection: Connection,
        inbox: Inbox,
    ) -> None:
        self._writer = writer
        self._view = writer.view
        self._health = health
        self._cache = cache
        self._imported = imported
        self._relist_at = 0.0
        self._held = HeldDeletes()
        self._recheck_at = 0.0
        self._connection = connection
        self._inbox = inbox
        self._leases: dict[bytes, int] = {}
        self._proof_wanted = False
        self._proof: tuple[float, int] | None = None  # when we asked, and the revision to reach

    def prove_again(self) -> None:
        """Asks for the view's `proved_at` to be renewed once the watch has caught up with etcd."""
        self._proof_wanted = True
        self._inbox.wake()

    async def run(self) -> None:
        """Lists and watches. Returns when the peer has to be listed again."""
        try:
            await self._list_then_watch()
        except FellBehindError:
            log.warning("fell behind a cluster's changes; listing again", cluster=self._view.name)
            self._writer.set_problem(Problem(Cause.SYNCING, "fell behind its changes"))
            # The lost events may include the expiry of any key, so check every lease.
            await self._connection.probe()
            leases, now = set(self._leases.values()), self._connection.revision
            await self._health.check_for_expiry(self._connection, leases, now)

    async def _list_then_watch(self) -> None:
        for span in self._health.spans:
            await self._inbox.watch(span)
        while isinstance(dataset := await self._check(), Problem):
            self._writer.set_problem(dataset)
            await self._inbox.take(_POLL_PERIOD)
        self._writer.set_problem(Problem(Cause.SYNCING, "listing its records"))
        if await self._list(dataset):
            await self._watch(dataset)

    async def _check(self) -> Dataset | Problem:
        """The records to list, or the reason why a listing could be incomplete now."""
        verdict = await self._health.check(self._connection)
        if isinstance(verdict, Problem) or not verdict.config.cached:
            return verdict
        # While the peer is not ready this runs for each batch of events. The cache check may
        # dial the source's etcd, so it is rate-limited.
        if self._view.problem and time.monotonic() < self._recheck_at:
            return self._view.problem
        if problem := await self._cache.check_listing(self._connection, verdict):
            self._recheck_at = time.monotonic() + _POLL_PERIOD / 2
        return problem or verdict

    async def _list(self, dataset: Dataset) -> bool:
        """Lists the records into the view. False if the peer's health changed meanwhile."""
        started = time.monotonic()
        # Watched first: etcd can lose a delete for a watch that starts in the compacted past.
        await self._inbox.watch(Span.prefix(dataset.prefix))
        if dataset.config.cached:  # node puts are needed only until we have seen a first node
            await self._inbox.watch(self._cache.nodes, puts=not self._view.had_nodes)
        listing = Listing(self._connection, dataset, self._view.table)
        await listing.run(self._imported)
        table, self._leases = listing.table, listing.leases
        took = time.monotonic() - started
        self._relist_at = time.monotonic() + max(_POLL_PERIOD, _REST_BETWEEN_LISTINGS * took)
        # The peer must have been healthy from before the listing until after it.
        if await self._check() != dataset:
            return False
        await wait_to_announce(len(table.services))
        # If the connection broke during that wait, the peer must not be marked ready. An inbox
        # overflow is tolerated, or a peer with constant changes might never become ready.
        with suppress(FellBehindError):
            self._inbox.raise_if_failed()
        self._writer.listed(table, started, listing.revision)
        self._cache.listed()
        return True

    async def _watch(self, dataset: Dataset) -> None:
        prefix, listed = dataset.prefix.encode(), self._view.revision
        while True:
            events = await self._inbox.take(self._longest_wait())
            events = [event for event in events if _is_after_listing(event.kv, prefix, listed)]
            if await self._needs_health_check(events, prefix) and await self._needs_relist(dataset):
                return
            values = {
                kv.key[len(prefix) :]: None if deleted else kv.value
                for kv, deleted in events
                if kv.key.startswith(prefix)
            }
            if dataset.config.cached:
                nodes_changed = any(kv.key.startswith(self._cache.nodes.start) for kv, _ in events)
                await self._hold_deletes(dataset, values, nodes_changed)
            revisions = [kv.mod_revision for kv, _ in events if kv.key.startswith(prefix)]
            await self._apply(values, max(revisions, default=self._view.revision))
            await self._confirm_current(dataset)
            if self._waiting_records_may_fit():
                if dataset.config.cached:
                    await self._cache.skip_settling(self._connection, dataset)
                return

    def _waiting_records_may_fit(self) -> bool:
        if self._view.problem or self._held.keys or time.monotonic() < self._relist_at:
            return False
        return self._view.table.budget.worth_listing_again

    def _longest_wait(self) -> float | None:
        polled = self._view.problem or self._view.table.budget.exceeded
        left = _POLL_PERIOD if polled else self._health.heartbeat_left()
        waits = [
            max(each, 0.01) for each in (left, self._held.seconds_until_check()) if each is not None
        ]
        return min(waits, default=None)

    async def _needs_relist(self, dataset: Dataset) -> bool:
        """Checks the peer's health. True if it has recovered, or its dataset has changed."""
        recovering = self._view.problem is not None
        verdict = await (self._check() if recovering else self._health.check(self._connection))
        if isinstance(verdict, Problem):
            self._writer.set_problem(verdict)
            return False
        return recovering or verdict != dataset

    async def _hold_deletes(
        self, dataset: Dataset, values: dict[bytes, bytes | None], nodes_changed: bool
    ) -> None:
        """Takes KVStoreMesh's new deletes out of `values`, and adds those now confirmed."""
        held, problem = self._held, None
        for key, value in list(values.items()):
            if value is not None:
                held.keys.pop(key, None)
            elif entry := self._view.table.entry(key):
                held.add(key, entry.service)
                del values[key]
        if nodes_changed and not self._view.problem:
            problem = await self._cache.check_nodes(self._connection, dataset)
        if held.seconds_until_check() == 0 and not (problem or self._view.problem):
            problem = await self._cache.check_deletes(self._connection, dataset, held)
        if problem:
            self._writer.set_problem(problem)
        if self._view.problem:  # the listing after its recovery will find the real deletes
            held.keys.clear()
        values.update(dict.fromkeys(held.take_released()))

    async def _needs_health_check(self, events: list[Event], prefix: bytes) -> bool:
        """Records the events' heartbeats and leases, and says whether to check health first.

        Every delete needs a check, because records may expire before the sync marker does.
        """
        needed = not events or self._proof_wanted or self._view.problem is not None
        leases: set[int] = set()
        deleted_at = 0
        for kv, deleted in events:
            if kv.key == _HEARTBEAT and not deleted:
                self._health.record_heartbeat(kv)
            elif not kv.key.startswith(prefix):
                needed = True
            elif deleted:
                leases.add(self._leases.pop(kv.key[len(prefix) :], 0))
                deleted_at = kv.mod_revision
            else:
                self._leases[kv.key[len(prefix) :]] = kv.lease
        if leases:
            await self._health.check_for_expiry(self._connection, leases, deleted_at)
        left = self._health.heartbeat_left()
        return needed or bool(leases) or (left is not None and left <= 0)

    async def _apply(self, latest: dict[bytes, bytes | None], revision: int) -> None:
        """Applies each key's last value. A stale peer may add backends, but not remove any."""
        view, stale = self._view, self._view.problem is not None
        values = [(key, value) for key, value in latest.items() if value is not None or not stale]
        self._writer.apply(await decode_batch(view.table, values, gains_only=stale), revision)
        for key in latest:
            if not view.table.holds(key):
                self._leases.pop(key, None)

    async def _confirm_current(self, dataset: Dataset) -> None:
        """After `prove_again`, renews `proved_at` once the view has caught up with etcd's puts."""
        if self._view.problem or self._held.keys:
            return
        if self._proof_wanted:
            self._proof_wanted = False
            asked_at = time.monotonic()
            self._proof = asked_at, await self._connection.last_put(Span.prefix(dataset.prefix))
        if self._proof and self._view.revision >= self._proof[1]:
            await wait_to_announce(len(self._view.table.services))
            self._writer.confirm(self._proof[0])
            self._proof = None


def _is_after_listing(kv: KeyValue, prefix: bytes, listed: int) -> bool:
    return kv.mod_revision > listed or not kv.key.startswith(prefix)
