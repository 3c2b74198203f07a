"""The heartbeat key, by which readers tell that an etcd still has a writer."""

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
    """Whether the beat after `last` is due, and readers have not yet given up on it."""
    seconds = age(last)
    return seconds is not None and min(period, READERS_TIMEOUT / 2) <= seconds < READERS_TIMEOUT
