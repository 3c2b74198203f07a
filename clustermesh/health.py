"""Decides whether a peer's etcd is still the word of a living writer."""

import time
from collections.abc import Iterable

import msgspec

from clustermesh.etcd import Connection, KeyValue, Span
from clustermesh.keyspace import (
    HEARTBEAT_KEY,
    ClusterConfig,
    config_key,
    data_prefix,
    decode_cluster_config,
    marker_key,
    markers_prefix,
)
from clustermesh.records import RecordError
from clustermesh.view import Cause, Problem, View


class Source(msgspec.Struct, frozen=True):
    """What a listing is valid for. If any of it changes, the peer is listed again."""

    config: ClusterConfig
    prefix: str
    # When the config and the marker were created: either may have been away between two looks.
    created: tuple[int, int]


class Health:
    """Outlives connections, so that reconnecting does not make a dead writer look alive."""

    def __init__(self, view: View, heartbeat_timeout: float) -> None:
        self.spans = (
            Span.key(config_key(view.name)),
            Span.prefix(markers_prefix(view.name)),
            Span.key(HEARTBEAT_KEY),
        )
        self.marker_predates_config = False
        self._view = view
        self._heartbeat_timeout = heartbeat_timeout
        self._etcd_id = 0
        self._heartbeat_revision = 0
        self._heartbeat_at: float | None = None
        self._expiry_revision = 0

    def heartbeat_left(self) -> float | None:
        """Seconds until the heartbeat counts as stopped; None if this etcd never had one."""
        if self._heartbeat_at is None:
            return None
        return self._heartbeat_at + self._heartbeat_timeout - time.monotonic()

    def saw_put(self, kv: KeyValue) -> None:
        """Any write shows that the writer outlived an earlier lease."""
        if kv.mod_revision > self._expiry_revision:
            self._expiry_revision = 0
        if kv.key == HEARTBEAT_KEY.encode() and kv.mod_revision != self._heartbeat_revision:
            # Its value is the writer's clock, which we have no reason to trust.
            self._heartbeat_revision, self._heartbeat_at = kv.mod_revision, time.monotonic()

    async def saw_deletes(self, connection: Connection, leases: Iterable[int], at: int) -> None:
        """etcd reports an expiry as a plain delete. The lease being gone gives it away."""
        for lease in leases:
            if lease and (await connection.lease_left(lease))[0] < 0:
                self._expiry_revision = at
                return

    async def examine(self, connection: Connection) -> Source | Problem:
        keys = await connection.read(*self.spans)
        if connection.etcd_id != self._etcd_id:
            self._etcd_id, self._heartbeat_at = connection.etcd_id, None
            self._heartbeat_revision = self._expiry_revision = 0
        for kv in keys.values():
            self.saw_put(kv)

        cluster = self._view.name
        stored = keys.get(config_key(cluster).encode())
        if stored is None:
            return Problem(Cause.NO_CONFIG, f"its etcd has no key {config_key(cluster)}")
        try:
            config = self._view.config = decode_cluster_config(stored.value)
        except RecordError as error:
            return Problem(Cause.BAD_CONFIG, f"{config_key(cluster)} is invalid: {error}")
        wanted = marker_key(cluster, config.format, config.cached)
        marker = keys.get(wanted.encode()) if config.synced_canaries else stored
        if marker is None:
            return Problem(Cause.NO_MARKER, f"its etcd has no sync marker {wanted}")
        self.marker_predates_config = marker.mod_revision < stored.mod_revision
        return await self._writer_problem(connection, marker.lease) or Source(
            config,
            data_prefix(cluster, config.format, config.cached),
            (stored.create_revision, marker.create_revision),
        )

    async def _writer_problem(self, connection: Connection, lease: int) -> Problem | None:
        left = self.heartbeat_left()
        if left is not None and left <= 0:
            return Problem(Cause.NO_HEARTBEAT, f"no heartbeat for {self._heartbeat_timeout:g}s")
        if self._expiry_revision:
            return Problem(Cause.LEASES_EXPIRING, "records expired, and nothing was written since")
        if lease:
            # A writer renews with two thirds left. Its leases run out up to a third apart, so
            # once any records have expired, the marker's lease is well past half-way. This needs
            # no memory, and so holds across our own restarts.
            seconds, granted = await connection.lease_left(lease)
            if seconds < 0 or seconds + 1 < granted / 2:
                return Problem(Cause.LEASES_EXPIRING, "its writer has stopped renewing its leases")
        return None
