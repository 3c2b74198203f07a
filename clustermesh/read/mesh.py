"""Follows every cluster in the config directory, as files come, change and go."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import chain
from typing import Any

import structlog

from clustermesh.formats.records import Name
from clustermesh.peers.config_dir import ConfigDir, Scan
from clustermesh.peers.config_file import EtcdConfig
from clustermesh.peers.kvstoremesh import source_configs
from clustermesh.read.connector import EtcdConnector
from clustermesh.read.imported import Imported
from clustermesh.read.peer_reader import PeerReader
from clustermesh.read.store.listeners import Listeners
from clustermesh.read.store.table import Table, Wanted
from clustermesh.read.store.view import Cause, Problem, View
from clustermesh.read.store.view_writer import ViewWriter

_POLL_PERIOD = 1.0
# Of a peer's budget. The share is fixed, so that neither kind of record can crowd out the other.
_EXPORTS_SHARE = 0.2

# Runs a named part for ever, restarting it if it fails.
Supervisor = Callable[[str, Callable[[], Awaitable[None]]], Coroutine[Any, Any, None]]

log = structlog.get_logger()


class Mesh:
    """A view of each peer. Only the services that `wanted` names are kept decoded.

    With `exports`, each peer also has a view in `export_views`, of its Multi-Cluster Services
    exports. It has a state and a proof of its own, and `export_listeners` hear of its changes.
    `sources` names the own etcds of the peers that are read through KVStoreMesh.
    """

    def __init__(
        self,
        directory: ConfigDir,
        wanted: Wanted,
        *,
        cache_ttl: float,
        heartbeat_timeout: float,
        exports: bool = False,
        sources: ConfigDir | None = None,
        max_peer_bytes: float = math.inf,
    ) -> None:
        self.directory = directory
        self.listeners = Listeners()
        self.views: dict[str, View] = {}
        self.exports = exports
        self.export_listeners = Listeners()
        self.export_views: dict[str, View] = {}
        self.scan = Scan()
        self.imported = Imported()
        self._sources = sources
        self._max_peer_bytes = max_peer_bytes
        self._wanted = wanted
        self._cache_ttl = cache_ttl
        self._heartbeat_timeout = heartbeat_timeout
        self._readers: dict[str, list[PeerReader]] = {}  # that of the services first
        self._tasks: dict[str, tuple[EtcdConfig, list[asyncio.Task[None]]]] = {}
        self._connectors: dict[EtcdConfig, tuple[EtcdConnector, asyncio.Task[None]]] = {}
        self._proves_absence = False

    def configs(self) -> dict[str, EtcdConfig]:
        """The config in use for each peer, which is its last good one."""
        return {name: config for name, (config, _) in self._tasks.items()}

    def is_removed(self, cluster: str) -> bool:
        """Whether the directory proves that the cluster is no peer of ours."""
        return self._proves_absence and cluster not in self.views and cluster not in self.scan.names

    def rejected(self, cluster: str) -> int:
        """How many of a peer's keys are refused, its exports' included."""
        return sum(len(table.rejected) for table in self.tables(cluster))

    def tables(self, cluster: str) -> list[Table]:
        """A peer's services, and its exports if they are read."""
        views = self.views[cluster], self.export_views.get(cluster)
        return [view.table for view in views if view]

    def reconsider(self, service: Name) -> None:
        """Asks `wanted` about the service again. Call it when the answer may have changed."""
        for reader, *_ in self._readers.values():
            reader.writer.reconsider(service)

    def prove_again(self) -> None:
        """Asks each healthy peer to confirm that its view is current, which sets `proved_at`."""
        for reader in chain.from_iterable(self._readers.values()):
            if reader.list_watch:
                reader.list_watch.prove_again()

    async def run(self, supervise: Supervisor) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                previous = Scan()
                while True:
                    self.scan = self.directory.scan()
                    self._log_new_problems(previous)
                    self._update_peers(previous)
                    self._update_sources()
                    self._follow_peers(group, supervise)
                    previous = self.scan
                    await asyncio.sleep(_POLL_PERIOD)
        finally:
            self._tasks.clear()
            self._connectors.clear()

    def _log_new_problems(self, previous: Scan) -> None:
        for warning in self.scan.warnings:
            if warning not in previous.warnings:
                log.warning("config directory", problem=warning)
        for name, config in self.scan.peers.items():
            if isinstance(config, str) and config != previous.peers.get(name):
                in_use = name in self._tasks
                log.warning("bad config file", cluster=name, error=config, last_good_kept=in_use)

    def _update_peers(self, previous: Scan) -> None:
        """Adds and removes peers. Removal takes two scans: an editor may briefly hide a file."""
        proved_before = self._proves_absence
        self._proves_absence = self.scan.proves_absence and previous.proves_absence
        for name in self._readers.keys() - self.scan.peers.keys() - previous.peers.keys():
            log.info("cluster's config file is gone", cluster=name)
            self._remove(name)
        for name in self.scan.peers.keys() - self._readers.keys():
            self._add(name)
        others_left = previous.names - previous.peers.keys() - self.scan.names
        if self._proves_absence and (others_left or not proved_before):
            self.listeners.peer_list_changed()
            self.export_listeners.peer_list_changed()

    def _update_sources(self) -> None:
        configs = source_configs(self._sources) if self._sources else {}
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
        self._stop_following(name)
        for reader in self._readers.pop(name):
            reader.writer.stop_ttl()
        del self.views[name]
        self.export_views.pop(name, None)
        self.listeners.cluster_changed(name)
        self.export_listeners.cluster_changed(name)

    def _follow_peers(self, group: asyncio.TaskGroup, supervise: Supervisor) -> None:
        for name, config in self.scan.peers.items():
            current, readers = self._tasks.get(name), self._readers[name]
            if isinstance(config, str):
                if current is None:
                    for reader in readers:
                        reader.writer.fail(Problem(Cause.BAD_FILE, config))
            elif current is None or current[0] != config:
                self._stop_following(name)
                if config not in self._connectors:
                    connector = EtcdConnector(config)
                    self._connectors[config] = (
                        connector,
                        group.create_task(supervise("link", connector.run)),
                    )
                self._tasks[name] = config, []
                for reader in readers:
                    reader.writer.configured(cached=config.is_local_cache)
                    follow = partial(reader.run, self._connectors[config][0])
                    self._tasks[name][1].append(group.create_task(supervise("peer", follow)))

    def _stop_following(self, name: str) -> None:
        if name not in self._tasks:
            return
        config, tasks = self._tasks.pop(name)
        for task in tasks:
            task.cancel()
        if all(config != other for other, _ in self._tasks.values()):
            self._connectors.pop(config)[1].cancel()
