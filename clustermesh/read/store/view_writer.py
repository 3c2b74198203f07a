"""Makes every change to one peer's view, and announces it to the listeners."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable

import structlog

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.formats.member import Member
from clustermesh.formats.records import Name
from clustermesh.read.store.listeners import Listeners
from clustermesh.read.store.state import TRANSITIONS, PeerEvent
from clustermesh.read.store.table import RecordChange, Table, Wanted
from clustermesh.read.store.view import Cause, Problem, View

# Announcing this many services takes a few milliseconds. More take turns with other peers.
_ANNOUNCED_AT_ONCE = 256

log = structlog.get_logger()


class ViewWriter:
    """Applies what is read from a peer's etcd to its `View`, and times its cache TTL.

    A peer's exports have their own ViewWriter, so that they can fail while its services work.
    """

    def __init__(
        self,
        name: str,
        listeners: Listeners,
        wanted: Wanted = lambda _: True,
        cache_ttl: float = 0,
        exports: bool = False,
        max_bytes: float = math.inf,
    ) -> None:
        self.view = View(name, Table(name, ClusterConfig(), wanted, exports, max_bytes))
        self.decode_needed = asyncio.Event()  # set when `table.undecoded` has a service to decode
        self.announcement_needed = asyncio.Event()  # set while `announce_next` has work
        self._unannounced: OrderedDict[Name, bool] = OrderedDict()  # the values are `urgent`
        self._warned_of_budget = False
        self._listeners = listeners
        self._subject = "cluster's export list" if exports else "cluster"
        self._cache_ttl = cache_ttl
        self._expiry: asyncio.TimerHandle | None = None
        self._ttl_ended = False

    def set_presumed_cached(self, *, cached: bool) -> None:
        self.view.presumed_cached = cached

    def set_is_member(self, *, is_member: bool) -> None:
        self.view.is_member = is_member

    def set_member(self, member: Member | str | None) -> None:
        if member != self.view.member:
            self.view.member = member
            self._listeners.member_changed(self.view.name)

    def set_health_addresses(self, addresses: tuple[str, ...] | None) -> None:
        self.view.health_addresses = addresses

    def record_contact(
        self, endpoint: str, etcd_id: int, at: float, round_trip: float | None
    ) -> None:
        self.view.endpoint, self.view.etcd_id, self.view.contact_at = endpoint, etcd_id, at
        self.view.round_trip = round_trip

    def set_config(self, config: ClusterConfig) -> None:
        self.view.config = config

    def set_had_nodes(self, had_nodes: bool) -> None:
        """Records whether the cache has had node records. A change is written to the slices."""
        before, self.view.had_nodes = self.view.had_nodes, had_nodes
        if before != had_nodes and self.view.proved_at is not None:
            self._listeners.cluster_changed(self.view.name)

    def set_source_error(self, error: str) -> None:
        self.view.source_error = error

    def listed(self, table: Table, at: float, revision: int = 0) -> None:
        """Replaces the table with a complete listing that began `at`, and makes the peer ready."""
        view = self.view
        old, view.table = view.table, table
        view.problem, view.proved_at, view.revision = None, at, revision
        view.source_failed = False
        self._transition(PeerEvent.LISTED)
        self.stop_ttl()
        for service in table.services:  # what is wanted may have changed during the listing
            self.reconsider(service)
        changed = {
            entry.service
            for one, other in ((old, table), (table, old))
            for key, entry in one.records.items()
            if other.records.get(key) is not entry
        }
        changed |= old.removal_blocks.keys() ^ table.removal_blocks.keys()
        # Failover must not see a ready peer without some of the services that are wanted.
        wanted = {service for service in changed if service[1] and table.wanted(service)}
        self._announce(wanted, urgent=False)
        self._announce_soon({each for each in changed - wanted if each[1]}, urgent=False)
        self._log_budget()
        self._listeners.cluster_changed(view.name)
        facts = {"format": table.kind, "cached": view.cached}
        log.info(
            f"{self._subject} is ready", cluster=view.name, **facts, services=len(table.services)
        )

    def apply(self, changes: Iterable[RecordChange], revision: int) -> None:
        """Applies changes together, so that a backend which moves between keys is never missing."""
        self.view.revision = revision
        table = self.view.table
        changed = table.apply(changes)
        self._announce_soon({service for service in changed if service[1]}, urgent=True)
        if any(
            not name and namespace and (namespace, "") not in table.removal_blocks
            for namespace, name in changed
        ):
            # A rejected slice had blocked removals in its whole namespace, and no longer does.
            self._listeners.cluster_changed(self.view.name)
        self._log_budget()
        if self.view.table.undecoded:
            self.decode_needed.set()

    def reconsider(self, service: Name) -> None:
        """Checks again whether the service is wanted, and frees its records or queues decoding."""
        self.view.table.reconsider(service)
        if service in self.view.table.undecoded:
            self.decode_needed.set()

    def decoded(self, service: Name) -> None:
        """Tells the listeners that a newly wanted service is now decoded."""
        self.reconsider(service)
        self._announce([service], urgent=False)

    def announce_next(self) -> bool:
        """Announces one change from the backlog. Returns False if the backlog is empty."""
        if not self._unannounced:
            self.announcement_needed.clear()
            return False
        self._listeners.service_changed(self.view.name, *self._unannounced.popitem(last=False))
        return True

    def confirm(self, at: float) -> None:
        """Records that the table was complete at the time `at`, and tells the listeners."""
        self.view.proved_at = at
        self._listeners.cluster_changed(self.view.name)

    def set_problem(self, problem: Problem) -> None:
        """Records why the peer is not ready, and starts its cache TTL if that is a failure."""
        view = self.view
        previous, view.problem = view.problem, problem
        source_expired = problem.cause is Cause.SOURCE_EXPIRED
        view.source_failed |= source_expired
        self._transition(PeerEvent.SOURCE_EXPIRED if source_expired else PeerEvent.PROBLEM)
        if previous is None or (previous.cause, previous.writer_may_be_dead) != (
            problem.cause,
            problem.writer_may_be_dead,
        ):
            view.failures += view.failing
            self._listeners.cluster_changed(view.name)
            if view.failing:
                facts = {"state": view.state, "cause": problem.cause, "error": problem.message}
                log.warning(f"{self._subject} is not ready", cluster=view.name, **facts)
        if view.failing:
            view.last_failure = problem, time.monotonic()
            if self._cache_ttl and self._expiry is None:
                self._expiry = asyncio.get_running_loop().call_later(self._cache_ttl, self.end_ttl)
                view.ttl_ends_at = time.monotonic() + self._cache_ttl
            self._expire_if_due()

    def end_ttl(self) -> None:
        self._ttl_ended, self.view.ttl_ends_at = True, None
        self._expire_if_due()

    def stop_ttl(self) -> None:
        self._ttl_ended, self.view.ttl_ends_at = False, None
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None

    def _transition(self, event: PeerEvent) -> None:
        self.view.state = TRANSITIONS[self.view.state][event]

    def _expire_if_due(self) -> None:
        view = self.view
        # A peer that is only syncing does not expire, however short the TTL. Nor does a peer
        # whose KVStoreMesh is down, or one local outage would remove every peer's endpoints.
        exempt = view.cached and not view.source_failed
        if self._ttl_ended and view.failing and not (view.expired or exempt):
            log.warning(f"{self._subject}'s cache TTL has ended", cluster=view.name)
            self._transition(PeerEvent.TTL_ENDED)
            view.expiries += 1
            self._listeners.cluster_changed(view.name)

    def _log_budget(self) -> None:
        budget = self.view.table.budget
        if budget.exceeded and not self._warned_of_budget:
            facts = {"cluster": self.view.name, "budget_bytes": int(budget.limit)}
            log.warning(f"{self._subject} is over its budget; some records wait", **facts)
        self._warned_of_budget = budget.exceeded

    def _announce_soon(self, services: Collection[Name], urgent: bool) -> None:
        if len(services) <= _ANNOUNCED_AT_ONCE:
            self._announce(services, urgent)
        else:
            self._unannounced.update(dict.fromkeys(services, urgent))
            self.announcement_needed.set()

    def _announce(self, services: Iterable[Name], urgent: bool) -> None:
        for service in services:
            self._listeners.service_changed(self.view.name, service, urgent)
