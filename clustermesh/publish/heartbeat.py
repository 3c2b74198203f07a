"""The heartbeat key, which shows readers that an etcd's writer is alive."""

from datetime import UTC, datetime

from clustermesh.formats.keyspace import HEARTBEAT_KEY

READERS_TIMEOUT = 120.0


def timestamp() -> bytes:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ").encode()


def heartbeat() -> tuple[bytes, bytes]:
    return HEARTBEAT_KEY.encode(), timestamp()


def age(beat: bytes) -> float | None:
    """Seconds since that heartbeat, by its writer's clock; None if it is not a time."""
    try:
        return (datetime.now(UTC) - datetime.fromisoformat(beat.decode())).total_seconds()
    except (ValueError, TypeError):
        return None


def needs_continuing(last: bytes, period: float) -> bool:
    """Whether the next heartbeat is due, and `last` has not yet timed out for readers."""
    seconds = age(last)
    return seconds is not None and min(period, READERS_TIMEOUT / 2) <= seconds < READERS_TIMEOUT
