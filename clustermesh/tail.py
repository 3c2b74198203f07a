"""One pass over a peer on one connection: wait until it is healthy, list it, then watch it."""

import time
from contextlib import suppress

import structlog

from clustermesh.decoding import decode_batch
from clustermesh.etcd import Connection, Event, FellBehindError, Inbox, KeyValue, Span
from clustermesh.health import Health, Source
from clustermesh.keyspace import HEARTBEAT_KEY
from clustermesh.pacing import wait_to_announce
from clustermesh.peer import Peer
from clustermesh.table import Table
from clustermesh.view import Cause, Problem

# A lease that is renewed again makes no event, so an unhealthy peer is also polled.
_POLL_PERIOD = 2.0
_HEARTBEAT = HEARTBEAT_KEY.encode()

log = structlog.get_logger()


class Tail:
    """Reads one peer on one connection, and hands what it reads to that peer."""

    def __init__(self, peer: Peer, health: Health, connection: Connection, inbox: Inbox) -> None:
        self._peer = peer
        self._view = peer.view
        self._health = health
        self._connection = connection
        self._inbox = inbox
        self._leases: dict[bytes, int] = {}
        self._proof_wanted = False
        self._proof: tuple[float, int] | None = None  # holds once we reach that revision

    def prove_again(self) -> None:
        self._proof_wanted = True
        self._inbox.wake()

    async def run(self) -> None:
        """Lists and watches. Returns when the peer has to be listed again."""
        try:
            await self._follow()
        except FellBehindError:
            log.warning("fell behind a cluster's changes; listing again", cluster=self._view.name)
            self._peer.fail(Problem(Cause.SYNCING, "fell behind its changes"))
            # Any of our keys may be among the deletes that were lost, and may have expired.
            await self._connection.probe()
            leases, now = set(self._leases.values()), self._connection.revision
            await self._health.saw_deletes(self._connection, leases, now)

    async def _follow(self) -> None:
        for span in self._health.spans:
            await self._inbox.watch(span)
        while isinstance(source := await self._health.check(self._connection), Problem):
            self._peer.fail(source)
            await self._inbox.take(_POLL_PERIOD)
        self._peer.fail(Problem(Cause.SYNCING, "listing its records"))
        if await self._list(source):
            await self._watch(source)

    async def _list(self, source: Source) -> bool:
        started = time.monotonic()
        span = Span.prefix(source.prefix)
        earlier = self._view.table
        table = Table(self._view.name, source.config, earlier.wanted, earlier.exports)
        # Watched first: etcd can lose a delete for a watch that starts in the compacted past.
        await self._inbox.watch(span)
        revision = 0
        async for revision, page in self._connection.pages(span):  # noqa: B007
            keys = [kv.key[len(span.start) :] for kv in page]
            self._leases.update(zip(keys, (kv.lease for kv in page), strict=True))
            values = zip(keys, (kv.value for kv in page), strict=True)
            table.apply(await decode_batch(table, values, earlier=earlier))
        # The peer must have been healthy from before the listing until after it.
        if await self._health.check(self._connection) != source:
            return False
        await wait_to_announce(len(table.services))
        # A link that broke meanwhile has been reported, which must not be undone. An overflow
        # is another matter: a noisy peer might otherwise never be listed.
        with suppress(FellBehindError):
            self._inbox.raise_if_failed()
        self._peer.listed(table, started, revision)
        return True

    async def _watch(self, source: Source) -> None:
        prefix, listed = source.prefix.encode(), self._view.revision
        while True:
            left = _POLL_PERIOD if self._view.problem else self._health.heartbeat_left()
            events = await self._inbox.take(None if left is None else max(left, 0.01))
            events = [event for event in events if _is_after_listing(event.kv, prefix, listed)]
            if await self._needs_health_check(events, prefix):
                verdict = await self._health.check(self._connection)
                if isinstance(verdict, Problem):
                    self._peer.fail(verdict)
                elif verdict != source or self._view.problem:
                    return
            await self._apply([each for each in events if each.kv.key.startswith(prefix)], prefix)
            await self._confirm_current(source)

    async def _needs_health_check(self, events: list[Event], prefix: bytes) -> bool:
        """Whether to check health first. Expired records may go before their marker does."""
        needed = not events or self._proof_wanted or self._view.problem is not None
        leases: set[int] = set()
        deleted_at = 0
        for kv, deleted in events:
            if kv.key == _HEARTBEAT and not deleted:
                self._health.saw_heartbeat(kv)
            elif not kv.key.startswith(prefix):
                needed = True
            elif deleted:
                leases.add(self._leases.pop(kv.key[len(prefix) :], 0))
                deleted_at = kv.mod_revision
            else:
                self._leases[kv.key[len(prefix) :]] = kv.lease
        if leases:
            await self._health.saw_deletes(self._connection, leases, deleted_at)
        left = self._health.heartbeat_left()
        return needed or bool(leases) or (left is not None and left <= 0)

    async def _apply(self, events: list[Event], prefix: bytes) -> None:
        """Applies each key's last event. A stale peer may add backends, but not remove any."""
        if not events:
            return
        view, stale = self._view, self._view.problem is not None
        latest = {kv.key[len(prefix) :]: None if deleted else kv.value for kv, deleted in events}
        values = [(key, value) for key, value in latest.items() if value is not None or not stale]
        changes = await decode_batch(view.table, values, gains_only=stale)
        self._peer.apply(changes, events[-1].kv.mod_revision)

    async def _confirm_current(self, source: Source) -> None:
        """Confirms the view once it has caught up with all that was put before it was asked."""
        if self._view.problem:
            return
        if self._proof_wanted:
            self._proof_wanted = False
            asked_at = time.monotonic()
            self._proof = asked_at, await self._connection.last_put(Span.prefix(source.prefix))
        if self._proof and self._view.revision >= self._proof[1]:
            await wait_to_announce(len(self._view.table.services))
            self._peer.confirm(self._proof[0])
            self._proof = None


def _is_after_listing(kv: KeyValue, prefix: bytes, listed: int) -> bool:
    return kv.mod_revision > listed or not kv.key.startswith(prefix)
