"""Holds back deletes from KVStoreMesh's cache until they are known not to be an expiry."""

import time

from clustermesh.formats.records import Name

# KVStoreMesh copies an expiry one key at a time, so its first delete looks like an ordinary one.
_GRACE = 0.5
# After a mass delete, how long we wait to see whether the node records expire too.
_HOLD = 10.0
_LONGEST_HOLD = 60.0


class HeldDeletes:
    """Deletes from the cache that are not applied yet. They are all released together."""

    def __init__(self) -> None:
        self.keys: dict[bytes, Name] = {}
        self._released: list[bytes] = []
        self._first_at = self._fell_at = self._check_at = 0.0
        self._fewest: tuple[int, int] | None = None  # nodes, records

    def add(self, key: bytes, service: Name) -> None:
        if not self.keys:
            self._first_at = self._check_at = time.monotonic()
            self._fewest = None
        self.keys[key] = service

    def seconds_until_check(self) -> float | None:
        """Seconds until the deletes should be checked again; None if none is held."""
        return max(self._check_at - time.monotonic(), 0) if self.keys else None

    def release(self) -> None:
        self._released += self.keys
        self.keys.clear()

    def release_if_settled(self, nodes: int, records: int) -> None:
        """Releases the deletes once the cache's counts have stopped falling.

        The wait is short for one service. It is long for several services or the last one, since
        that is how an expiry looks.
        """
        now = time.monotonic()
        fewest = self._fewest or (nodes + 1, records + 1)
        if nodes < fewest[0] or records < fewest[1]:
            self._fewest, self._fell_at = (min(nodes, fewest[0]), min(records, fewest[1])), now
        is_mass = not records or len(set(self.keys.values())) > 1
        if now >= min(
            self._fell_at + (_HOLD if is_mass else _GRACE), self._first_at + _LONGEST_HOLD
        ):
            self.release()
        self._check_at = now + _GRACE

    def take_released(self) -> list[bytes]:
        released, self._released = self._released, []
        return released
