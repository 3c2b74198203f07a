"""The heartbeat key, by which readers tell that an etcd still has a writer."""

from datetime import UTC, datetime

from clustermesh.keyspace import HEARTBEAT_KEY

_READERS_TIMEOUT = 120.0


def timestamp() -> bytes:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ").encode()


def heartbeat() -> tuple[bytes, bytes]:
    return HEARTBEAT_KEY.encode(), timestamp()


def needs_continuing(last: bytes, period: float) -> bool:
    """Whether the beat after `last` is due, and readers have not yet given up on it."""
    try:
        age = (datetime.now(UTC) - datetime.fromisoformat(last.decode())).total_seconds()
    except (ValueError, TypeError):
        return False
    return min(period, _READERS_TIMEOUT / 2) <= age < _READERS_TIMEOUT
