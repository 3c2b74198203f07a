"""What we know of one remote cluster, and how far it can be trusted."""

from dataclasses import dataclass
from enum import StrEnum

import msgspec

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.read.store.state import State
from clustermesh.read.store.table import Table

UNCONFIGURED = "unconfigured"  # said in place of a state, of a cluster that is no peer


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
    # Behind KVStoreMesh, while the cache itself is healthy:
    SOURCE_EXPIRED = "SourceExpired"
    SOURCE_UNCONFIRMED = "SourceUnconfirmed"


class Problem(msgspec.Struct, frozen=True):
    cause: Cause
    message: str
    writer_may_be_dead: bool = False  # it is no failure yet, but its writer may have died


@dataclass(eq=False)
class View:
    """One remote cluster's records and state, which only its `ViewWriter` changes.

    Times are `time.monotonic()`.
    """

    name: str
    table: Table
    state: State = State.CONNECTING
    config: ClusterConfig | None = None  # the latest read; `table` has the one it used
    problem: Problem | None = Problem(Cause.SYNCING, "connecting")  # noqa: RUF009 (it is frozen)
    presumed_cached: bool = False  # by its file, for as long as `config` is unknown
    had_nodes: bool | None = None  # whether its cache has had node records, once that is known
    source_error: str = ""  # why its own etcd, behind the cache, could not be asked
    source_failed: bool = False  # whether that source has failed since the last listing
    proved_at: float | None = None  # when the table was last known to be complete
    contact_at: float | None = None
    endpoint: str = ""
    etcd_id: int = 0
    revision: int = 0
    failures: int = 0
    last_failure: tuple[Problem, float] | None = None
    expiries: int = 0

    @property
    def expired(self) -> bool:
        return self.state is State.EXPIRED

    def is_proved(self, since: float) -> bool:
        """Whether it was complete then or later. An older view may be behind the last leader's."""
        return self.proved_at is not None and self.proved_at >= since

    @property
    def failing(self) -> bool:
        """Whether it has a real problem, and is not merely being listed."""
        return self.problem is not None and self.problem.cause is not Cause.SYNCING

    @property
    def cached(self) -> bool:
        """Whether we see it through KVStoreMesh."""
        return self.config.cached if self.config else self.presumed_cached
