"""What we know of one remote cluster, and how far it can be trusted."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from clustermesh.keyspace import ClusterConfig
from clustermesh.records import Name
from clustermesh.table import Table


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


@dataclass
class Listeners:
    """`service` is told whether the change is live, as opposed to found by a listing.

    `cluster` hears of anything that may bear on all of a cluster's services, and `directory`
    that the config directory may prove more clusters absent than before.
    """

    service: list[Callable[[str, Name, bool], None]] = field(default_factory=list)
    cluster: list[Callable[[str], None]] = field(default_factory=list)
    directory: list[Callable[[], None]] = field(default_factory=list)

    def cluster_changed(self, cluster: str) -> None:
        for listener in self.cluster:
            listener(cluster)


class View:
    """Times are `time.monotonic()`."""

    def __init__(self, name: str, listeners: Listeners) -> None:
        self.name = name
        self.table = Table(name, ClusterConfig())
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

    def put(self, key: bytes, value: bytes) -> None:
        self._announce(self.table.put(key, value, gains_only=self.problem is not None), live=True)

    def delete(self, key: bytes) -> None:
        if self.problem is None:
            self._announce(self.table.delete(key), live=True)

    def replace(self, table: Table, listed_at: float) -> None:
        """Takes a complete listing from a healthy peer."""
        old, self.table = self.table, table
        self.problem, self.expired = None, False
        self.proved_at = listed_at
        changed = {
            record.service
            for one, other in ((old, table), (table, old))
            for key, record in one.records.items()
            if other.records.get(key) is not record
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
                for listener in self._listeners.service:
                    listener(self.name, service, live)
            elif service[0] and not self.table.in_doubt(service):
                # The removals that waited in that namespace may go ahead.
                self._listeners.cluster_changed(self.name)
