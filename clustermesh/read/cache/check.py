"""Decides whether the records that are missing from KVStoreMesh's cache were really deleted.

The cache's heartbeat, markers and leases are its own, so they stay healthy when the source's
writer dies and its records expire. There are two other kinds of evidence:

1. The source's own etcd, if we have a file for it and it answers.
2. The source's node records. A live cluster that had some still has some.
"""

import math
import time
from dataclasses import dataclass

import structlog

from clustermesh.etcd import Connection, EtcdError, Span
from clustermesh.formats.keyspace import EXPORTS, NODES, data_prefix
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.read.cache.ask import ask_source
from clustermesh.read.cache.held_deletes import HeldDeletes
from clustermesh.read.cache.node_loss import NodeLoss
from clustermesh.read.health import Dataset, Health
from clustermesh.read.imported import Imported
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import ViewWriter

# How long the counts must stand before a listing.
_QUIET_PERIOD = 5.0
# How long an empty prefix is waited for, when its records may be on their way back.
_QUIET_PERIOD_IF_EMPTY = 30.0
# A dial that times out delays the peer's other changes, so a failed one is not soon repeated.
_REDIAL_PERIOD = 60.0
_ALL_KEYS = Span(b"", b"\xff")
_NO_NODES = Problem(
    Cause.SOURCE_EXPIRED, "its node records have gone from the cache, so its leases have expired"
)

log = structlog.get_logger()


@dataclass
class _Counts:
    """The extremes of a cache's counts while we wait for them to settle."""

    fewest_nodes: int
    fewest_records: int
    most_records: int
    changed_at: float


class CacheCheck:
    """The checks of one cached peer's services, or of its exports. It outlives connections."""

    def __init__(self, writer: ViewWriter, imported: Imported, heartbeat_timeout: float) -> None:
        self.source_config: EtcdConfig | str | None = None  # text says why its file is unusable
        self.nodes = Span.prefix(data_prefix(writer.view.name, NODES, cached=True))
        self._writer = writer
        self._view = writer.view
        self._imported = imported
        self._heartbeat_timeout = heartbeat_timeout
        self._source_health = Health(
            writer.view.name, heartbeat_timeout, exports=writer.view.table.exports
        )
        self._source_problem: Problem | None = None  # from its last answer
        self._redial_at = 0.0
        self._restarted: bool | None = None  # whether we began with its slices marked
        self._expired = False  # whether its nodes have been gone since the last listing
        self._node_loss: NodeLoss | None = None
        self._counts: _Counts | None = None

    def listed(self) -> None:
        self._counts, self._expired = None, False

    async def presume_settled(self, cache: Connection, source: Dataset) -> None:
        """Spares the next listing its wait, for a caller that has seen every change until now."""
        records = await cache.count(Span.prefix(source.prefix))
        self._counts = _Counts(await cache.count(self.nodes), records, records, -math.inf)

    async def of_listing(self, cache: Connection, source: Dataset) -> Problem | None:
        """Why a listing of the cache would not prove a record absent; None if it would."""
        nodes = await self._count_nodes(cache)
        if await self._ask(cache, source, _ALL_KEYS, nodes):
            return self._source_problem
        return await self._node_problem(cache, source, nodes) or await self._unsettled(
            cache, source, nodes
        )

    async def of_nodes(self, cache: Connection, source: Dataset) -> Problem | None:
        """The problem, if any, now that node records have been deleted."""
        return None if await self._count_nodes(cache) else await self.of_listing(cache, source)

    async def of_deletes(
        self, cache: Connection, source: Dataset, held: HeldDeletes
    ) -> Problem | None:
        """Releases the held deletes if they are real. Returns the problem if they are not."""
        nodes = await self._count_nodes(cache)
        if await self._ask(cache, source, Span.around(held.keys), nodes):
            if self._source_problem is None:
                held.release()
            return self._source_problem
        if problem := await self._node_problem(cache, source, nodes):
            return problem
        if self._view.had_nodes:
            records = await cache.count(Span.prefix(source.prefix))
            held.release_if_settled(nodes, records)
        elif self.source_config:
            message = f"its deletes cannot be confirmed at its source: {self._view.source_error}"
            self._source_problem = Problem(Cause.SOURCE_UNCONFIRMED, message)
            return self._source_problem
        else:  # waiting would bring no evidence
            held.release()
        return None

    async def _count_nodes(self, cache: Connection) -> int:
        if nodes := await cache.count(self.nodes):
            self._writer.saw_nodes(True)
            self._node_loss = None
        return nodes

    async def _ask(self, cache: Connection, source: Dataset, keys: Span, nodes: int) -> bool:
        """Asks the source's own etcd. Returns whether `_source_problem` is the verdict."""
        config = self.source_config
        if not isinstance(config, EtcdConfig):
            self._source_problem = None
            self._note_error(config or "")
            return False
        if self._source_problem is None and nodes and time.monotonic() < self._redial_at:
            return False
        kind = EXPORTS if self._view.table.exports else source.config.format
        try:
            self._source_problem = await ask_source(config, self._source_health, cache, kind, keys)
        except EtcdError as error:
            await cache.probe()  # raises if it was the cache that failed
            self._note_error(str(error))
            self._redial_at = time.monotonic() + _REDIAL_PERIOD
            # A source that was unhealthy does not become healthy by going away.
            return self._source_problem is not None
        self._note_error("")
        if self._source_problem is None:
            self._writer.saw_nodes(bool(nodes))
        return True

    def _note_error(self, error: str) -> None:
        if error and not self._view.source_error:
            log.warning(
                "cannot ask a cached cluster's own etcd", cluster=self._view.name, error=error
            )
        self._writer.asked_source(error)

    async def _node_problem(self, cache: Connection, source: Dataset, nodes: int) -> Problem | None:
        if self._restarted is None:
            self._restarted = await self._imported.had_nodes(self._view.name)
            if self._view.had_nodes is None:
                self._writer.saw_nodes(self._restarted)
        if nodes or not self._view.had_nodes:
            return None
        self._counts, self._expired = None, True
        if self._node_loss is None or self._node_loss.etcd_id != cache.etcd_id:
            self._node_loss = NodeLoss(cache.etcd_id, cache.revision, self._heartbeat_timeout)
        last_puts = [
            await cache.last_put(Span.prefix(data_prefix(self._view.name, kind, cached=True)))
            for kind in (source.config.format, EXPORTS)
        ]
        if self._node_loss.writer_is_alive(max(last_puts)):
            self._writer.saw_nodes(False)
            return None
        return _NO_NODES

    async def _unsettled(self, cache: Connection, source: Dataset, nodes: int) -> Problem | None:
        """Waits until the cache is neither being emptied nor filled again.

        KVStoreMesh copies each prefix apart, and writes no new marker when a writer returns.
        """
        view, expired = self._view, self._expired
        starting = view.proved_at is None
        if not view.had_nodes or (starting and not self._restarted):
            return None
        records, now = await cache.count(Span.prefix(source.prefix)), time.monotonic()
        seen = self._counts or _Counts(nodes, records, records, now)
        if nodes < seen.fewest_nodes or not seen.fewest_records <= records <= seen.most_records:
            fewest, most = min(records, seen.fewest_records), max(records, seen.most_records)
            seen = _Counts(min(nodes, seen.fewest_nodes), fewest, most, now)
        self._counts = seen
        had_records = (expired or not view.table.exports) if starting else bool(view.table.records)
        quiet = _QUIET_PERIOD_IF_EMPTY if had_records and not records else _QUIET_PERIOD
        if now >= seen.changed_at + quiet:
            return None
        return Problem(
            Cause.SYNCING, "waiting for KVStoreMesh's copy to settle", writer_may_be_dead=expired
        )
