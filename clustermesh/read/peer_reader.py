"""Follows one remote cluster's services, or its exports, from one connection to the next."""

import asyncio

from clustermesh.etcd import Connection, DeniedError, EtcdError
from clustermesh.formats.keyspace import EXPORTS, data_prefix
from clustermesh.read.cache.check import CacheCheck
from clustermesh.read.connector import Link
from clustermesh.read.health import Health
from clustermesh.read.imported import Imported
from clustermesh.read.list_watch import Tail
from clustermesh.read.store.decoding import (
    announce_in_turns,
    decode_newly_wanted,
    reconsider_periodically,
)
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import Peer

_RETRY_PERIOD = 2.0


class Follower:
    def __init__(self, peer: Peer, imported: Imported, heartbeat_timeout: float) -> None:
        self.peer = peer
        self.tail: Tail | None = None
        self.cache_check = CacheCheck(peer, imported, heartbeat_timeout)
        self._imported = imported
        self._exports = peer.view.table.exports
        self._health = Health(peer.view.name, heartbeat_timeout, peer.read_config, self._exports)

    async def run(self, link: Link) -> None:
        self.peer.fail(Problem(Cause.SYNCING, "connecting"))
        link.peers.append(self.peer)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(announce_in_turns(self.peer))
                group.create_task(decode_newly_wanted(self.peer))
                group.create_task(reconsider_periodically(self.peer))
                while True:
                    await self._tail_once(link, await link.connection())
        finally:
            link.peers.remove(self.peer)

    async def _tail_once(self, link: Link, connection: Connection) -> None:
        self.peer.contacted(str(connection.target), connection.etcd_id, connection.contact_at)
        try:
            with connection.inbox(join=True) as inbox:
                self.tail = Tail(
                    self.peer, self._health, self.cache_check, self._imported, connection, inbox
                )
                try:
                    await self.tail.run()
                finally:
                    self.tail = None
        except EtcdError as error:
            if link.is_current(connection):  # else the link has said why
                self.peer.fail(self._problem(error, connection))
                await asyncio.sleep(_RETRY_PERIOD)

    def _problem(self, error: EtcdError, connection: Connection) -> Problem:
        if not isinstance(error, DeniedError):
            return Problem(Cause.UNREACHABLE, f"{connection.target}: {error}")
        view = self.peer.view
        denial = f"{connection.target} denies our certificate's user"
        if self._exports and view.config:  # it could read the config, so the name is right
            prefix = data_prefix(view.name, EXPORTS, view.cached)
            return Problem(Cause.DENIED, f"{denial} {prefix}: let its role read that prefix")
        return Problem(
            Cause.DENIED,
            f"{denial} the keys of {view.name}: "
            "check that the file has the cluster's real name, and the certificate that it expects",
        )
