"""Decides whether a peer's etcd holds all its records, so that a missing one was really deleted.

The writer is the process that publishes them: clustermesh-apiserver, KVStoreMesh or our exporter.
When it dies its leases expire, and etcd deletes every record. A peer is healthy if:

1. Its cluster config exists and is valid.
2. Its sync marker exists, if the config promises one. A writer puts that key after its records.
3. Its heartbeat, if it has one, has changed within the timeout.
4. The marker's lease is being renewed.
5. Something has been written since records last expired.
6. The marker is not older than the config, or else the number of records has stopped growing.
"""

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
    """Identifies the records of a healthy peer. When it changes, the peer is listed again."""

    config: ClusterConfig
    prefix: str
    # The create revisions of the config and the marker. They show if either key was deleted and
    # written again between two checks.
    created: tuple[int, int]


@dataclass
class _History:
    """What the health checks remember of one etcd. Each float is the time of the observation."""

    revision: int = 0
    heartbeat: tuple[int, float] | None = None  # the revision of the latest heartbeat
    expiry: tuple[int, float] | None = None  # the revision at which records expired
    filling: tuple[Dataset, int, float] | None = None  # the highest record count so far
    filled: Dataset | None = None  # the dataset that was last found complete


class Health:
    """The health checks of one peer's services, or with `exports` of its exports.

    It outlives connections, so that reconnecting resets no timeout. `on_config` is called with each
    cluster config that is read.
    """

    def __init__(
        self,
        cluster: str,
        heartbeat_timeout: float,
        on_config: Callable[[ClusterConfig], None] = lambda _: None,
        exports: bool = False,
    ) -> None:
        self.spans = (
            Span.key(config_key(cluster)),
            Span.prefix(markers_prefix(cluster)),
            Span.key(HEARTBEAT_KEY),
        )
        self.cluster = cluster
        self._exports = exports
        self._on_config = on_config
        self._heartbeat_timeout = heartbeat_timeout
        self._history = _History()
        self._histories: dict[int, _History] = {}  # by etcd cluster ID, least recently used first

    def heartbeat_left(self) -> float | None:
        """Seconds until the heartbeat counts as stopped; None if this etcd never had one."""
        if self._history.heartbeat is None:
            return None
        return self._history.heartbeat[1] + self._heartbeat_timeout - time.monotonic()

    def record_heartbeat(self, kv: KeyValue) -> None:
        # The value is a time on the writer's clock, which may be wrong, so we use our own.
        if self._history.heartbeat is None or kv.mod_revision > self._history.heartbeat[0]:
            self._history.heartbeat = kv.mod_revision, time.monotonic()

    async def check_for_expiry(
        self, connection: Connection, leases: Iterable[int], at: int
    ) -> None:
        """Records an expiry at revision `at` if any of the deleted keys' leases is gone.

        etcd reports an expiry as an ordinary delete, so only the lease tells them apart.
        """
        for lease in leases:
            if lease and (await connection.lease_left(lease))[0] < 0:
                self._history.expiry = at, time.monotonic()
                return

    async def check(self, connection: Connection) -> Dataset | Problem:
        """The records to list if the peer is healthy, or else its problem."""
        keys = await connection.read(*self.spans)
        self._select_history(connection)
        if heartbeat := keys.get(HEARTBEAT_KEY.encode()):
            self.record_heartbeat(heartbeat)
        verdict = await self._check_keys(connection, keys)
        if isinstance(verdict, Problem) and verdict.cause is not Cause.SYNCING:
            self._history.filling = self._history.filled = None
        return verdict

    def _select_history(self, connection: Connection) -> None:
        """Switches to this etcd's history. Each replica of a peer is a separate etcd."""
        history = self._histories.pop(connection.etcd_id, None)
        # Up to Cilium 1.15 a new etcd has its predecessor's ID, and only its revisions differ.
        if history is None or connection.revision < history.revision:
            history = _History()
        history.revision = connection.revision
        self._history = self._histories[connection.etcd_id] = history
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
        self._on_config(config)
        kind = EXPORTS if self._exports else config.format
        # A writer that does not support exports has no marker for them. Its services' marker
        # is used instead: if that writer is alive, the cluster really has no exports.
        wanted = marker_key(cluster, kind if config.has_exports else config.format, config.cached)
        marker = keys.get(wanted.encode()) if config.synced_canaries else stored
        if marker is None:
            return Problem(Cause.NO_MARKER, f"its etcd has no sync marker {wanted}")
        prefix = data_prefix(cluster, kind, config.cached)
        dataset = Dataset(config, prefix, (stored.create_revision, marker.create_revision))
        # KVStoreMesh writes markers for kinds that it does not carry, so one that is older than
        # the config may be from before a change of format.
        marked_complete = config.synced_canaries and marker.mod_revision >= stored.mod_revision
        return (
            await self._writer_problem(connection, marker.lease)
            or await self._expiry_problem(connection, dataset, keys.values())
            or await self._filling_problem(connection, dataset, marked_complete)
            or dataset
        )

    async def _writer_problem(self, connection: Connection, lease: int) -> Problem | None:
        left = self.heartbeat_left()
        if left is not None and left <= 0:
            return Problem(Cause.NO_HEARTBEAT, f"no heartbeat for {self._heartbeat_timeout:g}s")
        if lease:
            # A live writer renews each lease when two thirds of its TTL are left, so a dead
            # writer's leases end at most a third of the TTL apart. By the time any record
            # expires, the marker's lease has less than half left. This check needs no history,
            # so it also works just after we restart.
            seconds, granted = await connection.lease_left(lease)
            if seconds < 0 or seconds + 1 < granted / 2:
                return Problem(Cause.LEASES_EXPIRING, "its writer has stopped renewing its leases")
        return None

    async def _expiry_problem(
        self, connection: Connection, dataset: Dataset, keys: Iterable[KeyValue]
    ) -> Problem | None:
        """After records have expired, the peer is unhealthy until its writer puts something."""
        if self._history.expiry is None:
            return None
        revision, since = self._history.expiry
        last_record = await connection.last_put(Span.prefix(dataset.prefix))
        if max(last_record, *(kv.mod_revision for kv in keys)) > revision:
            self._history.expiry = None
            return None
        self._history.filled = None
        if time.monotonic() < since + self._heartbeat_timeout:
            message = "records expired: waiting for its writer's next write"
            return Problem(Cause.SYNCING, message, writer_may_be_dead=True)
        return Problem(Cause.LEASES_EXPIRING, "records expired, and nothing was written since")

    async def _filling_problem(
        self, connection: Connection, dataset: Dataset, marked_complete: bool
    ) -> Problem | None:
        """Without a current sync marker, waits until the number of records stops growing."""
        history = self._history
        if not marked_complete and dataset != history.filled:
            count, now = await connection.count(Span.prefix(dataset.prefix)), time.monotonic()
            if (
                history.filling is None
                or history.filling[0] != dataset
                or history.filling[1] < count
            ):
                history.filling = dataset, count, now
            if now < history.filling[2] + (_QUIET_PERIOD if count else _QUIET_PERIOD_IF_EMPTY):
                return Problem(Cause.SYNCING, "it has not marked its data as complete: waiting")
        history.filling, history.filled = None, dataset
        return None
