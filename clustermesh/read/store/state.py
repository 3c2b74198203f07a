"""A peer's states, and every transition between them.

                  | LISTED | PROBLEM    | SOURCE_EXPIRED | TTL_ENDED
    CONNECTING    | READY  | CONNECTING | STALE          | EXPIRED
    READY         | READY  | STALE      | STALE          | -
    STALE         | READY  | STALE      | STALE          | EXPIRED
    EXPIRED       | READY  | EXPIRED    | EXPIRED        | -

A peer starts in CONNECTING, and a dash marks an event that cannot happen in that state. Only a
complete listing makes a peer READY. `ViewWriter` raises the events. A peer's services and its
exports each have a state of their own.
"""

from enum import Enum, StrEnum, auto


class State(StrEnum):
    """How far a peer's records can be trusted. The values appear in metrics and status."""

    CONNECTING = "connecting"  # it has not been listed since this process started
    READY = "ready"  # it is healthy and watched, so a missing record was really deleted
    STALE = "stale"  # its records may be out of date: it may add backends, but not remove any
    EXPIRED = "expired"  # it has been failing for longer than the cache TTL


class PeerEvent(Enum):
    """Something that can change a peer's state."""

    LISTED = auto()  # a listing has finished, and the peer was healthy before and after it
    PROBLEM = auto()  # it is unreachable, unhealthy or being listed again; `Cause` says which
    SOURCE_EXPIRED = auto()  # KVStoreMesh works, but the writer of the cluster behind it is down
    TTL_ENDED = auto()  # the cache TTL has passed since its first failure, and it still fails


TRANSITIONS: dict[State, dict[PeerEvent, State]] = {
    State.CONNECTING: {
        PeerEvent.LISTED: State.READY,
        PeerEvent.PROBLEM: State.CONNECTING,
        PeerEvent.SOURCE_EXPIRED: State.STALE,
        PeerEvent.TTL_ENDED: State.EXPIRED,
    },
    State.READY: {
        PeerEvent.LISTED: State.READY,
        PeerEvent.PROBLEM: State.STALE,
        PeerEvent.SOURCE_EXPIRED: State.STALE,
    },
    State.STALE: {
        PeerEvent.LISTED: State.READY,
        PeerEvent.PROBLEM: State.STALE,
        PeerEvent.SOURCE_EXPIRED: State.STALE,
        PeerEvent.TTL_ENDED: State.EXPIRED,
    },
    State.EXPIRED: {
        PeerEvent.LISTED: State.READY,
        PeerEvent.PROBLEM: State.EXPIRED,
        PeerEvent.SOURCE_EXPIRED: State.EXPIRED,
    },
}
