"""Caches our instances in Consul's catalog, and polls for changes that others make."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

import structlog

from daemon.features.consul.client import Consul, Listing, batches
from daemon.features.consul.entries import (
    Instance,
    InstanceId,
    Node,
    node_name,
    write_instance,
    write_node,
)
from daemon.features.consul.errors import ConsulError
from daemon.features.consul.leftovers import leave
from daemon.features.consul.names import NameOwners
from daemon.features.consul.plan import InstanceChange, Instances, Source, changes
from daemon.imports.pairs import Pair, PairIndex
from daemon.runtime.metrics import counter
from kube.cache.store import Name

# Consul cannot tell us what changed, only that something did; so a blocking query would have
# us read a whole node again after each of our own writes.
_POLL_PERIOD = 1.0
_SHORTEST_AUDIT_PERIOD = 5.0
_LONGEST_AUDIT_PERIOD = 300.0
_AUDIT_SHARE_OF_TIME = 0.05

WRITES = counter("consul_writes", "Writes of instances in Consul.", "verb")
ERRORS = counter("consul_errors", "Failed attempts to read or write Consul.")

log = structlog.get_logger()


class Catalog:
    """Reads, caches and writes our instances in Consul, during one term as leader.

    `publisher` is this cluster's name. `changed` is called with each Service whose instances
    someone else has edited. `current` is set while Consul can be read.
    """

    def __init__(
        self,
        consul: Consul,
        publisher: str,
        names: NameOwners,
        changed: Callable[[Name], None],
        *,
        dry_run: bool,
    ) -> None:
        self.instances: dict[Pair, dict[InstanceId, Instance]] = {}
        self.pairs = PairIndex()
        self.current = asyncio.Event()
        self.error: ConsulError | None = None
        self._consul = consul
        self._publisher = publisher
        self._names = names
        self._changed = changed
        self._dry_run = dry_run
        self._nodes: dict[str, Node] = {}
        self._unknown_state: set[str] = set()  # clusters where a failed write may have taken effect
        # A listing that overlapped a write would put older data into the cache.
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def follow(self, is_removed: Callable[[str], bool]) -> NoReturn:
        """Keeps the cache current until cancelled.

        1. Each second, list our nodes, and read the instances of each node that has changed.
        2. From time to time, audit: read all instances, and take our mark off removed peers' nodes.
           The slower an audit is, the longer the wait for the next one.
        """
        audit_at = 0.0
        while True:
            started = time.monotonic()
            try:
                await self._poll(audit := started >= audit_at, is_removed)
            except ConsulError as error:
                ERRORS.inc()
                if self.error is None or self.error.code != error.code:
                    log.warning("cannot read Consul's catalog", error=str(error), fix=error.fix)
                self.error, audit_at = error, 0
                self.current.clear()
            else:
                if not self.current.is_set():
                    log.info("read Consul's catalog", address=self._consul.address)
                self.error = None
                self.current.set()
                if audit:
                    period = (time.monotonic() - started) / _AUDIT_SHARE_OF_TIME
                    period = min(max(period, _SHORTEST_AUDIT_PERIOD), _LONGEST_AUDIT_PERIOD)
                    audit_at = time.monotonic() + period
            await asyncio.sleep(_POLL_PERIOD)

    async def converge(self, pair: Pair, wanted: Instances, source: Source) -> None:
        """Writes the difference between the pair's instances and those that are `wanted`."""
        cluster = pair.cluster
        async with self._locks[cluster]:
            try:
                if wanted and not self._dry_run:
                    await self._join(cluster)
                await self._write(pair, changes(self.instances.get(pair, {}), wanted, source))
            except ConsulError as error:
                if not 400 <= error.code < 500:
                    self._unknown_state.add(cluster)
                raise

    async def _poll(self, audit: bool, is_removed: Callable[[str], bool]) -> None:
        listed, _ = await self._consul.nodes()
        for cluster in listed.keys() | self._nodes.keys() | self._unknown_state:
            known = self._nodes.get(cluster)
            expected = known if known and known.is_synthetic else None
            if audit or cluster in self._unknown_state or listed.get(cluster) != expected:
                async with self._locks[cluster]:
                    await self._read(cluster)
            node = self._nodes.get(cluster)
            if audit and node and self._publisher in node.publishers and is_removed(cluster):
                await self._leave(cluster)

    async def _read(self, cluster: str) -> Listing:
        """Reads one cluster's node and instances into the cache."""
        listing = await self._consul.listing(cluster)
        self._unknown_state.discard(cluster)
        node_changed = self._nodes.pop(cluster, None) != listing.node
        if listing.node:
            self._nodes[cluster] = listing.node
        ours: dict[Pair, dict[InstanceId, Instance]] = {
            pair: {} for pair in self.pairs.of_cluster(cluster)
        }
        theirs = set()
        for id_, instance in listing.instances.items():
            if id_.publisher == self._publisher:
                ours.setdefault(Pair(*id_.origin, cluster), {})[id_] = instance
            else:
                theirs.add((id_.name, id_.origin))
        self._names.hold(cluster, theirs)
        must_rejoin = node_changed and not self._has_joined(cluster)
        for pair, instances in ours.items():
            if must_rejoin or instances != self.instances.get(pair):
                self._store(pair, instances)
                self._changed(pair.name)
        return listing

    def _has_joined(self, cluster: str) -> bool:
        node = self._nodes.get(cluster)
        return node is not None and node == node.joined_by(self._publisher)

    async def _join(self, cluster: str) -> None:
        """Creates the cluster's node if needed, and marks it as used by this publisher."""
        if self._has_joined(cluster):
            return
        listing = await self._read(cluster)
        if listing.node and not (listing.node.is_synthetic or listing.instances):
            raise ConsulError(f"Consul's node {listing.node.node} belongs to something else", 409)
        if not self._has_joined(cluster):
            node = (listing.node or Node(node_name(cluster))).joined_by(self._publisher)
            await self._consul.transact([write_node(node)])
            self._nodes[cluster] = node

    async def _leave(self, cluster: str) -> None:
        """Removes our mark from a removed peer's node, once we have no instances on that node.

        If the node is then empty and no other publisher uses it, it is deleted.
        """
        if self._dry_run or self.pairs.of_cluster(cluster):
            return
        try:
            async with self._locks[cluster]:
                await leave(self._consul, self._publisher, cluster)
        except ConsulError as error:
            ERRORS.inc()
            log.warning("cannot remove a node from Consul", cluster=cluster, error=str(error))

    async def _write(self, pair: Pair, plan: list[InstanceChange]) -> None:
        if self._dry_run:
            for change in plan:
                log.info(
                    f"would {_verb(change)} in Consul", cluster=pair.cluster, id=str(change.id)
                )
            return
        instances = self.instances.get(pair, {})
        groups = ((each, write_instance(pair.cluster, each.old, each.new)) for each in plan)
        try:
            for batch, operations in batches(groups):
                await self._consul.transact(operations)
                log.debug("wrote to Consul", key=pair, operations=len(operations))
                for change in batch:
                    WRITES.labels(_verb(change)).inc()
                    if change.new:
                        instances[change.id] = change.new
                    else:
                        del instances[change.id]
        finally:
            self._store(pair, instances)

    def _store(self, pair: Pair, instances: dict[InstanceId, Instance]) -> None:
        self.instances[pair] = instances
        if not instances:
            del self.instances[pair]
        self.pairs.update(pair, bool(instances))
        self._names.hold(pair, {(id_.name, pair.name) for id_ in instances})


def _verb(change: InstanceChange) -> str:
    return "deregister" if change.new is None else "update" if change.old else "register"
