"""Decides whether a peer's etcd is complete, and its writer alive."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from clustermesh.etcd import Connection, KeyValue, Span
from clustermesh.formats.keyspace import (
    EXPORTS,
    HEARTBEAT_KEY,
    ClusterConfig,
    config_key,
    data_prefix,
    decode_cluster_config,
    marker_key,
    markers_prefix,
)
from clustermesh.formats.records import RecordError
from clustermesh.read.store.view import Cause, Problem

# Records without a current marker count as complete once none has been added for this long.
_QUIET_PERIOD = 4.0
_QUIET_PERIOD_IF_EMPTY = 30.0
_REPLICAS_REMEMBERED = 8


class Dataset(msgspec.Struct, frozen=True):
    """What a listing was read from. If any of it changes, the peer is listed again."""

    config: ClusterConfig
    prefix: str
    # When the config and the marker were created: either may have been away between two looks.
    created: tuple[int, int]


@dataclass
class _History:
    """What we have seen of one etcd. Each pair ends in the time when we saw it."""

    revision: int = 0
    heartbeat: tuple[int, float] | None = None  # the revision of the latest
    expiry: tuple[int, float] | None = None  # the revision at which records expired
    filling: tuple[Dataset, int, float] | None = None  # the most records that it has had
    filled: Dataset | None = None


class Health:
    """The health checks of one peer's services, or of its `exports`.

    It outlives connections, so a redial resets no timeout.
    """

    def __init__(
        self,
        cluster: str,
        heartbeat_timeout: float,
        read_config: Callable[[ClusterConfig], None] = lambda _: None,
        exports: bool = False,
    ) -> None:
        self.spans = (
            Span.key(config_key(cluster)),
            Span.prefix(markers_prefix(cluster)),
            Span.key(HEARTBEAT_KEY),
        )
        self.cluster = cluster
        self._exports = exports
        self._read_config = read_config
        self._heartbeat_timeout = heartbeat_timeout
        self._seen = _History()
        self._histories: dict[int, _History] = {}  # by etcd cluster ID, the longest unseen first

    def heartbeat_left(self) -> float | None:
        """Seconds until the heartbeat counts as stopped; None if this etcd never had one."""
        if self._seen.heartbeat is None:
            return None
        return self._seen.heartbeat[1] + self._heartbeat_timeout - time.monotonic()

    def saw_heartbeat(self, kv: KeyValue) -> None:
        # Its value is the writer's clock, which we have no reason to trust.
        if self._seen.heartbeat is None or kv.mod_revision > self._seen.heartbeat[0]:
            self._seen.heartbeat = kv.mod_revision, time.monotonic()

    async def saw_deletes(self, connection: Connection, leases: Iterable[int], at: int) -> None:
        """Notes whether deletes were expiries. etcd shows that only by their lease being gone."""
        for lease in leases:
            if lease and (await connection.lease_left(lease))[0] < 0:
                self._seen.expiry = at, time.monotonic()
                return

    async def check(self, connection: Connection) -> Dataset | Problem:
        keys = await connection.read(*self.spans)
        self._select_history(connection)
        if heartbeat := keys.get(HEARTBEAT_KEY.encode()):
            self.saw_heartbeat(heartbeat)
        verdict = await self._check_keys(connection, keys)
        if isinstance(verdict, Problem) and verdict.cause is not Cause.SYNCING:
            self._seen.filling = self._seen.filled = None
        return verdict

    def _select_history(self, connection: Connection) -> None:
        """Switches to this etcd's history. Each replica of a peer is a separate etcd."""
        seen = self._histories.pop(connection.etcd_id, None)
        # Up to Cilium 1.15 a new etcd has its predecessor's ID, and only its revisions differ.
        if seen is None or connection.revision < seen.revision:
            seen = _History()
        seen.revision = connection.revision
        self._seen = self._histories[connection.etcd_id] = seen
        if len(self._histories) > _REPLICAS_REMEMBERED:
            del self._histories[next(iter(self._histories))]

    async def _check_keys(
        self, connection: Connection, keys: dict[bytes, KeyValue]
    ) -> Dataset | Problem:
        cluster = self.cluster
        stored = keys.get(config_key(cluster).encode())
        if stored is None:
            return Problem(Cause.NO_CONFIG, f"its etcd has no key {config_key(cluster)}")
        try:
            config = decode_cluster_config(stored.value)
        except RecordError as error:
            return Problem(Cause.BAD_CONFIG, f"{config_key(cluster)} is invalid: {error}")
        self._read_config(config)
        kind = EXPORTS if self._exports else config.format
        # A writer that knows nothing of exports has no marker for them. Its services' marker
        # shows that it is alive, and so that its config is right to claim none.
        wanted = marker_key(cluster, kind if config.has_exports else config.format, config.cached)
        marker = keys.get(wanted.encode()) if config.synced_canaries else stored
        if marker is None:
            return Problem(Cause.NO_MARKER, f"its etcd has no sync marker {wanted}")
        prefix = data_prefix(cluster, kind, config.cached)
        source = Dataset(config, prefix, (stored.create_revision, marker.create_revision))
        # KVStoreMesh writes markers for kinds that it does not carry, so one that is older than
        # the config may be from before a change of format.
        marked_complete = config.synced_canaries and marker.mod_revision >= stored.mod_revision
        return (
            await self._writer_problem(connection, marker.lease)
            or await self._expiry_problem(connection, source, keys.values())
            or await self._filling_problem(connection, source, marked_complete)
            or source
        )

    async def _writer_problem(self, connection: Connection, lease: int) -> Problem | None:
        left = self.heartbeat_left()
        if left is not None and left <= 0:
            return Problem(Cause.NO_HEARTBEAT, f"no heartbeat for {self._heartbeat_timeout:g}s")
        if lease:
            # A writer renews with two thirds left. Its leases run out up to a third apart, so
            # once any records have expired, the marker's lease is well past half-way. This needs
            # no memory, and so holds across our own restarts.
            seconds, granted = await connection.lease_left(lease)
            if seconds < 0 or seconds + 1 < granted / 2:
                return Problem(Cause.LEASES_EXPIRING, "its writer has stopped renewing its leases")
        return None

    async def _expiry_problem(
        self, connection: Connection, source: Dataset, keys: Iterable[KeyValue]
    ) -> Problem | None:
        """Waits for a write after an expiry: that tells a restarted writer from a dead one."""
        if self._seen.expiry is None:
            return None
        revision, since = self._seen.expiry
        last_record = await connection.last_put(Span.prefix(source.prefix))
        if max(last_record, *(kv.mod_revision for kv in keys)) > revision:
            self._seen.expiry = None
            return None
        self._seen.filled = None
        if time.monotonic() < since + self._heartbeat_timeout:
            message = "records expired: waiting for its writer's next write"
            return Problem(Cause.SYNCING, message, writer_may_be_dead=True)
        return Problem(Cause.LEASES_EXPIRING, "records expired, and nothing was written since")

    async def _filling_problem(
        self, connection: Connection, source: Dataset, marked_complete: bool
    ) -> Problem | None:
        seen = self._seen
        if not marked_complete and source != seen.filled:
            count, now = await connection.count(Span.prefix(source.prefix)), time.monotonic()
            if seen.filling is None or seen.filling[0] != source or seen.filling[1] < count:
                seen.filling = source, count, now
            if now < seen.filling[2] + (_QUIET_PERIOD if count else _QUIET_PERIOD_IF_EMPTY):
                return Problem(Cause.SYNCING, "it has not marked its data as complete: waiting")
        seen.filling, seen.filled = None, source
        return None
