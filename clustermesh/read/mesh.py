"""Starts and stops the readers of each peer, as peers are added, changed and removed.

A record goes through these parts:

1. `EtcdConnector` keeps a connection to the peer's etcd.
2. `PeerReader` runs a `ListWatch` on each new connection.
3. `ListWatch` checks the peer's health, lists its records, and watches them.
4. `ViewWriter` applies them to the peer's `View`, and calls the `Listeners`.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import chain
from typing import Any

import structlog

from clustermesh.formats.records import Name
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.source import PeerList, PeerSource
from clustermesh.read.connector import Diagnose, EtcdConnector
from clustermesh.read.imported import Imported
from clustermesh.read.member_reader import follow_member
from clustermesh.read.node_reader import follow_nodes
from clustermesh.read.peer_reader import PeerReader
from clustermesh.read.store.listeners import Listeners
from clustermesh.read.store.table import Table, Wanted
from clustermesh.read.store.view import Cause, Problem, View
from clustermesh.read.store.view_writer import ViewWriter

_POLL_PERIOD = 1.0
# The exports' share of a peer's memory budget. It is fixed, so that neither exports nor services
# can crowd out the other.
_EXPORTS_SHARE = 0.2

# Runs a named part for ever, restarting it if it fails.
Supervisor = Callable[[str, Callable[[], Awaitable[None]]], Coroutine[Any, Any, None]]

log = structlog.get_logger()


class Mesh:
    """All the peers of a `PeerSource`, with a `View` of each one's services in `views`.

    Only the services for which `wanted` is true are kept decoded. With `exports`, each peer also
    has a view of its Multi-Cluster Services exports in `export_views`, with its own state and
    listeners. `kvstoremesh` gives the own etcd of each peer that is read through KVStoreMesh.
    With `nodes`, the view of a peer that is no member gets its nodes' health addresses.
    """

    def __init__(
        self,
        source: PeerSource,
        wanted: Wanted,
        *,
        cache_ttl: float,
        heartbeat_timeout: float,
        exports: bool = False,
        nodes: bool = False,
        kvstoremesh: PeerSource | None = None,
        max_peer_bytes: float = math.inf,
    ) -> None:
        self.source = source
        self.listeners = Listeners()
        self.views: dict[str, View] = {}
        self.exports = exports
        self.export_listeners = Listeners()
        self.export_views: dict[str, View] = {}
        self.peer_list = PeerList()
        self.imported = Imported()
        self.diagnose: Diagnose | None = None
        self._nodes = nodes
        self._kvstoremesh = kvstoremesh
        self._max_peer_bytes = max_peer_bytes
        self._wanted = wanted
        self._cache_ttl = cache_ttl
        self._heartbeat_timeout = heartbeat_timeout
        self._readers: dict[str, list[PeerReader]] = {}  # the services' reader, then the exports'
        self._tasks: dict[str, tuple[EtcdConfig, list[asyncio.Task[None]]]] = {}
        self._connectors: dict[EtcdConfig, tuple[EtcdConnector, asyncio.Task[None]]] = {}
        self._list_is_complete = False
        self._departed: frozenset[str] = frozenset()

    def configs(self) -> dict[str, EtcdConfig]:
        """The config in use for each peer, which is its last good one."""
        return {name: config for name, (config, _) in self._tasks.items()}

    def is_removed(self, cluster: str) -> bool:
        """Whether the cluster is known not to be a peer, so that its endpoints may be removed."""
        return (
            (self._list_is_complete or cluster in self._departed)
            and cluster not in self.views
            and cluster not in self.peer_list.names
        )

    def rejected(self, cluster: str) -> int:
        """The number of a peer's rejected keys, including those of its exports."""
        return sum(len(table.rejected) for table in self.tables(cluster))

    def tables(self, cluster: str) -> list[Table]:
        """The table of a peer's services, and that of its exports if they are read."""
        views = self.views[cluster], self.export_views.get(cluster)
        return [view.table for view in views if view]

    def reconsider(self, service: Name) -> None:
        """Calls `wanted` for the service again. Use it when the result may have changed."""
        for reader, *_ in self._readers.values():
            reader.writer.reconsider(service)

    def prove_again(self) -> None:
        """Asks each healthy peer to confirm that its view is current, which sets `proved_at`."""
        for reader in chain.from_iterable(self._readers.values()):
            if reader.list_watch:
                reader.list_watch.prove_again()

    async def run(self, supervise: Supervisor) -> None:
        """Polls the source, and keeps a reader running for each usable peer, until cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                previous = PeerList()
                while True:
                    self.peer_list = self.source.list_peers()
                    self._log_new_problems(previous)
                    self._update_peers(previous)
                    self._update_cached_sources()
                    self._start_readers(group, supervise)
                    previous = self.peer_list
                    await asyncio.sleep(_POLL_PERIOD)
        finally:
            self._tasks.clear()
            self._connectors.clear()

    def _log_new_problems(self, previous: PeerList) -> None:
        for warning in self.peer_list.warnings:
            if warning not in previous.warnings:
                log.warning("problem with the list of peers", problem=warning)
        for name, config in self.peer_list.peers.items():
            if isinstance(config, str) and config != previous.peers.get(name):
                in_use = name in self._tasks
                log.warning("bad peer config", cluster=name, error=config, last_good_kept=in_use)

    def _update_peers(self, previous: PeerList) -> None:
        """Adds and removes peers.

        A peer must be missing from two lists in a row, and the source must call both complete
        before endpoints may go. One list may have been taken in the middle of an edit.
        """
        was_complete, had_departed = self._list_is_complete, self._departed
        self._departed = self.peer_list.departed & previous.departed
        self._list_is_complete = self.peer_list.complete and previous.complete
        for name in self._readers.keys() - self.peer_list.peers.keys() - previous.peers.keys():
            log.info("cluster is no longer configured", cluster=name)
            self._remove(name)
        for name in self.peer_list.peers.keys() - self._readers.keys():
            self._add(name)
        ignored_and_gone = previous.names - previous.peers.keys() - self.peer_list.names
        more_are_removed = self._list_is_complete and (ignored_and_gone or not was_complete)
        if more_are_removed or self._departed - had_departed:
            self.listeners.peer_list_changed()
            self.export_listeners.peer_list_changed()

    def _update_cached_sources(self) -> None:
        configs = self._kvstoremesh.list_peers().peers if self._kvstoremesh else {}
        for name, readers in self._readers.items():
            for reader in readers:
                reader.cache_check.source_config = configs.get(name)

    def _add(self, name: str) -> None:
        limit, ttl = self._max_peer_bytes, self._cache_ttl
        for_services = limit * (1 - _EXPORTS_SHARE) if self.exports else limit
        writers = [ViewWriter(name, self.listeners, self._wanted, ttl, max_bytes=for_services)]
        self.views[name] = writers[0].view
        if self.exports:
            listeners, rest = self.export_listeners, limit * _EXPORTS_SHARE
            writers.append(ViewWriter(name, listeners, cache_ttl=ttl, exports=True, max_bytes=rest))
            self.export_views[name] = writers[1].view
        self._readers[name] = [
            PeerReader(writer, self.imported, self._heartbeat_timeout) for writer in writers
        ]
        self.listeners.cluster_changed(name)
        self.export_listeners.cluster_changed(name)

    def _remove(self, name: str) -> None:
        self._stop_readers(name)
        for reader in self._readers.pop(name):
            reader.writer.stop_ttl()
        del self.views[name]
        self.export_views.pop(name, None)
        self.listeners.cluster_changed(name)
        self.export_listeners.cluster_changed(name)

    def _start_readers(self, group: asyncio.TaskGroup, supervise: Supervisor) -> None:
        for name, config in self.peer_list.peers.items():
            current, readers = self._tasks.get(name), self._readers[name]
            is_member = name in (self.peer_list.members or ())
            for reader in readers:
                reader.writer.set_is_member(is_member=is_member)
            if isinstance(config, str):
                if is_member:  # its source keeps the last good config, for as long as that is safe
                    self._stop_readers(name)
                if name not in self._tasks:
                    cause = Cause.REFUSED if is_member else Cause.BAD_FILE
                    problem = Problem(cause, config, fix=self.peer_list.fixes.get(name, ""))
                    for reader in readers:
                        reader.writer.set_problem(problem)
            elif current is None or current[0] != config:
                self._stop_readers(name)
                if config not in self._connectors:
                    connector = EtcdConnector(config, self.diagnose)
                    self._connectors[config] = (
                        connector,
                        group.create_task(supervise("link", connector.run)),
                    )
                self._tasks[name] = config, []
                for reader in readers:
                    reader.writer.set_presumed_cached(cached=config.is_local_cache)
                    read = partial(reader.run, self._connectors[config][0])
                    self._tasks[name][1].append(group.create_task(supervise("peer", read)))
                if is_member or self._nodes:
                    extra = follow_member if is_member else follow_nodes
                    follow = partial(extra, readers[0].writer, self._connectors[config][0])
                    self._tasks[name][1].append(group.create_task(supervise("peer", follow)))

    def _stop_readers(self, name: str) -> None:
        if name not in self._tasks:
            return
        config, tasks = self._tasks.pop(name)
        for task in tasks:
            task.cancel()
        if all(config != other for other, _ in self._tasks.values()):
            self._connectors.pop(config)[1].cancel()
