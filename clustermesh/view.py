"""What we know of one remote cluster, and how far it can be trusted."""

import time
from collections.abc import Callable, Iterable
from enum import StrEnum

import msgspec

from clustermesh.keyspace import ClusterConfig
from clustermesh.listeners import Listeners
from clustermesh.records import Name
from clustermesh.table import Change, Table, Wanted


class State(StrEnum):
    CONNECTING = "connecting"  # not listed since we started
    READY = "ready"
    STALE = "stale"  # listed once, but its word now removes nothing
    EXPIRED = "expired"  # not ready for longer than the cache TTL


class Cause(StrEnum):
    """Why a cluster is not ready."""

    SYNCING = "Syncing"  # the only one that is no failure
    BAD_FILE = "BadConfigFile"
    UNREACHABLE = "Unreachable"
    DENIED = "PermissionDenied"
    NO_CONFIG = "NoClusterConfig"
    BAD_CONFIG = "BadClusterConfig"
    NO_MARKER = "NoSyncMarker"
    NO_HEARTBEAT = "HeartbeatStopped"
    LEASES_EXPIRING = "LeasesExpiring"


class Problem(msgspec.Struct, frozen=True):
    cause: Cause
    message: str


class View:
    """One remote cluster's records and state. Times are `time.monotonic()`."""

    def __init__(self, name: str, listeners: Listeners, wanted: Wanted = lambda _: True) -> None:
        self.name = name
        self.table = Table(name, ClusterConfig(), wanted)
        self.config: ClusterConfig | None = None  # the latest read; `table` has the one it used
        self.problem: Problem | None = Problem(Cause.SYNCING, "connecting")
        self.presumed_cached = False  # by its file, for as long as `config` is unknown
        self.expired = False
        self.proved_at: float | None = None  # when the table was last known to be complete
        self.contact_at: float | None = None
        self.endpoint = ""
        self.etcd_id = 0
        self.revision = 0
        self.failures = 0
        self.last_failure: tuple[Problem, float] | None = None
        self.expiries = 0
        self.on_awaited: Callable[[], None] = lambda: None  # told that `table.awaited` has some
        self._listeners = listeners

    @property
    def state(self) -> State:
        if self.problem is None:
            return State.READY
        if self.expired:
            return State.EXPIRED
        return State.CONNECTING if self.proved_at is None else State.STALE

    @property
    def cached(self) -> bool:
        """Whether we see it through KVStoreMesh, which hides how fresh its source is."""
        return self.config.cached if self.config else self.presumed_cached

    def apply(self, changes: Iterable[Change]) -> None:
        """Takes live changes together, so a backend that moves between keys is never in neither."""
        self._announce(self.table.apply(changes), live=True)
        if self.table.awaited:
            self.on_awaited()

    def reconsider(self, service: Name) -> None:
        """Asks again whether the service is wanted."""
        self.table.reconsider(service)
        if service in self.table.awaited:
            self.on_awaited()

    def decoded(self, service: Name) -> None:
        """Announces a service that was awaited."""
        self.reconsider(service)
        self._announce([service], live=False)

    def replace(self, table: Table, listed_at: float) -> None:
        """Takes a complete listing from a healthy peer."""
        old, self.table = self.table, table
        self.problem, self.expired = None, False
        self.proved_at = listed_at
        for service in table.services:  # what is wanted may have changed during the listing
            self.reconsider(service)
        changed = {
            entry.service
            for one, other in ((old, table), (table, old))
            for key, entry in one.records.items()
            if other.records.get(key) is not entry
        }
        self._announce(changed | (old.doubts.keys() ^ table.doubts.keys()), live=False)
        self._listeners.cluster_changed(self.name)

    def confirm(self, at: float) -> None:
        self.proved_at = at
        self._listeners.cluster_changed(self.name)

    def fail(self, problem: Problem) -> None:
        previous, self.problem = self.problem, problem
        if problem.cause is not Cause.SYNCING:
            self.last_failure = problem, time.monotonic()
        if previous is None or previous.cause is not problem.cause:
            self.failures += problem.cause is not Cause.SYNCING
            self._listeners.cluster_changed(self.name)

    def expire(self) -> None:
        self.expired = True
        self.expiries += 1
        self._listeners.cluster_changed(self.name)

    def _announce(self, services: Iterable[Name], live: bool) -> None:
        for service in services:
            if service[1]:
                self._listeners.service_changed(self.name, service, live)
            elif service[0] and not self.table.in_doubt(service):
                # The removals that waited in that namespace may go ahead.
                self._listeners.cluster_changed(self.name)
