"""Decides whether the records that are missing from KVStoreMesh's cache were really deleted.

The cache has its own heartbeat, markers and leases. They stay healthy when the source's writer dies
and its records expire, so `Health` cannot tell. We use other evidence, in this order:

1. The source's own etcd, if we have credentials for it and it answers.
2. The source's node records. A live cluster always has nodes, so if they all go, they expired.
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

# How long the cache's counts must be unchanged before it is listed.
_QUIET_PERIOD = 5.0
# The same for a cache that has become empty, whose records may be about to return.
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
    """The lowest and highest key counts seen in the cache, and when one of them last moved."""

    fewest_nodes: int
    fewest_records: int
    most_records: int
    changed_at: float


class CacheCheck:
    """Checks whether one cached peer's missing services, or exports, were deleted or expired.

    Its state is kept across reconnections.
    """

    def __init__(self, writer: ViewWriter, imported: Imported, heartbeat_timeout: float) -> None:
        self.source_config: EtcdConfig | str | None = None  # a string is the config's error
        self.nodes = Span.prefix(data_prefix(writer.view.name, NODES, cached=True))
        self._writer = writer
        self._view = writer.view
        self._imported = imported
        self._heartbeat_timeout = heartbeat_timeout
        self._source_health = Health(
            writer.view.name, heartbeat_timeout, exports=writer.view.table.exports
        )
        self._source_problem: Problem | None = None  # from the source's last answer
        self._redial_at = 0.0
        self._had_nodes_before_restart: bool | None = None  # as the local slices record it
        self._nodes_were_lost = False  # at any time since the last listing
        self._node_loss: NodeLoss | None = None
        self._counts: _Counts | None = None

    def listed(self) -> None:
        """Resets the wait for the cache to settle, after a successful listing."""
        self._counts, self._nodes_were_lost = None, False

    async def skip_settling(self, cache: Connection, dataset: Dataset) -> None:
        """Lets the next listing start at once. The caller must have seen every change until now."""
        records = await cache.count(Span.prefix(dataset.prefix))
        self._counts = _Counts(await cache.count(self.nodes), records, records, -math.inf)

    async def check_listing(self, cache: Connection, dataset: Dataset) -> Problem | None:
        """The reason why a listing of the cache could be incomplete now, if there is one."""
        nodes = await self._count_nodes(cache)
        if await self._ask_source(cache, dataset, _ALL_KEYS, nodes):
            return self._source_problem
        return await self._node_problem(cache, dataset, nodes) or await self._settling_problem(
            cache, dataset, nodes
        )

    async def check_nodes(self, cache: Connection, dataset: Dataset) -> Problem | None:
        """The peer's problem, if any, after its node records have changed."""
        return None if await self._count_nodes(cache) else await self.check_listing(cache, dataset)

    async def check_deletes(
        self, cache: Connection, dataset: Dataset, held: HeldDeletes
    ) -> Problem | None:
        """Releases the held deletes once they are confirmed. Returns the peer's problem, if any."""
        nodes = await self._count_nodes(cache)
        if await self._ask_source(cache, dataset, Span.around(held.keys), nodes):
            if self._source_problem is None:
                held.release()
            return self._source_problem
        if problem := await self._node_problem(cache, dataset, nodes):
            return problem
        if self._view.had_nodes:
            records = await cache.count(Span.prefix(dataset.prefix))
            held.release_if_settled(nodes, records)
        elif self.source_config:
            message = f"its deletes cannot be confirmed at its source: {self._view.source_error}"
            self._source_problem = Problem(Cause.SOURCE_UNCONFIRMED, message)
            return self._source_problem
        else:  # with no nodes and no source to ask, waiting would tell us nothing
            held.release()
        return None

    async def _count_nodes(self, cache: Connection) -> int:
        if nodes := await cache.count(self.nodes):
            self._writer.set_had_nodes(True)
            self._node_loss = None
        return nodes

    async def _ask_source(
        self, cache: Connection, dataset: Dataset, keys: Span, nodes: int
    ) -> bool:
        """Asks the source's own etcd. True if `_source_problem` now has the answer to use."""
        config = self.source_config
        if not isinstance(config, EtcdConfig):
            self._source_problem = None
            self._report_source_error(config or "")
            return False
        if self._source_problem is None and nodes and time.monotonic() < self._redial_at:
            return False
        kind = EXPORTS if self._view.table.exports else dataset.config.format
        try:
            self._source_problem = await ask_source(config, self._source_health, cache, kind, keys)
        except EtcdError as error:
            await cache.probe()  # raises if it was the cache that failed
            self._report_source_error(str(error))
            self._redial_at = time.monotonic() + _REDIAL_PERIOD
            # A source that was unhealthy at its last answer stays so while it is unreachable.
            return self._source_problem is not None
        self._report_source_error("")
        if self._source_problem is None:
            self._writer.set_had_nodes(bool(nodes))
        return True

    def _report_source_error(self, error: str) -> None:
        if error and not self._view.source_error:
            log.warning(
                "cannot ask a cached cluster's own etcd", cluster=self._view.name, error=error
            )
        self._writer.set_source_error(error)

    async def _node_problem(
        self, cache: Connection, dataset: Dataset, nodes: int
    ) -> Problem | None:
        """A problem if the cache once had node records of this cluster, and now has none."""
        if self._had_nodes_before_restart is None:
            self._had_nodes_before_restart = await self._imported.had_nodes(self._view.name)
            if self._view.had_nodes is None:
                self._writer.set_had_nodes(self._had_nodes_before_restart)
        if nodes or not self._view.had_nodes:
            return None
        self._counts, self._nodes_were_lost = None, True
        if self._node_loss is None or self._node_loss.etcd_id != cache.etcd_id:
            self._node_loss = NodeLoss(cache.etcd_id, cache.revision, self._heartbeat_timeout)
        last_puts = [
            await cache.last_put(Span.prefix(data_prefix(self._view.name, kind, cached=True)))
            for kind in (dataset.config.format, EXPORTS)
        ]
        if self._node_loss.writer_is_alive(max(last_puts)):
            self._writer.set_had_nodes(False)
            return None
        return _NO_NODES

    async def _settling_problem(
        self, cache: Connection, dataset: Dataset, nodes: int
    ) -> Problem | None:
        """Returns a problem until the cache's numbers of nodes and records have settled.

        KVStoreMesh copies nodes and services independently, and writes no new sync marker when the
        source's writer returns. So the cache may be half emptied or half refilled.
        """
        view, nodes_were_lost = self._view, self._nodes_were_lost
        starting = view.proved_at is None
        if not view.had_nodes or (starting and not self._had_nodes_before_restart):
            return None
        records, now = await cache.count(Span.prefix(dataset.prefix)), time.monotonic()
        seen = self._counts or _Counts(nodes, records, records, now)
        if nodes < seen.fewest_nodes or not seen.fewest_records <= records <= seen.most_records:
            fewest, most = min(records, seen.fewest_records), max(records, seen.most_records)
            seen = _Counts(min(nodes, seen.fewest_nodes), fewest, most, now)
        self._counts = seen
        had_records = (
            (nodes_were_lost or not view.table.exports) if starting else bool(view.table.records)
        )
        quiet = _QUIET_PERIOD_IF_EMPTY if had_records and not records else _QUIET_PERIOD
        if now >= seen.changed_at + quiet:
            return None
        return Problem(
            Cause.SYNCING,
            "waiting for KVStoreMesh's copy to settle",
            writer_may_be_dead=nodes_were_lost,
        )
