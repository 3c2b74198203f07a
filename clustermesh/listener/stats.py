"""Why the listener refuses a connection or a call, and what it counts for metrics."""

from dataclasses import dataclass, field
from enum import StrEnum


class Reason(StrEnum):
    """Why something was refused. The values are metric labels."""

    # These close a connection.
    NOT_SERVING = "not_serving"
    TOO_MANY_HANDSHAKES = "too_many_handshakes"
    SLOW_HANDSHAKE = "slow_handshake"
    BAD_HANDSHAKE = "bad_handshake"
    UNKNOWN_CA = "unknown_ca"
    CERTIFICATE_DATES = "certificate_dates"
    PEER_REMOVED = "peer_removed"
    TOO_MANY_CONNECTIONS = "too_many_connections"
    ETCD_UNAVAILABLE = "etcd_unavailable"
    PROTOCOL_ERROR = "protocol_error"
    FLOOD = "flood"
    STALLED = "stalled"
    # These end one call.
    NOT_A_READ = "not_a_read"
    MALFORMED_CALL = "malformed_call"
    TOO_LARGE = "too_large"
    TOO_MANY_STREAMS = "too_many_streams"
    TOO_MANY_WATCHES = "too_many_watches"
    TOO_MANY_KEYS = "too_many_keys"


class RefusedError(Exception):
    """A connection or a call is refused. The message is our own text, and never the peer's."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class Stats:
    """The open connections of each present peer, and the refusals since the start."""

    connections: dict[str, int] = field(default_factory=dict)
    refusals: dict[Reason, int] = field(default_factory=lambda: dict.fromkeys(Reason, 0))
