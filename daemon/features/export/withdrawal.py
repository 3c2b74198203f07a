"""Withdraws a cluster from the mesh, by publishing that it has no Services.

Readers keep their endpoints if a cluster's config or sync markers disappear. So we delete only the
records, and put the config and the markers on a new lease that nobody renews. Until it expires,
readers see a complete cluster with no Services.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from clustermesh.etcd import Connection, DeniedError, EtcdError, Span, connect
from clustermesh.etcd.errors import task_group
from clustermesh.formats.keyspace import (
    EXPORTS,
    Format,
    config_key,
    data_prefix,
    decode_cluster_config,
)
from clustermesh.formats.records import RecordError
from clustermesh.formats.validate import escaped
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.heartbeat import heartbeat, timestamp
from clustermesh.publish.transactions import batches
from clustermesh.publish.writer import Writer, may_write, read_key
from daemon.features.export.checks import GRANT_FIX, REACH_FIX, unwritable
from daemon.features.export.writers import active_writer
from daemon.runtime.feature import FeatureError
from daemon.runtime.findings import counted
from daemon.runtime.identity import new_identity
from daemon.runtime.leftovers import Leftover

REFUSED = 409
_LEASE_TTL = 15 * 60
_KINDS = {
    EXPORTS: "ExportRecord",
    Format.SERVICES: "ServiceRecord",
    Format.ENDPOINT_SLICES: "EndpointSliceRecord",
}


@dataclass(frozen=True)
class Withdrawal:
    """Withdraws one cluster's records from one etcd. Its methods raise FeatureError.

    `cluster_id` is needed only once the stored config has expired, and is otherwise 0.
    """

    etcd: EtcdConfig
    cluster: str
    cluster_id: int
    max_clusters: int

    async def leftovers(self) -> list[Leftover]:
        """Lists the cluster's records for cleanup. Calling `remove` on any one deletes them all."""
        async with self._connect() as connection:
            records = await self._records(connection)
        found = []
        for key, (kind, length) in records.items():
            size = counted(length, "byte")
            path = key[len(data_prefix(self.cluster, kind)) :]
            namespace, _, name = escaped(path, 320).partition("/")
            found.append(Leftover(_KINDS[kind], namespace, name, self.cluster, size, self.run))
        return found

    async def check(self) -> None:
        """Raises FeatureError if the withdrawal would be refused. It writes nothing."""
        async with self._connect() as connection:
            await self._prepare(connection)

    async def run(self) -> None:
        async with self._connect() as connection:
            desired = await self._prepare(connection)
            writer = Writer(connection, self.cluster, new_identity(), _LEASE_TTL)
            if not await writer.try_acquire():
                raise FeatureError("an exporter has just taken the lock: stop it first", REFUSED)
            try:
                async with task_group() as group:
                    renewing = group.create_task(writer.renew())
                    await self._write(writer, desired)
                    renewing.cancel()
            finally:
                await writer.release()

    async def _write(self, writer: Writer, desired: DesiredKeys) -> None:
        # Delete first. New markers would make a reader that had dropped the records import them.
        for batch in batches([(key, None) for key in await self._records(writer.connection)]):
            await writer.commit(batch)
        config = config_key(self.cluster).encode(), desired.config
        await writer.commit([config, *((key, timestamp()) for key in desired.markers), heartbeat()])

    async def _prepare(self, connection: Connection) -> DesiredKeys:
        """Checks that we may withdraw, and gives the config and markers to leave behind."""
        if denied := await unwritable(connection, self.cluster, await self._exports(connection)):
            raise DeniedError(f"we may not write {', '.join(denied)}")
        if writer := await active_writer(connection, self.cluster):
            raise FeatureError(writer, REFUSED)
        cluster_id, config = self.cluster_id, b""
        if stored := await read_key(connection, config_key(self.cluster)):
            with suppress(RecordError):
                cluster_id, config = decode_cluster_config(stored.value).id, stored.value
        if self.cluster_id not in (0, cluster_id):
            problem = f"etcd has ID {cluster_id} for {self.cluster}, not {self.cluster_id}"
            raise FeatureError(f"{problem}: correct --cluster-id, or leave it out", REFUSED)
        if not (config or cluster_id):
            problem = f"etcd has no valid config of {self.cluster}, which readers need"
            raise FeatureError(f"{problem}: pass --cluster-id, and one is written")
        desired = DesiredKeys(self.cluster, cluster_id, frozenset(Format), self.max_clusters)
        desired.config = config or desired.config
        return desired

    async def _exports(self, connection: Connection) -> bool:
        """Whether export records may exist. If none can, our etcd role needs no access to them."""
        if await may_write(connection, Span.prefix(data_prefix(self.cluster, EXPORTS))):
            return True
        stored = await read_key(connection, config_key(self.cluster))
        with suppress(RecordError):
            return bool(stored and decode_cluster_config(stored.value).exports_enabled)
        return False

    async def _records(self, connection: Connection) -> dict[bytes, tuple[str, int]]:
        """Each record's kind and size, by its key."""
        kinds = [*Format, EXPORTS] if await self._exports(connection) else [*Format]
        return {
            kv.key: (kind, len(kv.value))
            for kind in kinds
            async for _, page in connection.pages(Span.prefix(data_prefix(self.cluster, kind)))
            for kv in page
        }

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Connection]:
        try:
            async with connect(self.etcd) as connection:
                yield connection
        except DeniedError as error:
            raise FeatureError(f"etcd denies us {self.cluster} ({error}): {GRANT_FIX}") from error
        except EtcdError as error:
            raise FeatureError(f"{error}: {REACH_FIX}") from error
