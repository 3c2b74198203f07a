"""Keeps one peer's view up to date across reconnections."""

import asyncio

from clustermesh.etcd import Connection, DeniedError, EtcdError
from clustermesh.formats.keyspace import EXPORTS, data_prefix
from clustermesh.read.cache.check import CacheCheck
from clustermesh.read.connector import EtcdConnector
from clustermesh.read.health import Health
from clustermesh.read.imported import Imported
from clustermesh.read.list_watch import ListWatch
from clustermesh.read.store.decoding import (
    announce_backlog,
    decode_newly_wanted,
    reconsider_periodically,
)
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import ViewWriter

_RETRY_PERIOD = 2.0


class PeerReader:
    """Reads one peer's services, or its exports, by running one `ListWatch` after another."""

    def __init__(self, writer: ViewWriter, imported: Imported, heartbeat_timeout: float) -> None:
        self.writer = writer
        self.list_watch: ListWatch | None = None
        self.cache_check = CacheCheck(writer, imported, heartbeat_timeout)
        self._imported = imported
        self._exports = writer.view.table.exports
        self._health = Health(writer.view.name, heartbeat_timeout, writer.set_config, self._exports)

    async def run(self, connector: EtcdConnector) -> None:
        """Reads from the connector's etcd until cancelled."""
        self.writer.set_problem(Problem(Cause.SYNCING, "connecting"))
        connector.writers.append(self.writer)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(announce_backlog(self.writer))
                group.create_task(decode_newly_wanted(self.writer))
                group.create_task(reconsider_periodically(self.writer))
                while True:
                    await self._list_and_watch(connector, await connector.connection())
        finally:
            connector.writers.remove(self.writer)

    async def _list_and_watch(self, connector: EtcdConnector, connection: Connection) -> None:
        self.writer.record_contact(
            str(connection.target), connection.etcd_id, connection.contact_at, connection.round_trip
        )
        try:
            with connection.inbox(join=True) as inbox:
                self.list_watch = ListWatch(
                    self.writer, self._health, self.cache_check, self._imported, connection, inbox
                )
                try:
                    await self.list_watch.run()
                finally:
                    self.list_watch = None
        except EtcdError as error:
            if connector.is_current(connection):  # otherwise the connector has reported it
                self.writer.set_problem(self._problem(error, connection))
                await asyncio.sleep(_RETRY_PERIOD)

    def _problem(self, error: EtcdError, connection: Connection) -> Problem:
        if not isinstance(error, DeniedError):
            return Problem(Cause.UNREACHABLE, f"{connection.target}: {error}")
        view = self.writer.view
        denial = f"{connection.target} denies our certificate's user"
        if self._exports and view.config:  # it could read the config, so the name is right
            prefix = data_prefix(view.name, EXPORTS, view.cached)
            return Problem(Cause.DENIED, f"{denial} {prefix}: let its role read that prefix")
        return Problem(
            Cause.DENIED,
            f"{denial} the keys of {view.name}: "
            "check that the peer has the cluster's real name, and the certificate that it expects",
        )
