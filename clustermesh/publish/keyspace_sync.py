"""Makes this cluster's keys in etcd equal to the desired keys, and keeps them so.

1. List and watch the cluster's keys.
2. Write the records that differ.
3. Write the cluster config and the sync markers, which tell readers that the records are complete.
4. Delete the records of a format that is no longer published.
5. Write each further change and the heartbeat, until something else changes one of our keys.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

import structlog

from clustermesh.etcd import Event, Inbox, Span
from clustermesh.etcd.errors import TooLargeError
from clustermesh.formats.keyspace import EXPORTS, Format, config_key, data_prefix, marker_key
from clustermesh.formats.validate import escaped
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.heartbeat import heartbeat, timestamp
from clustermesh.publish.oversize import smaller_records
from clustermesh.publish.stats import Stats
from clustermesh.publish.transactions import batches, rank
from clustermesh.publish.writer import KeyChange, Writer, may_write

log = structlog.get_logger()


class KeyspaceSync:
    """Syncs the desired keys to etcd until a new listing is needed. `Publisher` then starts anew.

    `fallbacks` is shared between runs. For each key whose record is too large for etcd, it has the
    last value that fitted.
    """

    def __init__(
        self,
        desired: DesiredKeys,
        writer: Writer,
        inbox: Inbox,
        fallbacks: dict[bytes, bytes],
        stats: Stats,
    ) -> None:
        self._desired = desired
        self._writer = writer
        self._inbox = inbox
        self._fallbacks = fallbacks
        self._stats = stats
        self._config_key = config_key(desired.cluster).encode()
        self._exports = Span.prefix(data_prefix(desired.cluster, EXPORTS))
        # Our etcd role may lack the exports' prefix. Everything else is then still published.
        self._exports_denied = False
        self._needs_restart = False
        self._stored: dict[bytes, bytes] = {}
        self._on_other_lease: set[bytes] = set()
        self._changed: set[bytes] = set()
        self._own_writes: dict[bytes, int] = {}  # our writes that the watch has yet to report

    async def run(self, heartbeat_period: float) -> None:
        """Keeps etcd in sync. Returns when a new listing is needed, as after a foreign write."""
        self._desired.listeners.append(self._on_desired_change)
        try:
            await self._catch_up()
            if not (self._needs_restart or self._exports_are_frozen()):
                self._stats.set_in_sync(True)
            await self._keep_up(heartbeat_period)
        finally:
            self._stats.set_in_sync(False)
            self._desired.listeners.remove(self._on_desired_change)

    async def _keep_up(self, heartbeat_period: float) -> None:
        beat_at = time.monotonic() + heartbeat_period
        while not self._needs_restart:
            self._stats.services, self._stats.keys = len(self._desired.services), len(self._stored)
            events = await self._inbox.take(max(beat_at - time.monotonic(), 0.01))
            if foreign := [event.kv.key for event in events if not self._is_own_write(event)]:
                log.warning(
                    "something else changed our keys; repairing", key=escaped(foreign[0], 320)
                )
                return
            await self._write_records(self._take_changed())
            if time.monotonic() >= beat_at:
                await self._write_heartbeat()
                beat_at = time.monotonic() + heartbeat_period
                if self._desired.exports and self._exports_denied:
                    self._needs_restart |= await may_write(self._writer.connection, self._exports)

    async def _catch_up(self) -> None:
        """Lists the stored keys, writes those that differ, and deletes those of retired formats.

        The sync markers come after the records, or readers would see a partial set.
        """
        desired = self._desired
        slices_marker = marker_key(desired.cluster, Format.ENDPOINT_SLICES).encode()
        stored: list[bytes] = []
        retired: list[bytes] = []
        for key in {self._config_key, slices_marker, *desired.markers}:
            await self._list_and_watch(Span(key))
        for kind in Format:
            keys = await self._list_and_watch(Span.prefix(data_prefix(desired.cluster, kind)))
            (stored if kind in desired.formats else retired).extend(keys)
        stored += await self._list_exports()
        for key in desired.single_keys:
            stored += await self._list_and_watch(Span(key))

        self._stats.too_large.intersection_update(desired.records)
        written = await self._write_records({*stored, *desired.records, *self._take_changed()})
        await self._write_config_and_markers()
        if slices_marker in self._stored and slices_marker not in desired.markers:
            await self._write([(slices_marker, None)])
        written += await self._write_records(retired)
        log.info(
            "published",
            endpoint=str(self._writer.connection.target),
            services=len(desired.services),
            keys_changed=written,
        )

    async def _list_exports(self) -> list[bytes]:
        if await may_write(self._writer.connection, self._exports):
            return await self._list_and_watch(self._exports)
        self._exports_denied = True
        if self._desired.exports:
            fix = "grant that prefix to our etcd user's role, as docs/start/export.md shows"
            log.error(
                "etcd denies us the export records", key=self._exports.start.decode(), fix=fix
            )
        return []

    def _exports_are_frozen(self) -> bool:
        """Whether we cannot publish all exports. The stored ones then stay, without a marker."""
        return self._desired.exports and (self._exports_denied or not self._desired.exports_known)

    async def _list_and_watch(self, span: Span) -> list[bytes]:
        keys, revision = [], 0
        async for revision, page in self._writer.connection.pages(span):  # noqa: B007
            for kv in page:
                keys.append(kv.key)
                # Sharing the desired bytes keeps each value in memory once.
                wanted = self._desired.records.get(kv.key)
                self._stored[kv.key] = wanted if wanted and wanted == kv.value else kv.value
                if kv.lease != self._writer.lease:
                    self._on_other_lease.add(kv.key)
        await self._inbox.watch(span, revision + 1)
        return keys

    async def _write_config_and_markers(self) -> None:
        new_config = self._differs(self._config_key, self._desired.config)
        changes: list[KeyChange] = [(self._config_key, self._desired.config)] if new_config else []
        markers = list(self._desired.markers)
        if self._needs_restart or self._exports_are_frozen():
            markers.remove(marker := self._desired.exports_marker)
            if marker in self._stored:
                changes.insert(0, (marker, None))
        # A new config needs new markers, since readers distrust a marker that is older than it.
        changes += [
            (key, timestamp())
            for key in markers
            if new_config or key not in self._stored or key in self._on_other_lease
        ]
        await self._write(changes)
        await self._write_heartbeat()

    async def _write_heartbeat(self) -> None:
        await self._writer.commit([heartbeat()])
        self._stats.heartbeat_at = time.time()

    def _clear_too_large(self, key: bytes) -> None:
        self._fallbacks.pop(key, None)
        self._stats.too_large.discard(key)

    def _on_desired_change(self, key: bytes) -> None:
        if key == self._desired.exports_marker:
            self._needs_restart = True
        else:
            self._changed.add(key)
        self._inbox.wake()

    def _take_changed(self) -> set[bytes]:
        changed, self._changed = self._changed, set()
        return changed

    async def _write_records(self, keys: Iterable[bytes]) -> int:
        changes = []
        for key in sorted(keys):
            # A frozen record is written only to move it to our lease.
            frozen = key.startswith(self._exports.start) and self._exports_are_frozen()
            frozen |= key in self._desired.keep_stored and key in self._stored
            frozen |= self._desired.may_be_of_unknown_export(key)
            value = (self._stored if frozen else self._desired.records).get(key)
            if self._differs(key, value):
                changes.append((key, value))
            else:
                self._clear_too_large(key)
        if len(changes) > 1:
            ranks = {}
            for key, value in changes:
                ranks[key] = rank(self._desired, key, self._stored.get(key), value)
                await asyncio.sleep(0)  # lets the lock be renewed during a long backlog
            changes.sort(key=lambda change: ranks[change[0]])
        await self._write(changes)
        return len(changes)

    def _differs(self, key: bytes, value: bytes | None) -> bool:
        return self._stored.get(key) != value or key in self._on_other_lease

    async def _write(self, changes: Sequence[KeyChange]) -> None:
        for batch in batches(changes):
            try:
                await self._commit(batch)
            except TooLargeError:
                if len(batch) == 1:
                    await self._fall_back(*batch[0])
                else:
                    for change in batch:
                        await self._write([change])
            else:
                for key, _ in batch:
                    self._clear_too_large(key)

    async def _fall_back(self, key: bytes, refused: bytes | None) -> None:
        """Writes part of a service record, or else keeps the key's last value that fitted."""
        self._stats.too_large.add(key)
        last_good = self._stored.get(key) or self._fallbacks.get(key)
        log.error(
            "a record is too large for etcd: use --format=endpointslices, "
            "or raise etcd's --max-request-bytes",
            key=key.decode(),
            size=len(refused or b""),
            last_good_kept=last_good is not None,
        )
        services = data_prefix(self._desired.cluster, Format.SERVICES).encode()
        parts = smaller_records(refused, last_good) if refused and key.startswith(services) else ()
        for value in chain(parts, [last_good] if last_good else []):
            with suppress(TooLargeError):
                if self._differs(key, value):
                    await self._commit([(key, value)])
                self._fallbacks[key] = value
                return

    async def _commit(self, changes: Sequence[KeyChange]) -> None:
        revision = await self._writer.commit(changes)
        for key, value in changes:
            log.debug("deleted" if value is None else "wrote", key=escaped(key, 320))
            self._stats.writes["delete" if value is None else "put"] += 1
            self._own_writes[key] = revision
            self._on_other_lease.discard(key)
            if value is None:
                del self._stored[key]
            else:
                self._stored[key] = value

    def _is_own_write(self, event: Event) -> bool:
        """Whether the event is our write, or another's that we have since overwritten."""
        ours = self._own_writes.get(event.kv.key, 0)
        if event.kv.mod_revision == ours:
            del self._own_writes[event.kv.key]
        return event.kv.mod_revision <= ours
