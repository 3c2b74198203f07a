"""One peer's records and state, as the rest of the program reads them."""

from dataclasses import dataclass
from enum import StrEnum

import msgspec

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.formats.member import Member
from clustermesh.read.store.state import State
from clustermesh.read.store.table import Table

UNCONFIGURED = "unconfigured"  # shown instead of a state for a cluster that is not a peer


class Cause(StrEnum):
    """Why a cluster is not ready."""

    SYNCING = "Syncing"  # the only cause that is not a failure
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
    # Only for a member, whose failures to connect are told apart:
    REFUSED = "PeerRefused"
    NO_CERTIFICATE = "NoOwnCertificate"
    UNRESOLVED = "NameNotResolved"
    PORT_CLOSED = "PortClosed"
    NO_HANDSHAKE = "NoHandshake"
    UNTRUSTED = "ServerNotTrusted"
    REJECTED = "ClientCertificateRejected"
    EXPIRED = "CertificateExpired"
    NOT_YET_VALID = "CertificateNotYetValid"


class Problem(msgspec.Struct, frozen=True):
    """The reason why a peer is not ready, with a message for the user."""

    cause: Cause
    message: str
    writer_may_be_dead: bool = False  # with SYNCING: records have expired, so it may be failing
    fix: str = ""  # only if the cause alone does not give it


@dataclass(eq=False)
class View:
    """One peer's records and state. Only its `ViewWriter` changes it.

    Times are `time.monotonic()`.
    """

    name: str
    table: Table
    state: State = State.CONNECTING
    config: ClusterConfig | None = None  # the latest; `table.config` is that of the listing
    problem: Problem | None = Problem(Cause.SYNCING, "connecting")  # noqa: RUF009 (it is frozen)
    presumed_cached: bool = False  # from `EtcdConfig.is_local_cache`; used until `config` is read
    had_nodes: bool | None = None  # whether KVStoreMesh has had its node records; None if unknown
    source_error: str = ""  # why its own etcd, behind KVStoreMesh, could not be read
    source_failed: bool = False  # whether it has had SOURCE_EXPIRED since the last listing
    proved_at: float | None = None  # when the table was last known to be complete
    contact_at: float | None = None  # when its etcd last answered
    round_trip: float | None = None  # of the last probe of its etcd, in seconds
    ttl_ends_at: float | None = None  # while its cache TTL is running
    endpoint: str = ""
    etcd_id: int = 0
    revision: int = 0
    failures: int = 0
    last_failure: tuple[Problem, float] | None = None
    expiries: int = 0  # how often its cache TTL has ended
    is_member: bool = False  # whether it is one of `PeerList.members`
    # A member's record, or why that is unusable. None until the open connection has read it.
    member: Member | str | None = None
    # For any other peer, the health addresses of a few of its nodes. None unless they are read.
    health_addresses: tuple[str, ...] | None = None

    @property
    def expired(self) -> bool:
        return self.state is State.EXPIRED

    def is_proved(self, since: float) -> bool:
        """Whether the table was known to be complete at or after that time.

        A new leader asks this, since an older table may be behind what the last leader wrote.
        """
        return self.proved_at is not None and self.proved_at >= since

    @property
    def failing(self) -> bool:
        """Whether the peer has a real problem, and is not merely being listed."""
        return self.problem is not None and self.problem.cause is not Cause.SYNCING

    @property
    def cached(self) -> bool:
        """Whether the peer is read through KVStoreMesh."""
        return self.config.cached if self.config else self.presumed_cached
